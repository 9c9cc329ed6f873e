"""Lets the AMQP client read messages that RabbitMQ accepts and its decoder does not.

pamqp raises on a `message_id` that is not UTF-8, on a timestamp in nanoseconds, and on either inside the headers.
That ends the connection before the message has a delivery tag to reject, so it would come first on every
reconnection and block its queue for good. The library has no hook for this but its table of decoders, so
pyproject.toml bounds its version, and tests/transports/test_amqp_decoding.py checks that the table is still used.
"""

from typing import Any

from pamqp import decode

UNREADABLE: dict[str, Any] = {"leasebus-unreadable": True}  # stands for headers that could not be decoded


def make_tolerant() -> None:
    decode.METHODS.update(shortstr=_short_string, timestamp=_timestamp, table=_table)


def _short_string(data: bytes) -> tuple[int, str]:
    end = 1 + data[0]
    return end, data[1:end].decode(errors="surrogateescape")


def _timestamp(data: bytes) -> tuple[int, Any]:
    try:
        return decode.timestamp(data)
    except (ValueError, OverflowError, OSError):
        return 8, None


def _table(data: bytes) -> tuple[int, Any]:
    try:
        return decode.field_table(data)
    except (ValueError, ArithmeticError, OSError, RecursionError):
        return 4 + int.from_bytes(data[:4]), UNREADABLE
