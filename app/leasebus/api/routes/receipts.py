"""What a worker can do with a receipt."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import astuple

from leasebus.model import raw_json
from leasebus.model.delivery import (
    AckRequest,
    Extended,
    ExtendRequest,
    Receipt,
    RejectRequest,
    ReleaseRequest,
    RetryRequest,
    SettleBatch,
    SettledBatch,
    SettledItem,
    SettleItem,
)
from leasebus.model.errors import (
    AlreadySettled,
    LeasebusError,
    LeaseLost,
    MalformedBody,
    NotFound,
    OperationConflict,
    Unavailable,
    join_path,
)
from leasebus.model.fields import Request, check_queue_name
from leasebus.model.limits import MAX_BATCH_ITEMS
from leasebus.model.settlement import Settlement, settlement
from leasebus.model.states import Action
from leasebus.model.times import to_datetime
from leasebus.store.operations.settling import Outcome

from ..access import Need
from ..call import Call
from ..route import Router

route = Router("receipts")

_REFUSALS = NotFound, LeaseLost, AlreadySettled
_SETTLED = SettledItem(204)

_HALF = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)
_MENDED = rb"\uFffD"  # U+FFFD, in a spelling that no encoder uses


def _mend(body: bytes) -> bytes:
    """Replace halves of surrogate pairs, as left by cutting a reason short: a failure must always be reported."""
    mended = bytearray(body)
    for half in _HALF.finditer(body.replace(b"\\\\", b"  ")):  # an escaped backslash starts no escape
        mended[half.start() : half.end()] = _MENDED
    return bytes(mended)


def _mending(type: Any) -> Callable[[bytes], Any]:
    decoder = msgspec.json.Decoder(type)

    def decode(body: bytes) -> Any:
        with suppress(MalformedBody):
            return raw_json.decode(decoder, body)
        return raw_json.decode(decoder, _mend(body))

    return decode


class _RawBatch(Request):
    items: msgspec.Raw


# A list's length is checked only once it is decoded, which for millions of tiny items takes half a gigabyte.
_RawItems = msgspec.defstruct(
    "_RawItems",
    [(f"item_{index}", msgspec.Raw, msgspec.UNSET) for index in range(MAX_BATCH_ITEMS)],
    array_like=True,
    forbid_unknown_fields=True,
)

_whole_batch = msgspec.json.Decoder(SettleBatch)
_raw_batch = _mending(_RawBatch)
_raw_items = msgspec.json.Decoder(_RawItems)
_item = msgspec.json.Decoder(SettleItem)


def _decode_batch(body: bytes) -> SettleBatch:
    """An item that cannot be decoded stands as its error, so that it fails alone."""
    with suppress(LeasebusError):
        return raw_json.decode(_whole_batch, body)
    items: list[Any] = []
    for index, raw in enumerate(astuple(raw_json.decode(_raw_items, _raw_batch(body).items, "items"))):
        if raw is msgspec.UNSET:
            break
        try:
            item = raw_json.decode(_item, raw, f"items[{index}]")
            if item.action is Action.ACK and _MENDED in bytes(raw):
                raise MalformedBody(f"`items[{index}]` holds half of a surrogate pair, which is not text.")
            items.append(item)
        except LeasebusError as error:
            items.append(error)
    return SettleBatch(items=items)


async def _check(call: Call, item: SettleItem, path: str = "") -> Settlement:
    queues = call.services.queues
    lease = queues.settlements.open(item.receipt)
    if call.caller.scoped:
        call.caller.require(Need.CLAIM, queue=await queues.settlements.queue_of(lease))
    checked = settlement(item, lease, queues.limits, path)
    if item.send:
        addressed = [(each, each.queue, join_path(path, f"send[{index}]")) for index, each in enumerate(item.send)]
        for envelope, queue, where in addressed:
            if queue is None:
                call.caller.require(Need.SEND, name=envelope.name)
            else:
                call.caller.require(Need.SEND, queue=check_queue_name(queue, where))
        checked.send = await call.services.bus.prepare(addressed, call.traceparent)
    return checked


async def _settle(call: Call, item: SettleItem) -> int | None:
    (outcome,) = await call.services.queues.settlements.settle([await _check(call, item)])
    if isinstance(outcome, LeasebusError):
        raise outcome
    return outcome


@route("POST /receipts/{receipt}/ack", Need.CLAIM, *_REFUSALS, OperationConflict)
async def ack(call: Call, receipt: Receipt, body: AckRequest) -> None:
    """Complete a message.

    Its `result` and `send` are stored in the same transaction. If a message in `send` is refused, so is the ack,
    and the lease stands. A repeated ack changes nothing.
    """
    await _settle(call, SettleItem(receipt=receipt, action=Action.ACK, result=body.result, send=body.send))


@route("POST /receipts/{receipt}/reject", Need.CLAIM, *_REFUSALS, decode=_mending(RejectRequest))
async def reject(call: Call, receipt: Receipt, body: RejectRequest) -> None:
    """Fail a message.

    It is not delivered again unless someone redrives it.
    """
    await _settle(call, SettleItem(receipt=receipt, action=Action.REJECT, reason=body.reason))


@route("POST /receipts/{receipt}/retry", Need.CLAIM, *_REFUSALS, decode=_mending(RetryRequest))
async def retry(call: Call, receipt: Receipt, body: RetryRequest) -> None:
    """Have a message delivered again later.

    It fails instead if this was its last attempt.
    """
    item = SettleItem(receipt=receipt, action=Action.RETRY, reason=body.reason, delay_seconds=body.delay_seconds)
    await _settle(call, item)


@route("POST /receipts/{receipt}/release", Need.CLAIM, *_REFUSALS)
async def release(call: Call, receipt: Receipt, body: ReleaseRequest) -> None:
    """Hand a message back without spending the attempt."""
    await _settle(call, SettleItem(receipt=receipt, action=Action.RELEASE, delay_seconds=body.delay_seconds))


@route("POST /receipts/{receipt}/extend", Need.CLAIM, *_REFUSALS)
async def extend(call: Call, receipt: Receipt, body: ExtendRequest) -> Extended:
    """Move the end of a lease.

    It settles nothing, and may be repeated.
    """
    end = await _settle(call, SettleItem(receipt=receipt, action=Action.EXTEND, lease_seconds=body.lease_seconds))
    assert end is not None
    return Extended(to_datetime(end))


@route("POST /receipts/batch", Need.CLAIM, decode=_decode_batch)
async def settle_batch(call: Call, body: SettleBatch) -> SettledBatch:
    """Act on several receipts.

    Items succeed or fail one by one. What they send counts together against the limit on one request.
    """
    checked: list[Settlement | LeasebusError] = []
    for index, item in enumerate(body.items):
        try:
            checked.append(item if isinstance(item, LeasebusError) else await _check(call, item, f"items[{index}]"))
        except Unavailable:
            raise
        except LeasebusError as error:
            checked.append(error)
    outcomes = iter(await call.services.queues.settlements.settle([s for s in checked if isinstance(s, Settlement)]))
    return SettledBatch([_result(next(outcomes) if isinstance(each, Settlement) else each) for each in checked])


def _result(outcome: Outcome) -> SettledItem:
    if outcome is None:
        return _SETTLED
    if isinstance(outcome, LeasebusError):
        return SettledItem(outcome.status, outcome.code, outcome.detail, outcome.field)
    return SettledItem(200, lease_expires_at=to_datetime(outcome))
