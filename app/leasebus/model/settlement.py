"""A checked receipt action, as the store takes it."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import UNSET, Struct

from . import raw_json, times
from .delivery import ACTION_BODIES, Extended, SettleItem
from .envelope import PreparedMessage
from .errors import LeasebusError, invalid
from .limits import MAX_PROGRESS_BYTES, MAX_REASON_BYTES, Limits
from .signing import Lease
from .states import Action

Outcome: TypeAlias = Extended | LeasebusError | None


class Settlement(Struct, gc=False):
    lease: Lease
    action: Action
    result: bytes | None = None
    reason: bytes = b""
    delay: int | None = None
    extension: int | None = None
    send: Sequence[PreparedMessage] = ()
    progress: bytes | None = None


def settlement(item: SettleItem, lease: Lease, limits: Limits, path: str = "") -> Settlement:
    """Check an item. The caller prepares its `send`, which may need routing."""
    checked = Settlement(lease, item.action)
    if item.result is not UNSET:
        result = raw_json.checked(item.result, limits.payload_bytes, limits.depth, path, "result")
        if result != b"null":
            _expect(item, "result", path)
            checked.result = result
    if item.send is not None:
        _expect(item, "send", path)
    if item.reason is not None:
        _expect(item, "reason", path)
        # The cut may fall inside a character.
        checked.reason = item.reason.encode(errors="replace")[:MAX_REASON_BYTES].decode(errors="ignore").encode()
    if item.delay_seconds is not None:
        _expect(item, "delay_seconds", path)
        checked.delay = times.from_seconds(item.delay_seconds)
    if item.lease_seconds is not None:
        _expect(item, "lease_seconds", path)
        checked.extension = times.from_seconds(item.lease_seconds)
    if item.progress is not UNSET:
        progress = raw_json.checked(item.progress, MAX_PROGRESS_BYTES, limits.depth, path, "progress")
        if progress != b"null":
            _expect(item, "progress", path)
            checked.progress = progress
    return checked


def _expect(item: SettleItem, field: str, path: str) -> None:
    if field not in ACTION_BODIES[item.action].__struct_fields__:
        raise invalid(path, field, f"is not a field of `{item.action}`. Remove it.")
