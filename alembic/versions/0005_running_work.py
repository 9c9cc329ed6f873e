"""Add cancelling of leased messages, workers, history, and schedules' runs."""

import sqlalchemy as sa

from leasebus.store.migration_steps import add_column, create_index, create_table
from leasebus.store.tables import BLOB, key

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    add_column("leasebus_states", sa.Column("cancel_requested", sa.Boolean))
    add_column("leasebus_notes", sa.Column("worker", key(128)))
    add_column("leasebus_ticks", sa.Column("skipped_at", sa.BigInteger))
    add_column("leasebus_ticks", sa.Column("last_run", BLOB))

    create_table(
        "leasebus_workers",
        sa.Column("queue", key(64), primary_key=True),
        sa.Column("worker", key(128), primary_key=True),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.Column("kept_until", sa.BigInteger, nullable=False),
    )
    create_index("leasebus_workers_by_time", "leasebus_workers", ["kept_until"])

    create_table(
        "leasebus_history",
        sa.Column("hour", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("queue_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("body", BLOB, nullable=False),
    )
