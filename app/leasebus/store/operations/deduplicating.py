"""Sending under a key that is remembered only for a while. Until then, any other message with that key is dropped.

Whoever reads or writes a key's row holds the key's stripe.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import BigInteger, LargeBinary, delete, select

from leasebus.model.envelope import PreparedMessage
from leasebus.model.errors import LeasebusError

from ..changes import Event
from ..rows import queue_key
from ..statements import NOW, Each, Operation, Query, Upsert, one_of, param, select_by
from ..tables import deduplications, deduplications_by_time, messages
from ..transaction import Transaction
from . import stripes
from .sending import EnqueueBatch
from .state_rows import CHUNK_ROWS

_KEY = deduplications.c.deduplication_key
_READ = Query(select(deduplications).where(one_of(_KEY, "keys")))
_SAVE = Upsert(deduplications)
_REMOVE = Query(delete(deduplications).where(one_of(_KEY, "keys")))
_expired = (
    select_by(deduplications_by_time, _KEY)
    .where(deduplications.c.expires_at <= NOW)
    .order_by(deduplications.c.expires_at)
)
_ANY_EXPIRED = Query(_expired.limit(1))
_EXPIRED = Query(_expired.limit(CHUNK_ROWS).with_for_update(skip_locked=True))
_IDS = Each(
    select(*messages.c["queue_id", "operation_id", "id"]).where(
        messages.c.queue_id == param("queue_id"), messages.c.operation_id == param("operation_id")
    ),
    queue_id=BigInteger(),
    operation_id=LargeBinary(),
)


class KeyedMessage(NamedTuple):
    message: PreparedMessage  # for one queue
    key: bytes
    window: int  # how long the key is remembered


class Original(NamedTuple):
    """The message that a key stands for."""

    operation_id: bytes
    id: int  # rises within a group


def send(
    tx: Transaction, requests: Sequence[Sequence[KeyedMessage]]
) -> Operation[list[list[Original] | LeasebusError]]:
    """Each request is accepted or refused whole."""

    def queue_id(keyed: KeyedMessage) -> int:
        return tx.queue_ids[keyed.message.queues[0]]

    keys = [[queue_key(queue_id(keyed), keyed.key) for keyed in request] for request in requests]
    all_keys = {key for some in keys for key in some}
    batch = EnqueueBatch(tx, [keyed.message for request in requests for keyed in request])
    yield from stripes.lock(tx, [*map(stripes.of_key, all_keys), *batch.stripes])
    remembered = yield _READ(keys=list(all_keys))
    now = yield from tx.now()
    originals = {key: Original(operation_id, id) for key, operation_id, id, end in remembered if end > now}
    yield from batch.look_up()

    added: dict[bytes, KeyedMessage] = {}
    refusals: dict[int, LeasebusError] = {}
    for index, request in enumerate(requests):
        new: dict[bytes, KeyedMessage] = {}
        for key, keyed in zip(keys[index], request, strict=True):
            if key in originals or key in added or key in new:
                tx.changes.counts[queue_id(keyed), Event.DUPLICATE] += 1
            else:
                new[key] = keyed
        try:
            batch.add([keyed.message for keyed in new.values()])
            added |= new
        except LeasebusError as refusal:
            refusals[index] = refusal
    yield from batch.store()

    if names := {key: (queue_id(keyed), keyed.message.operation_id) for key, keyed in added.items()}:
        ids = {(queue, operation_id): id for queue, operation_id, id in (yield _IDS(rows=list(names.values())))}
        originals |= {key: Original(name[1], ids[name]) for key, name in names.items()}
        yield _SAVE(rows=[(key, *originals[key], now + keyed.window) for key, keyed in added.items()])
    return [refusals.get(index) or [originals[key] for key in some] for index, some in enumerate(keys)]


def remove_expired() -> Operation[bool]:
    """Says whether there may be more."""
    rows = (yield _EXPIRED()) if (yield _ANY_EXPIRED()) else ()
    if rows:
        yield _REMOVE(keys=[key for (key,) in rows])
    return len(rows) == CHUNK_ROWS
