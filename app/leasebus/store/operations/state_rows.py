"""Locking, saving and removing messages' rows. Every change made here is published, and told to the hooks."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from typing import TypeVar

from msgspec.structs import astuple
from sqlalchemy import delete, select

from leasebus.model.limits import MIB

from .. import lanes
from ..changes import Event
from ..rows import Note, StateRow
from ..statements import Operation, Query, Row, Upsert, clock, one_of
from ..tables import messages, notes, states
from ..transaction import Move, Transaction

T = TypeVar("T")

CHUNK_ROWS = 1_000
_CHUNK_BYTES = 16 * MIB

_LOCK = Query(select(states).where(one_of(states.c.id, "ids")).order_by(states.c.id).with_for_update())
_SAVE = Upsert(states)
_SAVE_NOTES = Upsert(notes)
_REMOVE = [
    Query(delete(key.table).where(one_of(key, "ids"))) for key in (notes.c.message_id, messages.c.id, states.c.id)
]


def lock(tx: Transaction, ids: Collection[int]) -> Operation[dict[int, StateRow]]:
    """The rows that exist. The transaction's time moves on to the end of any wait for them."""
    rows = yield from read_locked(tx, ids)
    tx.changes.now = yield from clock()
    return {row.id: row for row in rows}


def read_locked(tx: Transaction, ids: Iterable[int]) -> Operation[list[StateRow]]:
    return track(tx, (yield _LOCK(ids=list(ids))))


def track(tx: Transaction, locked: Iterable[Row]) -> list[StateRow]:
    """Rows that a statement has locked, ready to be changed and then saved or removed."""
    rows = [StateRow(*row) for row in locked]
    tx.locked.update({row.id: copy(row) for row in rows})
    return rows


def save(tx: Transaction, rows: Collection[StateRow]) -> Operation[None]:
    if not rows:
        return
    yield _SAVE(rows=[astuple(row) for row in rows])
    for row in rows:
        before = tx.locked[row.id]
        tx.moves.append(Move(before, row))
        if row.finished:
            tx.changes.finished[row.queue_id].append(row.id)
            if row.place == lanes.FAILED != before.place:
                tx.changes.counts[row.queue_id, Event.FAIL] += 1
        elif row.place in lanes.CLAIMABLE:
            tx.changes.falls_due(row.lane, row.at)


def save_notes(written: Iterable[Note]) -> Operation[None]:
    if latest := {(note.message_id, note.slot): astuple(note) for note in written}:
        yield _SAVE_NOTES(rows=list(latest.values()))


def remove(tx: Transaction, rows: Sequence[StateRow]) -> Operation[None]:
    yield from remove_finished([row.id for row in rows])
    for row in rows:
        tx.moves.append(Move(row, None))
        tx.changes.finished[row.queue_id].append(row.id)


def remove_finished(ids: Sequence[int]) -> Operation[None]:
    """For tombstones, which no hook and no wait has any more use for."""
    if ids:
        for statement in _REMOVE:
            yield statement(ids=ids)


def chunks(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Runs of items that are few and small enough for one short transaction."""
    chunk: list[T] = []
    total = 0
    for item, size in sized:
        chunk.append(item)
        total += size
        if len(chunk) == CHUNK_ROWS or total >= _CHUNK_BYTES:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
