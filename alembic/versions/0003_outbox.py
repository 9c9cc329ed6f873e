"""Add the outbox and its checkpoints. An application that shares the database may have made the outbox already."""

from typing import cast

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from leasebus.model.outbox import CREATE_OUTBOX, Dialect

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute(CREATE_OUTBOX[cast(Dialect, op.get_bind().dialect.name)])
    op.create_table(
        "leasebus_outbox_checkpoints",
        sa.Column("transport", sa.LargeBinary().with_variant(mysql.VARBINARY(64), "mysql"), primary_key=True),
        sa.Column("token", sa.BigInteger, nullable=False),
        sa.Column("taken", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql"), nullable=False),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )
