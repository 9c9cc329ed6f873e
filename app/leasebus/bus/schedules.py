"""Keeping the schedules, and sending their messages. Every instance tries each tick, and one succeeds."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from leasebus.model.envelope import Envelope, PreparedMessage
from leasebus.model.errors import InvalidRequest, NotFound, OperationConflict, TooLarge, invalid
from leasebus.model.fields import check_queue_name
from leasebus.model.schedule import Schedule, ScheduleRequest
from leasebus.model.times import FOREVER, to_datetime
from leasebus.queues import Queues
from leasebus.queues.background import survive

from .cron import Cron, check_cron
from .message_types import MessageTypes

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class _Record(Struct, frozen=True):
    schedule: Schedule
    since: int  # when it got its present times: no earlier tick is owed

    @property
    def cron(self) -> Cron:
        return Cron(self.schedule.cron, self.schedule.timezone)


class Schedules:
    def __init__(
        self,
        queues: Queues,
        types: MessageTypes,
        drafts: Callable[[Iterable[tuple[Envelope, str | None, str]]], Awaitable[list[PreparedMessage]]],
    ) -> None:
        self._queues = queues
        self._drafts = drafts
        self._records = queues.definitions.collection("schedule", _Record)
        self._next_ticks: dict[str, int] = {}  # a schedule without one is looked at in the next pass
        self._records.listeners.append(self._reconsider)
        types.listeners.append(self._reconsider_all)

    def start(self) -> None:
        self._queues.background.every(_POLL_SECONDS, self.run_once)

    async def put(self, name: str, request: ScheduleRequest) -> Schedule:
        check_queue_name(name, field="schedule")
        if request.queue is not None:
            check_queue_name(request.queue)
        if request.message.available_at is not None:
            raise invalid("message", "available_at", "is one moment, and a schedule has many. Use `delay_seconds`.")
        timezone = "UTC" if request.timezone is None else request.timezone
        schedule = Schedule(name, request.cron, timezone, request.message, request.queue)
        now = await self._queues.now()
        check_cron(schedule.cron, timezone, now)
        await self._draft(schedule, now)

        def edit(old: _Record | None, _: int) -> _Record:
            # A deployment that declares its schedules again must not lose the tick that it missed.
            if old and (old.schedule.cron, old.schedule.timezone) == (schedule.cron, timezone):
                return _Record(schedule, old.since)
            return _Record(schedule, now)

        await self._records.change(name, edit)
        return await self.get(name)

    async def get(self, name: str) -> Schedule:
        if await self._records.find(name):
            return (await self._views([name]))[0]
        raise _missing(name)

    async def all(self) -> list[Schedule]:
        await self._queues.definitions.refresh()
        return await self._views(sorted(self._records.items))

    async def delete(self, name: str) -> None:
        if not await self._records.remove(check_queue_name(name, field="schedule")):
            raise _missing(name)
        await self._queues.ticks.forget(name)

    async def run_once(self) -> None:
        """Send the message of each schedule's latest tick, unless that has been done."""
        if not self._records.items:
            return
        now = await self._queues.now()
        if due := [name for name in self._records.items if self._next_ticks.get(name, 0) <= now]:
            await self._queues.definitions.refresh()  # one may just have been changed or deleted elsewhere
            sent = await self._queues.ticks.latest(due)
            for name in due:
                await survive(self._catch_up(name, sent.get(name, 0), now))

    async def _catch_up(self, name: str, sent: int, now: int) -> None:
        record, next_ticks = self._records.items.get(name), self._next_ticks
        if record is None:
            return
        if tick := record.cron.latest_tick(max(record.since, sent), now):
            try:
                await self._send(record.schedule, tick)
            except (InvalidRequest, TooLarge, OperationConflict) as refusal:
                log.error("The message of the schedule %r was refused, and is still owed: %r", name, refusal.detail)
        next_ticks[name] = record.cron.next_tick(now)

    async def _send(self, schedule: Schedule, tick: int) -> None:
        await self._queues.ticks.send(schedule.name, tick, await self._draft(schedule, tick))

    async def _draft(self, schedule: Schedule, tick: int) -> PreparedMessage:
        operation_id = f"schedule:{schedule.name}:{to_datetime(tick):%Y-%m-%dT%H:%M:%SZ}"
        envelope = Envelope(operation_id=operation_id, **asdict(schedule.message))
        (draft,) = await self._drafts([(envelope, schedule.queue, "message")])
        self._queues.sends.weigh([draft])  # refuses a fan-out that is over the limits
        return draft

    async def _views(self, names: Sequence[str]) -> list[Schedule]:
        records = [self._records.items[name] for name in names]
        sent = await self._queues.ticks.latest(names)
        return [_view(record, sent.get(record.schedule.name, 0)) for record in records]

    def _reconsider(self, changed: str, record: _Record | None) -> None:
        """A new mapping, so that what a pass in progress worked out from the old record goes nowhere."""
        self._next_ticks = {name: tick for name, tick in self._next_ticks.items() if name != changed}

    def _reconsider_all(self, key: str, type: object) -> None:
        """A message that its type refused may now pass."""
        self._next_ticks = {}


def _view(record: _Record, sent: int) -> Schedule:
    coming = record.cron.next_tick(max(record.since, sent))
    return replace(
        record.schedule,
        last_tick_at=to_datetime(sent) if sent else None,
        next_tick_at=None if coming == FOREVER else to_datetime(coming),
    )


def _missing(name: str) -> NotFound:
    return NotFound(f"There is no schedule {name[:100]!r}. `GET /schedules` lists them.")
