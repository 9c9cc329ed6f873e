"""A worker's settings."""

from msgspec import Struct

from leasebus.model.errors import invalid
from leasebus.model.limits import MAX_LEASE_SECONDS, MIN_LEASE_SECONDS


class Options(Struct, frozen=True, kw_only=True):
    """Those after `timeout_seconds` need a supervisor."""

    concurrency: int = 16
    lease_seconds: float = 30
    grace_seconds: float = 25
    timeout_seconds: float | None = None
    processes: int = 1
    prefetch: int = 1000
    max_blocked_seconds: float = 60
    max_messages: int | None = None
    max_memory_mib: int | None = None

    def __post_init__(self) -> None:
        if not MIN_LEASE_SECONDS <= self.lease_seconds <= MAX_LEASE_SECONDS:
            raise invalid("", "lease_seconds", f"must be from {MIN_LEASE_SECONDS} to {MAX_LEASE_SECONDS}.")
        for name in "concurrency", "timeout_seconds", "processes", "max_blocked_seconds":
            if (value := getattr(self, name)) is not None and not value > 0:
                raise invalid("", name, "must be more than 0.")
