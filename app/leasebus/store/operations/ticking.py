"""A schedule's runs: the row that says how far it has come moves in the transaction that stores the message."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import BigInteger, LargeBinary, delete, select

from leasebus.model.envelope import Accepted, PreparedMessage
from leasebus.model.errors import LeasebusError
from leasebus.model.states import State

from ..rows import StateRow
from ..statements import NOW, WITH_CONTENT, Each, Insert, Operation, Query, Row, Upsert, one_of, param
from ..tables import messages, states, ticks
from ..transaction import Transaction
from . import stripes
from .sending import ID_OF_OPERATION, EnqueueBatch

_RUNNING = {State.DELAYED, State.READY, State.LEASED}

_some = select(ticks).where(one_of(ticks.c.schedule, "schedules"))
_READ = Query(_some)
_LOCK = Query(_some.order_by(ticks.c.schedule).with_for_update())
_BEGIN = Insert(ticks)
_ADVANCE = Upsert(ticks)
_FORGET = Query(delete(ticks).where(ticks.c.schedule == param("schedule")))
_COPIES = Each(
    select(NOW, messages.c.operation_id, states).select_from(WITH_CONTENT).where(states.c.id == ID_OF_OPERATION),
    queue_id=BigInteger(),
    operation_id=LargeBinary(),
)


class Tick(NamedTuple):
    schedule: bytes
    at: int | None  # None for a run that someone asked for
    message: PreparedMessage
    skips_overlap: bool


class Run(msgspec.Struct, frozen=True):
    operation_id: bytes
    queue_ids: tuple[int, ...]
    sent_at: int


class Position(NamedTuple):
    """How far a schedule has come."""

    sent: int = 0  # its latest tick whose message was sent
    skipped: int = 0
    last_run: Run | None = None

    @property
    def reached(self) -> int:
        return max(self.sent, self.skipped)


def positions(schedules: Sequence[str]) -> Operation[dict[str, Position]]:
    rows = (yield _READ(schedules=[name.encode() for name in schedules])) if schedules else ()
    return dict.fromkeys(schedules, Position()) | {name.decode(): _position(rest) for name, *rest in rows}


def copies(runs: Iterable[Run]) -> Operation[dict[Run, dict[int, State]]]:
    """For each run, the state of its message in each queue that still holds it."""
    found: dict[Run, dict[int, State]] = {run: {} for run in runs}
    by_key = {(queue_id, run.operation_id): run for run in found for queue_id in run.queue_ids}
    for now, operation_id, *columns in (yield _COPIES(rows=list(by_key))) if by_key else ():
        row = StateRow(*columns)
        found[by_key[row.queue_id, operation_id]][row.queue_id] = row.state(now)
    return found


def send(tx: Transaction, due: Sequence[Tick]) -> Operation[list[Accepted | LeasebusError | None]]:
    """Store each message, unless its schedule has reached that tick, or skips it. Then its outcome is None.

    When two instances race for a schedule's first tick, one gets DuplicateKey.
    """
    batch = EnqueueBatch(tx, [tick.message for tick in due])
    yield from stripes.lock(tx, batch.stripes)
    stored = {name: _position(rest) for name, *rest in (yield _LOCK(schedules=[tick.schedule for tick in due]))}
    last_runs = (stored[tick.schedule].last_run for tick in due if tick.skips_overlap and tick.schedule in stored)
    found = yield from copies(filter(None, last_runs))
    ended = {run for run, each in found.items() if _RUNNING.isdisjoint(each.values())}
    yield from batch.look_up()
    now = yield from tx.now()

    outcomes: list[Accepted | LeasebusError | None] = []
    moved: dict[bytes, Position] = {}
    for name, at, message, skips_overlap in due:
        position = moved.get(name) or stored.get(name) or Position()
        last = position.last_run
        if at and at <= position.reached:
            outcomes.append(None)
        elif skips_overlap and last and last not in ended and last.operation_id != message.operation_id:
            moved[name] = position._replace(skipped=at or position.skipped)
            outcomes.append(None)
        elif isinstance(added := batch.try_add([message]), LeasebusError):
            outcomes.append(added)
        else:
            if at or not added[0].duplicate:
                run = Run(message.operation_id, tuple(tx.queue_ids[queue] for queue in message.queues), now)
                moved[name] = Position(at or position.sent, position.skipped, run)
            outcomes += added
    rows = [(name, sent, skipped, msgspec.msgpack.encode(run)) for name, (sent, skipped, run) in sorted(moved.items())]
    for statement, exists in (_BEGIN, False), (_ADVANCE, True):
        if some := [row for row in rows if (row[0] in stored) is exists]:
            yield statement(rows=some)
    yield from batch.store()
    return outcomes


def forget(schedule: str) -> Operation[None]:
    yield _FORGET(schedule=schedule.encode())


def _position(row: Row) -> Position:
    sent, skipped, last_run = row
    return Position(sent, skipped or 0, last_run and msgspec.msgpack.decode(last_run, type=Run))
