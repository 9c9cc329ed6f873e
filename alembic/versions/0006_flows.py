"""Add flows."""

import sqlalchemy as sa

from leasebus.store.migration_steps import add_column, create_index, create_table
from leasebus.store.tables import BLOB, key

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    add_column("leasebus_states", sa.Column("flow_id", key(128)))
    add_column("leasebus_states", sa.Column("step", sa.SmallInteger))
    add_column("leasebus_states", sa.Column("despite_failures", sa.Boolean))
    add_column("leasebus_states", sa.Column("flow_phase", sa.SmallInteger))
    by_flow = ["flow_id", "step", "flow_phase", "id"]
    create_index("leasebus_states_by_flow", "leasebus_states", by_flow, sa.text("flow_id IS NOT NULL"))

    create_table(
        "leasebus_flows",
        sa.Column("id", key(128), primary_key=True),
        sa.Column("steps", BLOB, nullable=False),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("work_at", sa.BigInteger),
    )
    create_index("leasebus_flows_by_time", "leasebus_flows", ["work_at"], sa.text("work_at IS NOT NULL"))
