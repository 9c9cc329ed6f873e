"""Repairs: redriving, cancelling, erasing and removing messages that were selected a moment ago."""

from collections.abc import Sequence
from enum import Enum

from sqlalchemy import delete, null, select, update

from leasebus.model.states import FINISHED, State

from .. import lanes
from ..rows import RESULT_SLOT, StateRow
from ..statements import Operation, Query, one_of, param
from ..tables import dispatches, messages, notes
from ..transaction import Transaction
from . import reading, state_rows, stripes
from .reading import Entry
from .sending import DISPATCHED

_ERASE_CONTENT = Query(
    update(messages)
    .where(one_of(messages.c.id, "ids"))
    .values(payload=param("payload"), metadata=param("metadata"), is_binary=False, erased=True)
)
_ERASE_RESULTS = Query(delete(notes).where(one_of(notes.c.message_id, "ids"), notes.c.slot == RESULT_SLOT))
_ERASE_REASONS = Query(update(notes).where(one_of(notes.c.message_id, "ids")).values(body=param("body")))
_OPERATION_IDS = Query(select(messages.c.operation_id).where(one_of(messages.c.id, "ids")))
_ERASE_IDENTITIES = Query(
    update(dispatches).where(one_of(dispatches.c.operation_id, "operation_ids")).values(identity=null())
)


class Repair(Enum):
    """Each with the states it applies to."""

    REDRIVE = "redrive", frozenset({State.FAILED})
    CANCEL = "cancel", frozenset(State) - {State.LEASED, State.COMPLETED, State.CANCELLED}
    ERASE = "erase", frozenset(State)
    REMOVE = "remove", frozenset(State)
    REMOVE_TOMBSTONES = "remove", FINISHED - {State.FAILED}

    def __init__(self, verb: str, states: frozenset[State]) -> None:
        self.verb = verb
        self.states = states

    @property
    def removes(self) -> bool:
        return self in (Repair.REMOVE, Repair.REMOVE_TOMBSTONES)


def repair(
    tx: Transaction, kind: Repair, queue: str, entries: Sequence[Entry], state: State | None
) -> Operation[tuple[int, list[str]]]:
    """Returns how many changed, and the groups that a cancel or an erase lets move on.

    If they were selected by `state`, those that have since left it are spared.
    """
    yield from stripes.lock(tx, [stripe for hook in tx.hooks for stripe in hook.stripes_to_repair(tx, entries)])
    locked = yield from state_rows.lock(tx, [entry.id for entry in entries])
    now = tx.changes.now
    rows = [
        row
        for entry in entries
        if (row := locked.get(entry.id)) and row.state(now) in kind.states and not (state and _moved_on(row, entry))
    ]
    if kind.removes:
        yield from state_rows.remove(tx, rows)
        return len(rows), []
    left_groups = set() if kind is Repair.REDRIVE else {row.group_key for row in rows if row.group_key}
    moving = [row for row in rows if row.place not in (lanes.COMPLETED, lanes.CANCELLED)]
    for row in moving:
        (StateRow.redrive if kind is Repair.REDRIVE else StateRow.cancel)(row, now)
    yield from state_rows.save(tx, moving)
    if kind is Repair.ERASE and rows:
        yield from _erase(queue, [row.id for row in rows])
    return len(rows), (yield from _moving_on(left_groups)) if left_groups else []


def _moving_on(group_keys: set[bytes]) -> Operation[list[str]]:
    """The groups that now begin with a blocked message, which their hook will unblock as the transaction ends."""
    heads = [members[0] for members in (yield from reading.first_members(group_keys)).values()]
    blocked = [id for id, lane in heads if lane % lanes.WIDTH == lanes.BLOCKED]
    return (yield from reading.group_names(blocked)) if blocked else []


def _moved_on(row: StateRow, entry: Entry) -> bool:
    # Being unblocked does not count: cancelling a head is what unblocks the next.
    if entry.lane % lanes.WIDTH == lanes.BLOCKED and row.place in lanes.DELIVERABLE and row.token is None:
        return False
    return (row.lane, row.at) != (entry.lane, entry.at)


def _erase(queue: str, ids: list[int]) -> Operation[None]:
    yield _ERASE_CONTENT(ids=ids, payload=b"null", metadata=b"{}")
    yield _ERASE_RESULTS(ids=ids)
    yield _ERASE_REASONS(ids=ids, body=b"")
    # The bus keeps a digest of the payload, from which a short one could be guessed.
    named = yield _OPERATION_IDS(ids=ids)
    routed = yield DISPATCHED(operation_ids=[operation_id for (operation_id,) in named])
    if ours := [operation_id for operation_id, _, queues, _ in routed if queue.encode() in queues.split(b",")]:
        yield _ERASE_IDENTITIES(operation_ids=ours)
