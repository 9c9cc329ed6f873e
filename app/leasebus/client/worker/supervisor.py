"""`leasebus work`: a process that claims, keeps leases and settles, and never imports the application."""

import asyncio
import gc
import logging
import pickle
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

import uvloop

from leasebus.model.errors import StartupError

from .channel import Assignment
from .consumer import Consumer
from .jobs import Jobs
from .pool import Pool
from .process import Process

log = logging.getLogger("leasebus.worker")


def supervise(
    assignment: Assignment, queues: Sequence[str] = (), *, reload: bool = False, health: tuple[str, int] | None = None
) -> None:
    """Work until SIGTERM or SIGINT, by default on the bus's own queues. `health` is a host and a port."""
    gc.freeze()
    with suppress(asyncio.CancelledError):  # by a signal, before it had begun to work
        uvloop.run(_supervise(assignment, queues, _source_changes() if reload else None, health))


async def _supervise(
    assignment: Assignment, queues: Sequence[str], changes: AsyncIterator[Any] | None, health: tuple[str, int] | None
) -> None:
    loop = asyncio.get_running_loop()

    def on_signal(callback: Callable[[], object]) -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, callback)

    # One comes first, so that a fault in the application is reported once.
    processes = [Process(assignment) for _ in range(assignment.options.processes)]
    on_signal((loading := asyncio.create_task(processes[0].load())).cancel)
    loaded = await loading
    on_signal((others := asyncio.gather(*(each.load() for each in processes[1:]))).cancel)
    await others

    async with AsyncExitStack() as stack:
        jobs = Jobs(pickle.loads(loaded.client))  # never closed, as that would wait out an outage after the grace
        pool = Pool(jobs, assignment, processes)
        stack.push_async_callback(pool.close)
        consumer = Consumer(jobs, pool, queues or loaded.queues, assignment.options)

        def stop() -> None:
            pool.stop()
            consumer.stop()

        on_signal(stop)
        if health:
            from .health import serving_health

            stack.enter_context(serving_health(health, consumer, jobs, pool))
        if changes:
            stack.callback(asyncio.create_task(_reload(changes, pool)).cancel)
        await consumer.run()


def _source_changes() -> AsyncIterator[Any]:
    try:
        from watchfiles import PythonFilter, awatch
    except ImportError:
        raise StartupError("--reload needs a package: pip install watchfiles") from None
    return awatch(".", watch_filter=PythonFilter(), ignore_permission_denied=True)


async def _reload(changes: AsyncIterator[Any], pool: Pool) -> None:
    async for changed in changes:
        log.info("Reloading, as %s changed", ", ".join(sorted({path for _, path in changed})))
        pool.reload()
