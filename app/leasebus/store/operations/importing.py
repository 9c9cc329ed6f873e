"""Importing: storing messages that have a past in another queue, each straight into the state it had there."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import astuple

from leasebus.model.envelope import Accepted, PreparedMessage
from leasebus.model.errors import LeasebusError
from leasebus.model.states import AttemptCause, Cause, State

from .. import lanes
from ..changes import Changes
from ..rows import Note, StateRow
from ..statements import Operation, clock
from . import state_rows
from .sending import INSERT_MESSAGES, INSERT_STATES, Intake, message_row

Verdict: TypeAlias = Accepted | LeasebusError

_REASON = b"It had failed before it was imported, and no reason was kept."


class Arrival(NamedTuple):
    """A draft for one queue, without a group or a TTL, and its past."""

    draft: PreparedMessage
    sent_at: int
    outcome: State | None  # completed, failed, or None while it is still to be delivered
    at: int  # when it is or was due, or when it failed


def judge(
    arrivals: Sequence[Arrival], queue_ids: Mapping[str, int], *, look_first: bool
) -> Operation[tuple[list[Verdict], Changes]]:
    """Tell new messages from repeats and conflicts, as a send would. Writes nothing."""
    changes = Changes((yield from clock()))
    intake = Intake(queue_ids, [arrival.draft for arrival in arrivals], changes)
    yield from intake.prepare(look_first=look_first)
    verdicts: list[Verdict] = []
    for arrival in arrivals:
        try:
            verdicts += intake.admit([arrival.draft])
        except LeasebusError as refusal:
            verdicts.append(refusal)
    return verdicts, changes


def store(
    arrivals: Sequence[Arrival], queue_ids: Mapping[str, int], *, look_first: bool
) -> Operation[tuple[list[Verdict], Changes]]:
    verdicts, changes = yield from judge(arrivals, queue_ids, look_first=look_first)
    new = [a for a, v in zip(arrivals, verdicts, strict=True) if isinstance(v, Accepted) and not v.duplicate]
    if not new:
        return verdicts, changes

    rows = [_state_row(arrival, queue_ids[arrival.draft.queues[0]], changes.now) for arrival in new]
    ids = yield INSERT_STATES(rows=[astuple(row)[1:] for row in rows])
    contents, notes = {}, []
    for (id,), row, (draft, sent_at, outcome, _) in zip(ids, rows, new, strict=True):
        contents[row.queue_id, draft.operation_id] = message_row(id, row.queue_id, sent_at, draft)
        if outcome is State.FAILED:
            notes.append(Note.error(id, row.errors, row.attempt, row.at, AttemptCause.REJECTED, _REASON))
        elif outcome is None:
            changes.falls_due(row.lane, row.at)
    # In the order of the key, as a send inserts them, so that the two cannot deadlock.
    yield INSERT_MESSAGES(rows=[contents[key] for key in sorted(contents)])
    yield from state_rows.save_notes(notes)
    return verdicts, changes


def _state_row(arrival: Arrival, queue_id: int, now: int) -> StateRow:
    draft = arrival.draft
    # Unlike a send, this keeps a due time that has passed: it is the message's place in the order.
    row = StateRow.new(draft, lanes.first(queue_id) + lanes.waiting(draft.priority), arrival.at)
    if arrival.outcome is State.COMPLETED:
        # Retention counts from the finish. With the real one, maintenance could remove the tombstone within seconds.
        row.finish(lanes.COMPLETED, now)
        row.attempt = 1
    elif arrival.outcome is State.FAILED:
        row.finish(lanes.FAILED, arrival.at, Cause.REJECTED)
        row.attempt = row.errors = 1
    return row
