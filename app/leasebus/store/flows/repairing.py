"""Cancelling and redriving a whole flow, and keeping its tombstones until it has finished. Each call does one chunk."""

from collections.abc import Sequence
from itertools import starmap

from leasebus.model.states import State

from ..operations import state_rows
from ..operations.reading import ENTRY, Entry
from ..operations.repairing import Effect, Repair, repair
from ..operations.state_rows import CHUNK_ROWS
from ..rows import HELD, Phase
from ..statements import Operation, param
from ..tables import states
from ..transaction import Transaction
from . import members, records

_NOT_ASKED = members.for_each_part(members.of_part(*ENTRY).where(states.c.cancel_requested.is_(None)))
_FAILED = members.for_each_part(members.of_part(*ENTRY).where(states.c.at <= param("until")))
_KEPT = members.for_each_part(members.of_part(states).with_for_update(skip_locked=True))


def begin_cancel(tx: Transaction, id: bytes) -> Operation[bool]:
    """From here on nothing is freed, and the cancel is finished whoever crashes. Says whether there is such a flow."""
    flow = (yield from records.lock(tx, [id]))[id]
    flow.cancelled = True
    yield from records.save(tx, [flow])
    return flow.stored


def cancel(tx: Transaction, id: bytes) -> Operation[Effect]:
    """Leased messages are asked to stop. If it changes nothing, only those are left."""
    entries: list[Entry] = []
    for flow in (yield from records.read([id])):
        # What could run goes first. It is counted apart, because much of it may have been asked already.
        for phases in (Phase.FREE,), (Phase.FAILED, *HELD):
            if parts := members.first(flow.parts(*phases), CHUNK_ROWS - len(entries)):
                entries += starmap(Entry, (yield _NOT_ASKED(rows=parts)))
    # Checked after the entries were read: once the cancel has ended, the id may be used again.
    if not any(flow.cancelled for flow in (yield from records.read([id]))):
        return Effect(0)
    effect = (yield from repair(tx, Repair.CANCEL_LEASED_TOO, "", entries, None)) if entries else Effect(0)
    if not effect.changed:
        yield from records.save(tx, (yield from records.lock(tx, [id])).values())  # which puts off the next check
    return effect


def redrive(tx: Transaction, id: bytes, until: int) -> Operation[Effect]:
    """`until` leaves out those that have already failed again."""
    for flow in (yield from records.read([id])):
        remaining = list(flow.parts(Phase.FAILED))
        while parts := members.first(remaining, CHUNK_ROWS):
            if entries := list(starmap(Entry, (yield _FAILED(rows=parts, until=until)))):
                return (yield from repair(tx, Repair.REDRIVE, "", entries, State.FAILED))
            del remaining[: len(parts)]
    return Effect(0)


def retire(tx: Transaction, ids: Sequence[int]) -> Operation[None]:
    """Remove tombstones that are past their retention, or keep those whose flow has yet to finish."""
    rows = yield from state_rows.read_locked(tx, ids)
    flows = yield from records.lock(tx, {row.flow_id for row in rows if row.flow_id})
    finished = {id for id, flow in flows.items() if flow.finished}
    kept = [row for row in rows if row.flow_id not in finished]
    for row in kept:
        row.keep()
    yield from state_rows.save(tx, kept)
    yield from state_rows.remove(tx, [row for row in rows if row.flow_id in finished])


def remove_kept(tx: Transaction, id: bytes) -> Operation[int]:
    flow = (yield from records.lock(tx, [id]))[id]
    parts = members.first(flow.parts(Phase.KEPT_COMPLETED, Phase.KEPT_CANCELLED), CHUNK_ROWS)
    rows = state_rows.track(tx, (yield _KEPT(rows=parts))) if parts and flow.finished else []
    chunk = next(state_rows.chunks((row, row.size) for row in rows), [])
    yield from state_rows.remove(tx, chunk)
    return len(chunk)
