"""Waiting for what a worker does."""

from tests.support.waiting import until


async def finished(queue, operation_id):
    return await queue.message(operation_id, wait_seconds=30)


async def reaches(queue, **counts):
    async def has_counts():
        return await queue.counts() == counts

    await until(has_counts)
