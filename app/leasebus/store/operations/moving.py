"""Moving messages to another queue: each is cancelled where it was, in the transaction that stores its copy."""

from collections.abc import Collection, Sequence
from uuid import uuid4

from msgspec.structs import replace
from sqlalchemy import BigInteger, select

from leasebus.model.envelope import PreparedMessage
from leasebus.model.errors import LeasebusError

from .. import lanes
from ..statements import Each, Operation, Query, one_of, param, select_by
from ..tables import by_lane, states
from ..transaction import Transaction
from . import reading, state_rows, stripes
from .reading import Entry, Position, Selection
from .sending import EnqueueBatch

_OCCUPIED = Each(
    select_by(by_lane, states.c.lane)
    .where(states.c.lane == param("lane"))
    .order_by(states.c.lane, states.c.at)
    .limit(1),
    lane=BigInteger(),
)
_FLOWS = Query(select(*states.c["id", "flow_id"]).where(one_of(states.c.id, "ids")))


def movable(selection: Selection, after: Position | None) -> Operation[tuple[list[Entry], Position | None]]:
    """One chunk of a scan, without flows' messages: cancelling one of those would let the later steps run."""
    entries, rest = yield from reading.scan(selection, after, state_rows.CHUNK_ROWS)
    rows = (yield _FLOWS(ids=[entry.id for entry in entries])) if entries else ()
    free = {id for id, flow_id in rows if flow_id is None}
    return [entry for entry in entries if entry.id in free], rest


def with_failures(queue_ids: Collection[int]) -> Operation[list[int]]:
    rows = yield _OCCUPIED(rows=[(lanes.first(id) + lanes.FAILED,) for id in queue_ids])
    return [lane // lanes.WIDTH for (lane,) in rows]


def move(tx: Transaction, moves: Sequence[tuple[Entry, PreparedMessage | None]]) -> Operation[int]:
    """Returns how many moved. One without a copy is only cancelled, and one that has changed since its entry stays."""
    entries = [entry for entry, _ in moves]
    copies = EnqueueBatch(tx, [copy for _, copy in moves if copy])
    of_entries = [stripe for hook in tx.hooks for stripe in hook.stripes_to_repair(tx, entries)]
    yield from stripes.lock(tx, of_entries + copies.stripes)
    locked = yield from state_rows.lock(tx, [entry.id for entry in entries])
    yield from copies.look_up()

    moved = []
    for entry, copy in moves:
        row = locked.get(entry.id)
        if row is None or (row.lane, row.at) != (entry.lane, entry.at):
            continue
        if copy:
            outcome = copies.try_add([copy])
            if isinstance(outcome, LeasebusError) or outcome[0].duplicate:  # another message has its id there
                copies.add([replace(copy, operation_id=str(uuid4()).encode())])
        row.cancel(tx.changes.now)
        moved.append(row)
    yield from state_rows.save(tx, moved)
    yield from copies.store()
    return len(moved)
