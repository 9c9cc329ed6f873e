"""A schedule's ticks: the row that says how far it has come moves in the transaction that stores the message."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, select

from leasebus.model.envelope import PreparedMessage
from leasebus.model.errors import LeasebusError

from ..statements import Insert, Operation, Query, Upsert, one_of, param
from ..tables import ticks
from ..transaction import Transaction
from . import stripes
from .sending import EnqueueBatch

_LATEST = Query(select(*ticks.c["schedule", "at"]).where(one_of(ticks.c.schedule, "schedules")))
_LOCK = Query(select(ticks).where(one_of(ticks.c.schedule, "schedules")).order_by(ticks.c.schedule).with_for_update())
_BEGIN = Insert(ticks)
_ADVANCE = Upsert(ticks)
_FORGET = Query(delete(ticks).where(ticks.c.schedule == param("schedule")))


class Tick(NamedTuple):
    schedule: bytes
    at: int
    message: PreparedMessage


def latest(schedules: Sequence[str]) -> Operation[dict[str, int]]:
    """The latest tick of each of these schedules that has had one."""
    rows = (yield _LATEST(schedules=[name.encode() for name in schedules])) if schedules else ()
    return {name.decode(): at for name, at in rows}


def send(tx: Transaction, due: Sequence[Tick]) -> Operation[list[LeasebusError | None]]:
    """Store each message, unless that tick or a later one has been sent. Returns why any was refused.

    When two instances race for a schedule's first tick, one gets DuplicateKey.
    """
    batch = EnqueueBatch(tx, [tick.message for tick in due])
    yield from stripes.lock(tx, batch.stripes)
    sent = {row[0]: row[1] for row in (yield _LOCK(schedules=[tick.schedule for tick in due]))}
    yield from batch.look_up()

    refusals: list[LeasebusError | None] = []
    advanced: dict[bytes, int] = {}
    for name, at, message in due:
        outcome = batch.try_add([message]) if at > advanced.get(name, sent.get(name, 0)) else None
        if isinstance(outcome, list):
            advanced[name] = at
        refusals.append(outcome if isinstance(outcome, LeasebusError) else None)
    for statement, exists in (_BEGIN, False), (_ADVANCE, True):
        if rows := [(name, at, None, None) for name, at in sorted(advanced.items()) if (name in sent) is exists]:
            yield statement(rows=rows)
    yield from batch.store()
    return refusals


def forget(schedule: str) -> Operation[None]:
    yield _FORGET(schedule=schedule.encode())
