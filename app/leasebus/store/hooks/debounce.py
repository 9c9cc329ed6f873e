"""Debounce: a message supersedes the one in its queue with the same key that has never been delivered.

`debounces` names the latest message of each key. A send holds the key's stripe, and maintenance locks the row itself.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import BigInteger, LargeBinary, delete, select

from leasebus.model.envelope import PreparedMessage
from leasebus.model.times import SECOND

from .. import lanes
from ..changes import Event
from ..operations import state_rows, stripes
from ..operations.sending import ID_OF_OPERATION
from ..rows import NewMessage, StateRow, queue_key
from ..statements import NOW, WITH_CONTENT, Each, Operation, Query, Upsert, clock, one_of, select_by
from ..tables import debounces, debounces_by_time, messages, states
from ..transaction import Hook, Transaction

_CHECK_EVERY = 60 * SECOND

_READ = Query(select(debounces).where(one_of(debounces.c.debounce_key, "keys")))
_SAVE = Upsert(debounces)
_REMOVE = Query(delete(debounces).where(one_of(debounces.c.debounce_key, "keys")))
_unchecked = select_by(debounces_by_time, debounces).where(debounces.c.check_at <= NOW).order_by(debounces.c.check_at)
_ANY_TO_CHECK = Query(_unchecked.limit(1))
_TO_CHECK = Query(_unchecked.limit(state_rows.CHUNK_ROWS).with_for_update(skip_locked=True))
_LATEST = Each(
    select(messages.c.operation_id, messages.c.sent_at, states)
    .select_from(WITH_CONTENT)
    .where(states.c.id == ID_OF_OPERATION),
    queue_id=BigInteger(),
    operation_id=LargeBinary(),
)


class _Run(NamedTuple):
    """A row of `debounces`."""

    key: bytes
    queue_id: int
    operation_id: bytes
    sent_at: int  # tells the message from a later one that reuses its id
    began_at: int
    check_at: int


class Debounce(Hook):
    def stripes_to_admit(self, tx: Transaction, prepared: Sequence[PreparedMessage]) -> Iterable[int]:
        ids = tx.queue_ids
        return [stripes.of_key(queue_key(ids[q], m.debounce.key)) for m in prepared if m.debounce for q in m.queues]

    def admit(self, tx: Transaction, new: Sequence[NewMessage]) -> Operation[None]:
        debounced = [(queue_key(each.queue_id, d.key), d, each) for each in new if (d := each.message.debounce)]
        if not debounced:
            return
        runs = yield from _open_runs(tx, {key for key, _, _ in debounced})
        now = yield from tx.now()
        stored, latest = [row for row, _ in runs.values()], {}
        for key, debounce, each in debounced:
            earlier, began = runs.get(key, (None, now))
            # Past the deadline this is a time gone by, which keeps the run's place in a backlog.
            each.row.reschedule(min(debounce.delay, began + debounce.max_delay - now))
            if earlier:
                if _goes_below_watermarks(each.row, earlier, now):
                    tx.changes.falls_due(each.row.lane, now + each.row.at)
                earlier.cancel(now if earlier.id else 0)  # the times of a row that is not yet stored count from now
                earlier.superseded_by = each.message.operation_id
                tx.changes.counts[each.queue_id, Event.SUPERSEDE] += 1
            runs[key] = each.row, began
            latest[key] = _Run(
                key, each.queue_id, each.message.operation_id, now, began, now + debounce.delay + _CHECK_EVERY
            )
        yield from state_rows.save(tx, stored)
        yield _SAVE(rows=list(latest.values()))


def _goes_below_watermarks(new: StateRow, earlier: StateRow, now: int) -> bool:
    """If so, the send must wait for every instance to hear of it, and the sends behind it wait too.

    Usually a message that is due in the past goes in behind the one that it supersedes, which has kept every
    watermark down. One with a TTL may have stopped doing so by the time of the commit.
    """
    earlier_delay = earlier.at - now if earlier.id else earlier.at
    is_behind = earlier.lane == new.lane and earlier_delay <= new.at and earlier.dies_at is None
    return new.at < 0 and new.place in lanes.CLAIMABLE and not is_behind


def _open_runs(tx: Transaction, keys: Iterable[bytes]) -> Operation[dict[bytes, tuple[StateRow, int]]]:
    """By key, the locked message that can still be superseded, and when the first of its run was sent."""
    pending = yield from _pending([_Run(*row) for row in (yield _READ(keys=list(keys)))])
    locked = (yield from state_rows.read_locked(tx, pending.values())) if pending else []
    now = yield from tx.now()
    rows = {row.id: row for row in locked if row.never_delivered and not row.overdue(now)}  # a claim may have won
    return {run.key: (rows[id], run.began_at) for run, id in pending.items() if id in rows}


def _pending(runs: Sequence[_Run]) -> Operation[dict[_Run, int]]:
    """The runs whose latest message has never been delivered, with its id."""
    by_message = {(run.queue_id, run.operation_id, run.sent_at): run for run in runs}
    pending = {}
    for operation_id, sent_at, *columns in (yield _LATEST(rows=[key[:2] for key in by_message])) if runs else ():
        row = StateRow(*columns)
        if row.never_delivered and (run := by_message.get((row.queue_id, operation_id, sent_at))):
            pending[run] = row.id
    return pending


def remove_ended() -> Operation[bool]:
    """Forget the keys whose message can no longer be superseded. Says whether there may be more."""
    runs = [_Run(*row) for row in (yield _TO_CHECK())] if (yield _ANY_TO_CHECK()) else []
    pending = yield from _pending(runs)
    if ended := [run.key for run in runs if run not in pending]:
        yield _REMOVE(keys=ended)
    if pending:
        later = (yield from clock()) + 10 * _CHECK_EVERY
        yield _SAVE(rows=[run._replace(check_at=later) for run in pending])
    return len(runs) == state_rows.CHUNK_ROWS
