"""A schedule's ticks: the row that says how far it has come moves in the transaction that stores the message."""

from collections.abc import Sequence

from sqlalchemy import delete, select

from leasebus.model.envelope import PreparedMessage

from ..statements import Insert, Operation, Query, Upsert, one_of, param
from ..tables import ticks
from ..transaction import Transaction
from . import stripes
from .sending import EnqueueBatch

_LATEST = Query(select(ticks).where(one_of(ticks.c.schedule, "schedules")))
_LOCK = Query(select(ticks.c.at).where(ticks.c.schedule == param("schedule")).with_for_update())
_BEGIN = Insert(ticks)
_ADVANCE = Upsert(ticks)
_FORGET = Query(delete(ticks).where(ticks.c.schedule == param("schedule")))


def latest(schedules: Sequence[str]) -> Operation[dict[str, int]]:
    """The latest tick of each of these schedules that has had one."""
    rows = (yield _LATEST(schedules=[name.encode() for name in schedules])) if schedules else ()
    return {name.decode(): at for name, at in rows}


def tick(tx: Transaction, schedule: str, at: int, message: PreparedMessage) -> Operation[None]:
    """Store the message, unless this tick or a later one has been sent. A race for the first is a DuplicateKey."""
    batch = EnqueueBatch(tx, [message])
    yield from stripes.lock(tx, batch.stripes)
    rows = yield _LOCK(schedule=schedule.encode())
    if not rows or rows[0][0] < at:
        yield (_ADVANCE if rows else _BEGIN)(rows=[(schedule.encode(), at)])
        yield from batch.look_up()
        batch.add([message])
        yield from batch.store()


def forget(schedule: str) -> Operation[None]:
    yield _FORGET(schedule=schedule.encode())
