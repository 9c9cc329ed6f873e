"""Stepping in at a chosen point of the service's transactions, to bring about an order of events."""

from contextlib import contextmanager


@contextmanager
def around_batch(service, kind, step):
    """The next batch of this kind ("send", "claim" or "settle") runs as `await step(write)`."""
    writer = service.queues.writer
    write_batch = writer.write_batch

    async def once(this_kind, *arguments):
        if this_kind != kind:
            return await write_batch(this_kind, *arguments)
        writer.write_batch = write_batch
        return await step(lambda: write_batch(this_kind, *arguments))

    writer.write_batch = once
    try:
        yield
    finally:
        writer.write_batch = write_batch
