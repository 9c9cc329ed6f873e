"""Keeping the schedules, and sending their messages. Every instance tries each tick, and one succeeds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from leasebus.model.envelope import Envelope, PreparedMessage
from leasebus.model.errors import InvalidRequest, NotFound, OperationConflict, TooLarge, Unavailable, invalid
from leasebus.model.fields import check_queue_name
from leasebus.model.schedule import Schedule, ScheduleRequest
from leasebus.model.times import FOREVER, SECOND, to_datetime
from leasebus.queues import Queues

from .cron import Cron, check_cron
from .message_types import MessageTypes

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_DOWNTIME = 5 * SECOND  # a longer gap between two passes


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
        prepare: Callable[[Iterable[tuple[Envelope, str | None, str]]], Awaitable[list[PreparedMessage]]],
    ) -> None:
        self._queues = queues
        self._prepare = prepare
        self._records = queues.definitions.collection("schedule", _Record)
        self._next_ticks: dict[str, int] = {}  # a schedule without one is looked at in the next pass
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._passing = asyncio.Lock()
        self._passed_at = 0
        # Of the ticks until the end of downtime, or until a schedule's last failure, only the latest is owed.
        self._up_since = 0
        self._failed_at: dict[str, int] = {}
        self._records.listeners.append(self._on_change)
        types.listeners.append(self._on_type_change)

    def start(self) -> None:
        self._queues.background.every(_POLL_SECONDS, self._start_sending)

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
        self._queues.sends.weigh([await self._message(schedule, now)])  # refuses a fan-out that is over the limits

        def edit(old: _Record | None, _: int) -> _Record:
            # A deployment that declares its schedules again must not lose the tick that it missed.
            if old and (old.schedule.cron, old.schedule.timezone) == (schedule.cron, timezone):
                return _Record(schedule, old.since)
            return _Record(schedule, now)

        await self._records.change(name, edit)
        return await self.get(name)

    async def get(self, name: str) -> Schedule:
        if name in self._records.items:
            return (await self._views([name]))[0]
        raise _missing(name)

    async def all(self) -> list[Schedule]:
        return await self._views(sorted(self._records.items))

    async def delete(self, name: str) -> None:
        if not await self._records.remove(check_queue_name(name, field="schedule")):
            raise _missing(name)
        await self._queues.ticks.forget(name)

    async def run_once(self) -> None:
        """Send what is owed now, and wait for that."""
        for _ in range(2):  # the first pass leaves out any schedule that is still sending
            await self._start_sending()
            await asyncio.gather(*self._sending.values(), return_exceptions=True)

    async def _start_sending(self) -> None:
        """Give each schedule that is due a task of its own, so that none waits for another and they commit together."""
        if not self._records.items:
            return
        async with self._passing:
            now = await self._queues.now()
            if now - self._passed_at > _DOWNTIME:
                self._up_since = now
            self._passed_at = now
            records, sending = self._records.items, self._sending
            if due := [name for name in records if self._next_ticks.get(name, 0) <= now and name not in sending]:
                sent = await self._queues.ticks.latest(due)
                if not self._queues.peers.current:
                    await self._queues.peers.renew()
                for name in due:
                    if name in records:
                        work = self._catch_up(records[name], sent.get(name, 0), now)
                        sending[name] = self._queues.background.spawn(work)

    async def _catch_up(self, record: _Record, sent: int, now: int) -> None:
        name, cron, next_ticks = record.schedule.name, record.cron, self._next_ticks
        after, missed_until = max(record.since, sent), max(self._up_since, self._failed_at.get(name, 0))
        tick = cron.latest_tick(after, min(missed_until, now)) or cron.next_tick(after)
        try:
            while tick <= now:
                await self._queues.ticks.send(name, tick, await self._message(record.schedule, tick))
                tick = cron.next_tick(tick)
            next_ticks[name] = tick
        except (InvalidRequest, TooLarge, OperationConflict) as refusal:
            log.error("The message of the schedule %r was refused, and is still owed: %r", name, refusal.detail)
            next_ticks[name] = self._failed_at[name] = cron.next_tick(now)
        except Exception as error:
            if not isinstance(error, Unavailable):  # the store logs an outage
                log.exception("The schedule %r could not send its message", name)
            self._failed_at[name] = now
        finally:
            if self._sending.get(name) is asyncio.current_task():
                del self._sending[name]

    async def _message(self, schedule: Schedule, tick: int) -> PreparedMessage:
        operation_id = f"schedule:{schedule.name}:{to_datetime(tick):%Y-%m-%dT%H:%M:%SZ}"
        envelope = Envelope(operation_id=operation_id, **asdict(schedule.message))
        (message,) = await self._prepare([(envelope, schedule.queue, "message")])
        return message

    async def _views(self, names: Sequence[str]) -> list[Schedule]:
        records = [self._records.items[name] for name in names]
        sent = await self._queues.ticks.latest(names)
        return [_view(record, sent.get(record.schedule.name, 0)) for record in records]

    def _on_change(self, name: str, record: _Record | None) -> None:
        if task := self._sending.pop(name, None):
            task.cancel()  # which withdraws a tick of the old definition that is waiting for its commit
        self._next_ticks.pop(name, None)
        if record is None:
            self._failed_at.pop(name, None)

    def _on_type_change(self, key: str, type: object) -> None:
        """A message that was refused may now pass. The mapping is new, so that a refusal under way is tried again."""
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
