"""Add the keys that deduplicate sends for a while."""

import sqlalchemy as sa

from leasebus.store.migration_steps import create_index, create_table
from leasebus.store.tables import key

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    create_table(
        "leasebus_deduplications",
        sa.Column("deduplication_key", key(16), primary_key=True),
        sa.Column("operation_id", key(128), nullable=False),
        sa.Column("message_id", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    create_index("leasebus_deduplications_by_time", "leasebus_deduplications", ["expires_at"])
