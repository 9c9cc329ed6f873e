"""Add tenants, limits and debounce.

MySQL commits each statement by itself, so a run that was cut short leaves some of this behind. That is skipped.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0004"
down_revision = "0003"


def _key(length: int) -> sa.LargeBinary:
    return sa.LargeBinary().with_variant(mysql.VARBINARY(length), "mysql")


def _add(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def _table(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB", mysql_charset="ascii")


def _index(name: str, table: str, columns: list[str], where: sa.TextClause | None = None) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)


def upgrade() -> None:
    _add("leasebus_states", sa.Column("tenant_key", _key(16)))
    _add("leasebus_states", sa.Column("turn_at", sa.BigInteger))
    _add("leasebus_states", sa.Column("superseded_by", _key(128)))
    _add("leasebus_messages", sa.Column("tenant", _key(128)))
    by_turn = ["tenant_key", "priority", "turn_at", "id"]
    _index("leasebus_states_by_turn", "leasebus_states", by_turn, sa.text("turn_at IS NOT NULL"))

    _table(
        "leasebus_turns",
        sa.Column("lane", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("tenant_key", _key(16), primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("head_at", sa.BigInteger, nullable=False),
    )
    _index("leasebus_turns_by_time", "leasebus_turns", ["lane", "at", "tenant_key"])

    _table(
        "leasebus_budgets",
        sa.Column("budget_key", _key(16), primary_key=True),
        sa.Column("queue_id", sa.BigInteger, nullable=False),
        sa.Column("check_at", sa.BigInteger, nullable=False),
        sa.Column("state", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql"), nullable=False),
    )
    _index("leasebus_budgets_by_time", "leasebus_budgets", ["check_at"])

    _table(
        "leasebus_debounces",
        sa.Column("debounce_key", _key(16), primary_key=True),
        sa.Column("queue_id", sa.BigInteger, nullable=False),
        sa.Column("operation_id", _key(128), nullable=False),
        sa.Column("sent_at", sa.BigInteger, nullable=False),
        sa.Column("began_at", sa.BigInteger, nullable=False),
        sa.Column("check_at", sa.BigInteger, nullable=False),
    )
    _index("leasebus_debounces_by_time", "leasebus_debounces", ["check_at"])
