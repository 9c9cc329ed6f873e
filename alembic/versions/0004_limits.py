"""Add tenants, limits and debounce."""

import sqlalchemy as sa

from leasebus.store.migration_steps import add_column, create_index, create_table
from leasebus.store.tables import BLOB, key

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    add_column("leasebus_states", sa.Column("tenant_key", key(16)))
    add_column("leasebus_states", sa.Column("turn_at", sa.BigInteger))
    add_column("leasebus_states", sa.Column("superseded_by", key(128)))
    add_column("leasebus_messages", sa.Column("tenant", key(128)))
    by_turn = ["tenant_key", "priority", "turn_at", "id"]
    create_index("leasebus_states_by_turn", "leasebus_states", by_turn, sa.text("turn_at IS NOT NULL"))

    create_table(
        "leasebus_turns",
        sa.Column("lane", sa.BigInteger, nullable=False),
        sa.Column("tenant_key", key(16), nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("head_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("tenant_key", "lane"),
    )
    create_index("leasebus_turns_by_time", "leasebus_turns", ["lane", "at", "tenant_key"], sa.text("head_at >= 0"))

    create_table(
        "leasebus_budgets",
        sa.Column("budget_key", key(16), primary_key=True),
        sa.Column("queue_id", sa.BigInteger, nullable=False),
        sa.Column("check_at", sa.BigInteger, nullable=False),
        sa.Column("state", BLOB, nullable=False),
    )
    create_index("leasebus_budgets_by_time", "leasebus_budgets", ["check_at"])

    create_table(
        "leasebus_debounces",
        sa.Column("debounce_key", key(16), primary_key=True),
        sa.Column("queue_id", sa.BigInteger, nullable=False),
        sa.Column("operation_id", key(128), nullable=False),
        sa.Column("sent_at", sa.BigInteger, nullable=False),
        sa.Column("began_at", sa.BigInteger, nullable=False),
        sa.Column("check_at", sa.BigInteger, nullable=False),
    )
    create_index("leasebus_debounces_by_time", "leasebus_debounces", ["check_at"])
