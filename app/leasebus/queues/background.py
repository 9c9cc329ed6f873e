"""Tasks that live as long as the service."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from leasebus.model.errors import Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def shield(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Work that goes on if whoever awaits it is cancelled, as a request may be at any moment."""
        return asyncio.shield(self.spawn(work))

    def every(self, seconds: float, work: Callable[[], Awaitable[object]], sooner: asyncio.Event | None = None) -> None:
        self.spawn(repeat(work, sooner or asyncio.Event(), lambda: seconds))

    async def stop(self) -> None:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def repeat(work: Callable[[], Awaitable[object]], sooner: asyncio.Event, rest: Callable[[], float]) -> None:
    """Rest, work, and repeat, whatever goes wrong. Setting `sooner` ends the rest."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(rest()):
                await sooner.wait()
        sooner.clear()
        await survive(work())


async def survive(work: Awaitable[object]) -> None:
    """Do work that nobody waits for, and that is done again later."""
    try:
        await work
    except Unavailable:
        pass  # the store has logged the outage
    except Exception:
        log.exception("Background work failed")
