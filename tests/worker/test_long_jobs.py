"""A handler reports progress, and is stopped by a cancel."""

import asyncio
import threading
import time

import pytest

from leasebus.client import Bus, State, TooLarge, envelope, from_json
from tests.client.shelter import Adopt
from tests.support.waiting import PATIENCE, soon, until


async def shows(client, id, progress):
    async def is_shown():
        return from_json((await client.get_message("messages", id)).progress) == progress

    await until(is_shown)


async def test_progress_shows_while_the_handler_runs_and_its_last_goes_with_the_outcome(bus, client, work):
    go_on = asyncio.Event()

    @bus.handler
    async def adopt(command: Adopt, metadata):
        for done in range(1, 10_001):
            metadata.report_progress({"done": done})
        await go_on.wait()
        metadata.report_progress("all")
        with pytest.raises(TooLarge, match="progress"):
            metadata.report_progress("x" * 4096)

    await client.send("messages", envelope("pet.adopt", operation_id="a"))
    work(bus)
    await shows(client, "a", {"done": 10_000})
    go_on.set()

    message = await client.get_message("messages", "a", wait_seconds=PATIENCE)
    assert (message.state, from_json(message.progress)) == (State.COMPLETED, "all")


async def test_an_async_handler_is_cancelled_and_what_it_sent_is_dropped(bus, client, work):
    seen = []

    @bus.handler
    async def adopt(command: Adopt, metadata):
        await bus.commands.dispatch(Adopt())
        seen.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append((metadata.cancel_requested, metadata.lease_lost))

    await client.send("messages", envelope("pet.adopt", operation_id="a"))
    work(bus, lease_seconds=1)
    await until(lambda: seen)
    assert (await client.cancel("messages", operation_ids=["a"], leased=True)).cancel_requested == 1

    assert (await client.get_message("messages", "a", wait_seconds=PATIENCE)).state is State.CANCELLED
    await until(lambda: len(seen) == 2)
    assert (seen[1][0], len((await client.list_messages("messages")).messages)) == (True, 1)


@pytest.mark.parametrize(("stops", "state"), [(True, State.CANCELLED), (False, State.COMPLETED)])
async def test_a_sync_handler_chooses_where_it_stops_or_finishes_after_all(bus, client, work, stops, state):
    started, steps = threading.Event(), []

    @bus.handler
    def adopt(command: Adopt, metadata):
        started.set()
        while not metadata.cancel_requested:
            metadata.report_progress(time.monotonic())
            time.sleep(0.005)
        time.sleep(0.05)
        steps.append("cleaned up")
        if stops:
            metadata.raise_if_cancelled()

    await client.send("messages", envelope("pet.adopt", operation_id="a"))
    work(bus, lease_seconds=3600)
    await until(started.is_set)
    await client.cancel("messages", state=State.LEASED, leased=True)

    message = await client.get_message("messages", "a", wait_seconds=PATIENCE)
    assert (message.state, message.errors, steps) == (state, [], ["cleaned up"])


async def test_both_work_under_the_supervisor(site):
    await site.send("export")
    await site.send("export_async")
    worker = await site.work()
    for id in "export", "export_async":
        await shows(site.client, id, "begun")
    [status] = (await site.client.list_workers()).workers
    assert (status.name.rpartition(":")[2], status.leased) == (str(worker.pid), 2)

    await site.client.cancel("messages", state=State.LEASED, leased=True)

    for id in "export", "export_async":
        message = await site.finished(id)
        assert (message.state, message.errors, from_json(message.progress)) == (State.CANCELLED, [], "stopped")
    assert "Traceback" not in site.log


async def test_in_process_a_handler_may_report_though_nobody_listens():
    bus = Bus("in-process")
    reported = []

    @bus.handler
    def adopt(command: Adopt, metadata):
        metadata.report_progress(1)
        metadata.raise_if_cancelled()
        reported.append(from_json(metadata.progress))

    await soon(bus.commands.dispatch(Adopt()))
    assert reported == [1]
