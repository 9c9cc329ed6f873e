"""The handlers that are running on one event loop."""

import asyncio
import math
import time
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field

from msgspec import UNSET, Raw, UnsetType

from leasebus.model.delivery import Delivery, SettleItem
from leasebus.model.limits import Limits

from ..bus.handlers import Handlers
from ..handling.context import Handling
from ..handling.outcomes import Interrupted
from ..handling.threads import executor_calls_ended
from . import outcomes

STOP_SECONDS = 2  # how long a handler that is told to stop has to clean up
_PROGRESS_SECONDS = 0.25


@dataclass(slots=True)
class _Running:
    delivery: Delivery
    handling: Handling
    task: asyncio.Task[None] = field(init=False)
    interrupted_at: float = math.inf
    outcome: SettleItem | None = None
    progress: Raw | UnsetType = UNSET  # the latest that has been passed on


class Tasks:
    def __init__(
        self,
        handlers: Handlers,
        timeout_seconds: float | None,
        ended: Callable[[SettleItem], None],
        progressed: Callable[[str, Raw], None],
    ) -> None:
        """`ended` is called once for each delivery started, when its handler is no longer running.

        Before that, `progressed` is called now and then with its receipt and its latest progress.
        """
        self._handlers = handlers
        self._timeout_seconds = timeout_seconds
        self._ended = ended
        self._progressed = progressed
        self._watching = False
        self._context = copy_context()  # each handler gets a copy, so none sees what another has set
        self._running: dict[str, _Running] = {}  # by receipt

    def start(self, delivery: Delivery, limits: Limits | None) -> None:
        running = self._running[delivery.receipt] = _Running(delivery, self._handlers.begin(delivery, limits))
        running.task = asyncio.create_task(self._run(running), context=self._context.copy())
        # A callback, because a task that is cancelled before its first step runs none of its code.
        running.task.add_done_callback(lambda _: self._end(running))
        if not self._watching:
            self._watch_progress()

    def cancel(self, receipt: str) -> None:
        """Its message has been cancelled. A sync handler is left to find that out, and to choose where it stops."""
        if running := self._running.get(receipt):
            running.handling.metadata.cancel_requested = True
            if not running.handling.on_thread:
                self.interrupt(receipt, lease_lost=False)

    def interrupt(self, receipt: str, *, lease_lost: bool) -> None:
        if running := self._running.get(receipt):
            running.handling.metadata.lease_lost |= lease_lost
            if running.interrupted_at == math.inf:
                running.interrupted_at = time.monotonic()
                running.task.cancel()

    def stuck(self) -> list[str]:
        """The receipts of the handlers that timed out or were told to stop, and run on."""
        since = time.monotonic() - STOP_SECONDS
        running = self._running.items()
        return [receipt for receipt, each in running if min(each.handling.stop_by, each.interrupted_at) < since]

    async def _run(self, running: _Running) -> None:
        delivery, current = running.delivery, running.handling
        try:
            await self._handlers.run(delivery, current, self._timeout_seconds)
        except BaseException as error:
            current.exit_if_forked(error)
            # A handler that we cut short is not at fault, whatever it raises. One that leaks a cancellation is.
            stopped = current.metadata.cancel_requested and isinstance(error, Interrupted)
            if running.interrupted_at == math.inf and not stopped:
                running.outcome = outcomes.raised(delivery, error)
            if _was_cut_short(error):
                await executor_calls_ended(current)
            if isinstance(error, KeyboardInterrupt):  # it may be meant for the program around a `Worker`
                raise
        else:
            current.exit_if_forked(None)
            running.outcome = outcomes.completed(delivery, current)

    def _watch_progress(self) -> None:
        """Polled, because handlers report from any thread, and as often as they like."""
        for running in self._running.values():
            self._pass_on_progress(running)
        self._watching = bool(self._running)
        if self._watching:
            asyncio.get_running_loop().call_later(_PROGRESS_SECONDS, self._watch_progress)

    def _pass_on_progress(self, running: _Running) -> None:
        if (progress := running.handling.metadata.progress) is not running.progress and progress is not UNSET:
            running.progress = progress
            self._progressed(running.delivery.receipt, progress)

    def _end(self, running: _Running) -> None:
        self._pass_on_progress(running)
        del self._running[running.delivery.receipt]
        self._ended(running.outcome or outcomes.released(running.delivery))


def _was_cut_short(error: BaseException | None) -> bool:
    """Whether it is a timeout or a cancellation, or was raised in answer to one, as `retry_on` raises `Retry`."""
    while error is not None and not isinstance(error, TimeoutError | asyncio.CancelledError):
        error = error.__context__
    return error is not None
