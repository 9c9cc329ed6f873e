"""While the database is away, calls get a 503. Afterwards nothing is lost or doubled, and nobody has to help."""

import asyncio
from functools import partial

import pytest
from sqlalchemy import make_url

from leasebus.model.errors import Unavailable
from leasebus.queues import peers, service
from leasebus.store.connect import database_at
from leasebus.store.operations import stripes
from leasebus.store.statements import clock
from leasebus.store.tables import states
from leasebus.store.transaction import Transaction
from tests.production.helpers import (
    assert_unavailable,
    assert_wakes,
    instance,
    on_servers,
    parked,
    persist,
    refusal,
    until_ready,
)
from tests.support.api import Queue, answer, client, envelope, ids
from tests.support.process import run
from tests.support.sql import execute
from tests.support.waiting import soon, until

pytestmark = on_servers

BRIEF = {"database_timeout_seconds": 2}


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    """The sweep would hide a wake-up that was lost."""
    monkeypatch.setattr(service, "SWEEP_SECONDS", 3600)


async def assert_down(queue, delivery):
    calls = [
        queue.http.get("/ready"),
        queue.post("messages", **envelope("during")),
        queue.post("claim"),
        queue.act(delivery, "ack"),
        queue.read(delivery["operation_id"]),
        queue.http.put(queue.path, json={"max_attempts": 5}),
    ]
    for response in await soon(asyncio.gather(*calls)):
        assert_unavailable(response)
    answer(await queue.http.get("/health"))


@pytest.mark.parametrize("end", ["stop", "crash"])
async def test_two_instances_outlive_a_restart(server, url, end):
    async with instance(url) as first, instance(url) as second:
        held = await first.deliver()
        waiting = await parked(second, "quiet")

        await asyncio.to_thread(getattr(server, end))
        await assert_down(first, held)
        await asyncio.to_thread(server.start)
        await until_ready(first, second)

        await second.ack(held)
        sent = await Queue(first.http, "quiet").send()
        assert ids(await soon(waiting)) == [sent]
        await assert_wakes(first, second)
        await assert_wakes(second, first)


async def test_a_frozen_database_costs_bounded_time_and_memory(server, url, serve):
    process = serve("--database-url", url, env={"LEASEBUS_DATABASE_TIMEOUT_SECONDS": "2"})

    def megabytes():
        return int(run("ps", "-o", "rss=", "-p", str(process.process.pid)).stdout) // 1024

    async with client(process.url) as http:
        queue, flooded = Queue(http), Queue(http, "flooded")
        held = await queue.deliver()
        await flooded.configure()
        flood = [partial(flooded.post, "messages", **envelope(payload="x" * 1_000_000)) for _ in range(30)]

        used = []
        with server.frozen():
            for _ in range(5):
                _, *responses = await soon(asyncio.gather(assert_down(queue, held), *(send() for send in flood)))
                assert {response.status_code for response in responses} == {503}
                used.append(megabytes())
        # The allocator may hold on to one flood's peak, of some 50 MB, from any round.
        assert used[-1] - used[0] < 80, f"four more floods, of 120 MB in all, were kept: {used}"

        answer(await persist(lambda: queue.act(held, "ack")), 204)
        for send in flood:
            assert (await persist(send)).is_success
        assert await flooded.counts() == {"ready": len(flood)}
    assert "Traceback" not in process.output


async def test_traffic_through_repeated_cuts_is_handled_once(proxy):
    handled = []

    async def lifecycles(queue):
        for _ in range(10):
            message = envelope()
            assert (await persist(partial(queue.post, "messages", **message))).is_success
            claim = partial(queue.post, "claim", claim_id=message["operation_id"], wait_seconds=60)
            [delivery] = answer(await persist(claim))["deliveries"]
            answer(await persist(partial(queue.act, delivery, "ack")), 204)
            handled.append(delivery)

    async def cuts():
        for count in range(5, 60, 5):
            await until(lambda count=count: len(handled) >= count)
            proxy.cut()

    async with instance(proxy.url) as queue:
        await asyncio.gather(cuts(), *(lifecycles(queue) for _ in range(6)))

        assert len(set(ids(handled))) == 60
        assert {delivery["attempt"] for delivery in handled} == {1}
        assert answer(await persist(lambda: queue.http.get(queue.path)))["counts"]["completed"] == 60


