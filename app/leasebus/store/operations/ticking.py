"""A schedule's ticks: the row that says how far it has come moves in the transaction that stores the message."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select

from leasebus.model.envelope import PreparedMessage

from ..changes import Changes
from ..database import Shortcuts
from ..statements import Insert, Operation, Query, Upsert, one_of, param
from ..tables import ticks
from . import groups
from .sending import Intake

_LATEST = Query(select(ticks).where(one_of(ticks.c.schedule, "schedules")))
_LOCK = Query(select(ticks.c.at).where(ticks.c.schedule == param("schedule")).with_for_update())
_BEGIN = Insert(ticks)
_ADVANCE = Upsert(ticks)
_FORGET = Query(delete(ticks).where(ticks.c.schedule == param("schedule")))


def latest(schedules: Sequence[str]) -> Operation[dict[str, int]]:
    """The latest tick of each of these schedules that has had one."""
    rows = (yield _LATEST(schedules=[name.encode() for name in schedules])) if schedules else ()
    return {name.decode(): at for name, at in rows}


def tick(
    schedule: str, at: int, draft: PreparedMessage, queue_ids: Mapping[str, int], shortcuts: Shortcuts
) -> Operation[Changes]:
    """Store the draft, unless this tick or a later one has been sent. A race for the first is a DuplicateKey."""
    changes = Changes()
    intake = Intake(queue_ids, [draft], changes)
    yield from groups.lock(intake.stripes)
    rows = yield _LOCK(schedule=schedule.encode())
    if not rows or rows[0][0] < at:
        yield (_ADVANCE if rows else _BEGIN)(rows=[(schedule.encode(), at)])
        yield from intake.prepare(look_first=True)
        intake.admit([draft])
        yield from intake.store(shortcuts)
    return changes


def forget(schedule: str) -> Operation[None]:
    yield _FORGET(schedule=schedule.encode())
