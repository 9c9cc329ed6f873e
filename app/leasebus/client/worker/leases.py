"""Keeping leases alive from another thread, so that a handler which blocks its event loop loses none."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from leasebus.model.errors import LeasebusError, LeaseLost, NotFound

from ..blocking import start
from ..clients import AsyncClient
from .jobs import Job, Jobs


async def renew(client: AsyncClient, receipt: str) -> bool:
    """Extend a lease. False only if it is known to be lost."""
    try:
        await client.extend(receipt)
    except LeasebusError as error:
        return not isinstance(error, LeaseLost | NotFound)
    return True


@contextmanager
def extending(jobs: Jobs, lease_seconds: float, lost: Callable[[Job], None]) -> Iterator[None]:
    """Extend what is held three times a lease, so that one round may fail. `lost` is called on the caller's loop."""
    loop = asyncio.get_running_loop()

    async def keep(job: Job) -> None:
        if not job.lease_lost and not await renew(jobs.client, job.delivery.receipt):
            loop.call_soon_threadsafe(lost, job)

    async def keep_all() -> None:
        while True:
            await asyncio.sleep(lease_seconds / 3)
            await asyncio.gather(*map(keep, jobs.held.copy().values()))

    keeping = start(keep_all())
    try:
        yield
    finally:
        keeping.cancel()
