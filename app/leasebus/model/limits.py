"""How large and how long things may be."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB

MAX_ID_BYTES = 128
MAX_NAME_BYTES = 255
MAX_REASON_BYTES = 8 * KIB
MAX_PROGRESS_BYTES = 4 * KIB
MAX_BATCH_ITEMS = 1_000
MAX_STORED_MESSAGES = 10_000
MAX_LEASED = 10_000
MAX_STEP = 9_999  # a flow's row holds the counts of all its steps
MAX_INTEGER = 2**31 - 1

MAX_WAIT_SECONDS = 60
MIN_LEASE_SECONDS = 0.1
MAX_LEASE_SECONDS = 12 * 3600
MAX_DELAY_SECONDS = 3653 * 86400  # ten years, with their leap days


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that an operator can change."""

    payload_bytes: int = MIB
    metadata_bytes: int = 64 * KIB
    depth: int = 60
    body_bytes: int = 16 * MIB
    stored_bytes: int = 64 * MIB
