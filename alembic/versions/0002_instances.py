"""Record each lease's worker and each message's lapses, and let instances confirm what they have heard.

Every new column may be left out of an insert, so an instance of the previous release can keep running meanwhile.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"


def _add(table: str, column: sa.Column[int] | sa.Column[bytes]) -> None:
    """MySQL commits each ALTER by itself, so a run that was cut short leaves some columns behind."""
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def upgrade() -> None:
    _add("leasebus_states", sa.Column("worker", sa.LargeBinary().with_variant(mysql.VARBINARY(128), "mysql")))
    _add("leasebus_states", sa.Column("lapses", sa.Integer, nullable=False, server_default="0"))
    _add("leasebus_hints", sa.Column("status", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")))
    stripes = sa.table("leasebus_stripes", sa.column("stripe"))
    op.bulk_insert(stripes, [{"stripe": stripe} for stripe in range(1024, 2048)])
