"""The inbound transport that empties an outbox table."""

from .relay import OutboxRelay

__all__ = ["OutboxRelay"]
