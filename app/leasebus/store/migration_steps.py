"""Steps for migrations, each of which may be repeated.

MySQL commits each statement by itself, so a run that was cut short leaves some of its work behind. That is skipped.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op


def add_column(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def create_table(name: str, *columns: sa.Column[Any] | sa.Constraint) -> None:
    op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB", mysql_charset="ascii")


def create_index(name: str, table: str, columns: list[str], where: sa.TextClause | None = None) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)
