"""What every relay does: connect, work until something breaks, rest, and connect again."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from leasebus.model.errors import Unavailable
from leasebus.queues import Queues

from .config import Inbound, Outbound
from .links import Link, Outage
from .monitor import Monitor

log = logging.getLogger("leasebus.transports")

T = TypeVar("T")
L = TypeVar("L", bound=Link)
C = TypeVar("C", bound=Outbound | Inbound)

_FIRST_REST_SECONDS = 0.1
_LONGEST_REST_SECONDS = 5
_CLOSE_SECONDS = 1


class Interrupted(Exception):
    """The wait was given up, because the relay is stopping."""


async def unless(signal: asyncio.Future[None], work: Coroutine[Any, Any, T], grace: float = 0) -> T:
    """Do the work, but cancel it `grace` seconds after the signal."""
    task: asyncio.Future[Any] = asyncio.create_task(work)
    try:
        await asyncio.wait([task, signal], return_when=asyncio.FIRST_COMPLETED)
        if grace and not task.done():
            await asyncio.wait([task], timeout=grace)
        if not task.done():
            raise Interrupted
        if task.cancelled():  # not by us: it is how aiormq ends the calls on a closed connection
            raise Outage("The connection was closed.")
        return cast(T, task.result())
    finally:
        task.cancel()


def _rests() -> Iterator[float]:
    seconds = _FIRST_REST_SECONDS
    while True:
        yield seconds
        seconds = min(2 * seconds, _LONGEST_REST_SECONDS)


class Relay(ABC, Generic[C, L]):
    def __init__(self, name: str, config: C, link: L, queues: Queues) -> None:
        self.monitor = Monitor(name, config)
        self._config = config
        self._link = link
        self._queues = queues
        self._stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Signals rather than cancels: a transaction that has begun must be seen to its end."""
        self._stopping.set_result(None)
        if self._task:
            await self._task
        with suppress(Exception):  # a broker that does not answer must not hold up the exit
            await asyncio.wait_for(self._link.close(), _CLOSE_SECONDS)

    @abstractmethod
    async def _work(self, secret: bytes) -> None:
        """Move messages until the relay stops or the link breaks. `secret` makes the marks of origin."""

    async def _run(self) -> None:
        rests, unreachable = _rests(), False
        while not self._stopping.done():
            relayed = self.monitor.relayed
            try:
                await unless(self._stopping, self._connect())
                if self._link.probes or not unreachable:
                    self.monitor.up()
                await self._work(self._queues.secret)
            except Interrupted:
                return
            except Exception as error:  # each library has its own ways to say that it has lost its peer
                self.monitor.down(error)
                unreachable = isinstance(error, Outage)
            if self.monitor.relayed > relayed:
                rests = _rests()
            await self._rest(next(rests))

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(self._config.timeout_seconds):
                await self._link.connect()
        except TimeoutError:
            raise Outage(f"No connection within {self._config.timeout_seconds:g} seconds.") from None

    async def _persist(self, write: Callable[[], Awaitable[T]]) -> T:
        """Repeat a write that is safe to repeat until the database takes it."""
        rests = _rests()
        while True:
            try:
                return await write()
            except Unavailable as error:
                self.monitor.down(error)
            except Exception as error:
                log.exception("Transport %s could not write to the database", self.monitor.name)
                self.monitor.down(error)
            if self._stopping.done():
                raise Interrupted
            await self._rest(next(rests))

    async def _rest(self, seconds: float) -> None:
        await asyncio.wait([self._stopping], timeout=seconds)
