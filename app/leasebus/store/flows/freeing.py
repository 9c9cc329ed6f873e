"""Freeing the messages of a step whose turn has come, a few hundred to a transaction."""

from collections.abc import Collection, Sequence

from .. import lanes
from ..changes import Event
from ..operations import budgets, reading, state_rows, stripes
from ..rows import Phase
from ..statements import Operation, Row
from ..tables import states
from ..transaction import Transaction
from . import members, records
from .records import FlowRecord

_CHUNK_ROWS = 500

_KEYS = members.for_each_part(members.of_part(*states.c["lane", "group_key", "tenant_key"]))
_HELD = members.for_each_part(members.of_part(states).with_for_update(skip_locked=True))


def free(tx: Transaction, locked: Collection[FlowRecord], count: int) -> Operation[int]:
    """Free about `count` messages of these flows, of those that nobody else has locked. Returns how many."""
    parts = _share(locked, count)
    if not parts:
        return 0
    rows = state_rows.track(tx, (yield _HELD(rows=parts)))
    needs = [_stripes(row.lane, row.group_key, row.tenant_key) for row in rows]
    yield from stripes.try_lock(tx, set().union(*needs))
    rows = [row for row, needed in zip(rows, needs, strict=True) if needed <= tx.stripes]

    group_keys = {row.group_key for row in rows if row.group_key}
    groups = (yield from reading.first_members(group_keys)) if group_keys else {}
    now = yield from tx.now()
    for row in rows:
        row.flow_phase = Phase.FREE
        if not row.group_key or groups[row.group_key][0][0] == row.id:
            row.wait_until(max(row.at, now))  # due anew, so it lands above every instance's watermark
        tx.changes.counts[row.queue_id, Event.FREE] += 1
    yield from state_rows.save(tx, rows)
    return len(rows)


def free_chunk(tx: Transaction, due: Collection[FlowRecord]) -> Operation[int]:
    """Go on with flows whose step was too large for the transaction that reached it, or whose stripes were taken."""
    keys = yield _KEYS(rows=_share(due, _CHUNK_ROWS))
    yield from stripes.lock(tx, [stripe for row in keys for stripe in _stripes(*row)])
    locked = yield from records.lock(tx, [flow.id for flow in due])
    return (yield from free(tx, locked.values(), _CHUNK_ROWS))


def _share(flows: Collection[FlowRecord], count: int) -> Sequence[Row]:
    """Each flow gets an equal share, so that a large step holds up no small one."""
    waiting = [parts for flow in flows if (parts := flow.freeable())]
    return [part for parts in waiting for part in members.first(parts, max(1, count // len(waiting)))]


def _stripes(lane: int, group_key: bytes | None, tenant_key: bytes | None) -> set[int]:
    needed = {stripes.of_key(group_key)} if group_key else set()
    return needed | {budgets.queue_stripe(lane // lanes.WIDTH)} if tenant_key else needed
