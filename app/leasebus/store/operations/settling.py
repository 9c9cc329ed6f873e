"""Settling: what each receipt action does to its message."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from sqlalchemy import case, null, update

from leasebus.model.errors import AlreadySettled, LeasebusError, LeaseLost
from leasebus.model.queue import QueueSettings
from leasebus.model.settlement import Settlement
from leasebus.model.signing import UNGROUPED
from leasebus.model.states import Action, AttemptCause, Cause

from .. import lanes
from ..changes import Changes
from ..database import Shortcuts
from ..rows import TRANSIENT_RETENTION, Note, StateRow
from ..statements import NOW, Operation
from ..tables import states
from . import groups, state_rows
from .sending import Intake

Outcome: TypeAlias = int | LeasebusError | None  # an extension gives the lease's new end

_PLACE = states.c.lane.bitwise_and(lanes.WIDTH - 1)
# A plain ack of live leases, for the dialects' shortcuts, which add the ids and tokens to match.
COMPLETE = (
    update(states)
    .where(states.c.settled_by.is_(None), len(lanes.CLAIMABLE) > _PLACE)
    .values(
        lane=states.c.lane - _PLACE + lanes.COMPLETED,
        at=NOW,
        dies_at=case((states.c.transient, NOW + TRANSIENT_RETENTION)),
        settled_by=Action.ACK.value,
        claim_key=null(),
    )
)


def is_plain_ack(settlement: Settlement) -> bool:
    return settlement.action is Action.ACK and settlement.lease.stripe == UNGROUPED and not settlement.send


def settle(
    settlements: Sequence[Settlement],
    settings: Mapping[int, QueueSettings],
    queue_ids: Mapping[str, int],
    shortcuts: Shortcuts,
) -> Operation[tuple[list[Outcome], Changes]]:
    """Apply each in order. An ack and what it sends are committed together or refused together."""
    changes = Changes()
    intake = Intake(queue_ids, [draft for settlement in settlements for draft in settlement.send], changes)
    leaving = (s.lease.stripe for s in settlements if s.action is Action.ACK)
    yield from groups.lock([*leaving, *intake.stripes])
    rows, changes.now = yield from state_rows.lock({s.lease.message_id for s in settlements})
    yield from intake.prepare(look_first=True)

    outcomes: list[Outcome] = []
    changed: dict[int, StateRow] = {}
    notes: list[Note] = []
    vacated: dict[bytes, int] = {}
    for settlement in settlements:
        try:
            row = _leased_row(rows, settlement)
            if row.settled_by is None:
                if settlement.send:
                    intake.admit(settlement.send)
                if row.group_key and settlement.action is Action.ACK:
                    vacated[row.group_key] = row.id
                if note := transition(row, settlement, settings[row.queue_id], changes.now):
                    notes.append(note)
                changed[row.id] = row
                changes.tally[row.queue_id, settlement.action] += 1
            outcomes.append(row.at if settlement.action is Action.EXTEND else None)
        except LeasebusError as refusal:
            outcomes.append(refusal)

    yield from state_rows.save(changed.values(), changes)
    yield from state_rows.save_notes(notes)
    yield from intake.store(shortcuts)
    yield from groups.advance(vacated, changes)
    return outcomes, changes


def _leased_row(rows: Mapping[int, StateRow], settlement: Settlement) -> StateRow:
    row = rows.get(settlement.lease.message_id)
    # Match on the token as well as the id: once a lease lapses, another worker may own this row.
    if row is None or row.token != settlement.lease.token:
        raise LeaseLost(
            "The message has been claimed again, redriven, cancelled or removed since this receipt was issued, "
            "and nothing was changed. Extend the lease while working, or claim with a longer one."
        )
    if row.settled_by not in (None, settlement.action):
        raise AlreadySettled(f"This receipt has already settled its delivery with `{row.settled_by}`, which stands.")
    return row


def transition(row: StateRow, settlement: Settlement, settings: QueueSettings, now: int) -> Note | None:
    """Apply an action to the row whose unsettled lease it holds."""
    if row.place == lanes.FAILED:
        row.errors -= 1  # it failed only because this lease lapsed, and now the worker has answered
    if settlement.action is not Action.EXTEND:
        row.settled_by = settlement.action

    match settlement.action:
        case Action.ACK:
            row.finish(lanes.COMPLETED, now)
            if settlement.result is not None:
                return Note.result(row.id, settlement.result)
        case Action.REJECT:
            row.finish(lanes.FAILED, now, Cause.REJECTED)
            return row.note(now, AttemptCause.REJECTED, settlement.reason)
        case Action.RETRY:
            if row.out_of_attempts(settings):
                row.finish(lanes.FAILED, now, Cause.ATTEMPTS_EXHAUSTED)
            else:
                row.wait_until(now + (settings.backoff(row.attempt) if settlement.delay is None else settlement.delay))
            return row.note(now, AttemptCause.RETRIED, settlement.reason)
        case Action.RELEASE:
            row.attempt -= 1
            row.wait_until(now + (settlement.delay or 0))
        case Action.EXTEND:
            assert row.lease is not None
            row.lease_until(now + (settlement.extension or row.lease), settings)
    return None