@pytest.mark.parametrize("group", [None, "g"])  # a group takes the general path, with a COMMIT of its own
async def test_a_commit_whose_answer_is_lost_is_safe_to_repeat(proxy, database_url, group):
    async def lose_the_answer(request, *, once):
        proxy.cut_once(lambda: execute(database_url, states.select().where(once)))
        assert_unavailable(await request())
        return await persist(request)

    async with instance(proxy.url) as queue:
        await queue.configure()
        send = partial(queue.post, "messages", **envelope("a", group=group))
        assert answer(await lose_the_answer(send, once=states.c.id > 0))["duplicate"]

        claim = partial(queue.post, "claim", claim_id="c")
        [delivery] = answer(await lose_the_answer(claim, once=states.c.attempt > 0))["deliveries"]
        assert delivery["attempt"] == 1

        ack = partial(queue.act, delivery, "ack", send=[envelope("b", queue="next")] if group else [])
        answer(await lose_the_answer(ack, once=states.c.settled_by == "ack"), 204)
        assert await queue.counts() == {"completed": 1}
        assert len(await execute(database_url, states.select())) == (2 if group else 1)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_send_whose_answer_is_lost_still_wakes_a_waiter(proxy, database_url, elsewhere):
    async with instance(proxy.url) as sender, instance(database_url) as other:
        await sender.configure()
        waiting = await parked(other if elsewhere else sender)

        proxy.cut_once(lambda: execute(database_url, states.select()))
        assert_unavailable(await sender.post("messages", **envelope("a")))

        assert ids(await soon(waiting)) == ["a"]


async def test_a_send_by_an_instance_that_dies_before_telling_still_wakes_a_waiter(database_url, monkeypatch):
    async with instance(database_url) as waiter:
        await waiter.configure()
        async with instance(database_url) as dying:
            await assert_wakes(dying, waiter)
            waiting = await parked(waiter)
            monkeypatch.setattr(dying.service.queues.writer, "listeners", [])
            sent = await dying.send()

        assert ids(await soon(waiting)) == [sent]


async def test_connections_that_the_network_forgot_are_replaced(proxy, database_url):
    async with instance(proxy.url, **BRIEF) as cut_off, instance(database_url) as other:
        await other.configure()
        proxy.forget()

        await until_ready(cut_off)
        answer(await persist(lambda: cut_off.post("claim")))
        await assert_wakes(other, cut_off)


async def test_an_instance_that_vanishes_in_a_transaction_loses_its_locks(proxy, database_url):
    def vanish_holding_every_group():
        yield from stripes.lock(Transaction({}, {}), range(1024))
        proxy.forget()
        yield from clock()

    async with instance(database_url) as survivor:
        vanishing = database_at(proxy.url, timeout=2)
        await vanishing.open()
        with pytest.raises(Unavailable):
            await vanishing.write(vanish_holding_every_group)

        assert (await persist(lambda: survivor.post("messages", **envelope("a", group="g")))).is_success


@pytest.mark.databases("postgresql")
async def test_notify_alone_wakes_a_waiter_before_and_after_a_cut(proxy, database_url, monkeypatch):
    async with instance(database_url) as sender:
        await sender.configure()
        monkeypatch.setattr(peers, "_POLL_SECONDS", 3600)  # read at the start, so the sender still polls
        async with instance(proxy.url) as waiter:
            await assert_wakes(sender, waiter)
            proxy.cut()
            await until_ready(waiter)
            await assert_wakes(sender, waiter)


async def test_a_replica_is_refused_at_the_start_and_after_a_failover(database, server, url):
    standby = server.data / "standby.signal"

    def restart(*, replica):
        server.stop()
        if database == "postgresql":
            standby.touch() if replica else standby.unlink()
            server.start()
        else:
            server.start(read_only="ON" if replica else "OFF")

    async with instance(url) as queue:
        held = await queue.deliver()
        await asyncio.to_thread(restart, replica=True)

        reason = await refusal(url)
        assert "replica" in reason and make_url(url).database in reason
        await assert_down(queue, held)

        await asyncio.to_thread(restart, replica=False)
        await until_ready(queue)
        await queue.ack(held)
