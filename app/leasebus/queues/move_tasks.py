"""Tasks that empty a dead-letter queue. They are stored, so any instance carries one on after a restart."""

import time
from collections.abc import Callable
from enum import StrEnum
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from leasebus.model.envelope import PreparedMessage
from leasebus.model.errors import InvalidRequest, NotFound
from leasebus.model.message import Message
from leasebus.model.states import State
from leasebus.model.times import SECOND
from leasebus.store.database import Database
from leasebus.store.operations import moving
from leasebus.store.operations.reading import Entry, Selection
from leasebus.store.statements import clock

from .background import Background
from .catalog import Catalog
from .dead_letters import DeadLetters, origin_of
from .definitions import Definitions

KEPT_TASKS = 10
_POLL_SECONDS = 0.2
_TURN_SECONDS = 1


class MoveStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    FAILED = "failed"


class MoveTask(Struct, frozen=True):
    id: str
    started_at: int  # what arrives later stays, so a message that fails again cannot go round for ever
    to_move: int
    destination: str | None
    origins: list[str]  # without a destination, each message goes back to its own, which must be one of these
    per_second: int | None
    status: MoveStatus = MoveStatus.RUNNING
    moved: int = 0
    failure: str | None = None
    next_turn_at: int = 0  # instances take turns of a second, which is what holds the rate across them


class MoveTasks:
    def __init__(
        self, database: Database, definitions: Definitions, catalog: Catalog, dead_letters: DeadLetters
    ) -> None:
        self._database = database
        self._definitions = definitions
        self._catalog = catalog
        self._dead_letters = dead_letters
        self._tasks = definitions.collection("move_tasks", list[MoveTask])  # by queue, the newest first

    def start(self, background: Background) -> None:
        background.every(_POLL_SECONDS, self._take_turns)

    async def begin(self, queue: str, task: MoveTask) -> None:
        """A repeat with the same id changes nothing."""

        def add(tasks: list[MoveTask] | None, _: int) -> list[MoveTask] | None:
            if any(each.id == task.id for each in tasks or ()):
                return tasks
            if tasks and tasks[0].status is MoveStatus.RUNNING:
                raise InvalidRequest(f"A task is already moving the messages of {queue!r}. Wait for it, or cancel it.")
            return [task, *(tasks or ())][:KEPT_TASKS]

        await self._tasks.change(queue, add)

    async def cancel(self, queue: str, id: str) -> MoveTask:
        if task := await self._edit(queue, id, lambda task: _ended(task, MoveStatus.CANCELLED), everywhere=True):
            return task
        raise NotFound("No task with that handle is running.")

    async def of(self, queue: str) -> list[MoveTask]:
        await self._definitions.refresh()
        return self._tasks.items.get(queue, [])

    async def forget(self, queue: str) -> None:
        if queue in self._tasks.items:
            await self._tasks.remove(queue)

    async def _take_turns(self) -> None:
        for queue, (task, *_) in list(self._tasks.items.items()):
            if task.status is MoveStatus.RUNNING:
                await self._take_turn(queue, task)

    async def _take_turn(self, queue: str, task: MoveTask) -> None:
        now = await self._database.read(clock)

        def take(task: MoveTask) -> MoveTask:
            return replace(task, next_turn_at=now + _TURN_SECONDS * SECOND) if task.next_turn_at <= now else task

        before = await self._edit(queue, task.id, take) if task.next_turn_at <= now else None
        if before is None or before.next_turn_at > now:
            return
        moved, status, failure = await self._move_some(queue, task)
        await self._edit(queue, task.id, lambda old: _ended(replace(old, moved=old.moved + moved), status, failure))

    async def _move_some(self, queue: str, task: MoveTask) -> tuple[int, MoveStatus, str | None]:
        moved, deadline = 0, time.monotonic() + _TURN_SECONDS
        while time.monotonic() < deadline and moved != task.per_second and self._is_running(queue, task):
            entries = await self._next_entries(queue, task)
            if not entries:
                return moved, MoveStatus.COMPLETED, None
            allowed = entries[: task.per_second and task.per_second - moved]
            try:
                moved += await self._dead_letters.move(queue, allowed, lambda message: self._copy(message, task))
            except NotFound as error:
                return moved, MoveStatus.FAILED, error.detail
        return moved, MoveStatus.RUNNING, None

    async def _next_entries(self, queue: str, task: MoveTask) -> list[Entry]:
        ready, after = Selection(self._catalog.ids[queue], state=State.READY, sent_until=task.started_at), None
        while True:
            entries, after = await self._database.read(moving.movable, ready, after)
            if entries or after is None:
                return entries

    def _copy(self, message: Message, task: MoveTask) -> PreparedMessage:
        origin = origin_of(message.metadata)
        target = task.destination or (origin.queue if origin and origin.queue in task.origins else None)
        if target is None:
            raise NotFound(
                f"The message {message.operation_id!r} is from none of the source queues. Give a destination."
            )
        if not self._catalog.is_open(target):
            raise NotFound(f"The queue {target!r} has been deleted.")
        return self._dead_letters.copy(message, target, str(uuid4()), None)

    def _is_running(self, queue: str, task: MoveTask) -> bool:
        return any(
            each.id == task.id and each.status is MoveStatus.RUNNING for each in self._tasks.items.get(queue, ())
        )

    async def _edit(
        self, queue: str, id: str, edit: Callable[[MoveTask], MoveTask], *, everywhere: bool = False
    ) -> MoveTask | None:
        """Returns the task as it was, if it was running."""
        before = await self._tasks.change(
            queue, lambda tasks, _: tasks and [edit(t) if t.id == id else t for t in tasks], everywhere=everywhere
        )
        return next((task for task in before or () if task.id == id and task.status is MoveStatus.RUNNING), None)


def _ended(task: MoveTask, status: MoveStatus, failure: str | None = None) -> MoveTask:
    """A task ends once: a cancel is not undone by the turn that was under way."""
    return replace(task, status=status, failure=failure) if task.status is MoveStatus.RUNNING else task
