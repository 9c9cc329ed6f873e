"""Whatever one instance has answered holds on every other, at once."""

import asyncio
import json
import os
import signal
from contextlib import contextmanager

import pytest
from sqlalchemy import select, update

from leasebus.queues.peers import LATE
from leasebus.store.operations import sending
from leasebus.store.tables import definitions
from tests.production.helpers import instance, on_servers, persist
from tests.support.api import Queue, answer, client, envelope, ids, problem
from tests.support.sql import execute
from tests.support.waiting import until

pytestmark = on_servers

ADMIN = "an-admin-key-for-tests"


@pytest.fixture
async def pair(database_url):
    async with instance(database_url) as here, instance(database_url) as there:
        yield here, there


@contextmanager
def frozen(server):
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.process.pid, signal.SIGCONT)


async def raise_watermarks(queue):
    """Have an instance find the queue empty, and probe it."""
    for _ in range(6):
        assert await queue.claim() == []
    await queue.service.queues.claims.finish()


async def test_routes_types_and_pauses_are_in_force_once_answered(pair):
    here, there = pair
    for turn in range(4):
        answer(await here.http.put("/routes/r", json={"match": {"kind": "command"}, "queue": f"q{turn}"}))
        assert answer(await there.http.post("/commands", json=envelope()), 202)["queues"] == [f"q{turn}"]

        answer(await here.http.put(f"/message-types/t{turn}/1", json={"kind": "event"}))
        problem(await there.post("messages", **envelope(name=f"t{turn}")), 422, "invalid_request")

        sent = await there.send()
        await here.pause()
        assert await there.claim() == []
        await here.resume()
        assert ids(await there.claim()) == [sent]
        here, there = there, here


async def test_a_frozen_instance_catches_up_before_it_answers(serve, database_url):
    server = serve("--database-url", database_url, env={"LEASEBUS_ADMIN_KEY": ADMIN})
    async with instance(database_url, admin_key=ADMIN) as here, client(here.service.url, ADMIN) as admin:
        grants = [{"actions": ["send"], "queues": ["*"]}]
        key = answer(await admin.post("/keys", json={"name": "k", "grants": grants}), 201)["key"]
        async with client(server.url, key) as holder:
            await Queue(holder).send()

            with frozen(server):
                answer(await admin.delete("/keys/k"), 204)
                send = asyncio.create_task(Queue(holder).post("messages", **envelope()))
                await admin.get("/ready")  # by now the send is waiting in the frozen instance's socket
            problem(await send, 401, "unauthorized")


async def test_one_claim_id_on_two_instances_at_once_gives_the_same_deliveries(pair):
    await pair[0].fill(200)

    for turn in range(20):
        first, repeat = await asyncio.gather(*(queue.claim(3, claim_id=f"c{turn}") for queue in pair))
        assert len(first) == 3
        assert first == repeat


async def test_a_group_that_moves_on_elsewhere_keeps_its_priority(pair, monkeypatch):
    here, there = pair
    head = await there.deliver("head", group="g")
    await there.send("successor", group="g", priority=9)
    for queue in pair:
        queue.service.queues.database.clock_offset += 4 * LATE
    await raise_watermarks(here)
    monkeypatch.setattr(there.service.queues.writer, "listeners", [])  # as if its news were still on the way

    await here.send("humble", priority=0)
    await there.ack(head)

    assert ids(await here.claim(2)) == ["successor", "humble"]


async def test_a_send_that_is_slow_to_commit_is_claimable_elsewhere_once_answered(pair, monkeypatch):
    here, there = pair
    await there.configure()
    database, write = there.service.queues.database, there.service.queues.database.write
    send = sending.send

    def stamped_long_ago(tx, requests):
        tx.changes.now = (yield from tx.now()) - 4 * LATE
        return (yield from send(tx, requests))

    async def slowly(*arguments):
        database.write = write
        await asyncio.sleep(1.5 * LATE / 1e6)  # it is the time taken that makes a commit late
        await raise_watermarks(here)
        return await write(*arguments)

    monkeypatch.setattr(sending, "send", stamped_long_ago)
    monkeypatch.setattr(database, "write", lambda *a: (write if a[0].__name__ == "post" else slowly)(*a))
    sent = await there.send()

    assert ids(await here.claim()) == [sent]


async def test_a_send_through_an_instance_that_was_taken_to_be_gone_is_delivered(serve, database_url):
    server = serve("--database-url", database_url)
    async with instance(database_url) as here, client(server.url) as http:
        await here.ack(await here.deliver())
        with frozen(server):
            rescans = []
            here.service.queues.claims.wakeups.invalidate = lambda: rescans.append(True)
            await until(lambda: rescans)  # which its silence brings about
            del here.service.queues.claims.wakeups.invalidate
            await raise_watermarks(here)

        answer(await persist(lambda: Queue(http).post("messages", **envelope("a"))), 201)
        assert ids(await here.claim()) == ["a"]


async def test_fields_of_a_newer_release_are_read_past_and_kept(database_url):
    async def edit(kind, change):
        [(body,)] = await execute(database_url, select(definitions.c.body).where(definitions.c.kind == kind))
        document = json.loads(body)
        change(document)
        edited = json.dumps(document).encode()
        await execute(database_url, update(definitions).where(definitions.c.kind == kind).values(body=edited))
        return document

    schedule = {"cron": "0 0 1 1 *", "message": {"name": "tick"}}
    async with instance(database_url) as queue:
        await queue.configure(lease_seconds=7)
        answer(await queue.http.put("/schedules/s", json=schedule))
    await edit("queue", lambda record: (record.update(colour="red"), record["settings"].update(shape="round")))
    await edit("schedule", lambda record: record["schedule"]["message"].update(mood=[1]))

    async with instance(database_url) as queue:
        await queue.configure(lease_seconds=8)
        answer(await queue.http.put("/schedules/s", json=schedule | {"cron": "0 0 2 1 *"}))

    record = await edit("queue", len)
    assert (record["colour"], record["settings"]["shape"], record["settings"]["lease_seconds"]) == ("red", "round", 8)
    assert (await edit("schedule", len))["schedule"]["message"] == {"name": "tick", "mood": [1]}


async def test_a_column_of_a_newer_release_survives_a_settlement(database_url, queue):
    delivery = await queue.deliver()
    await execute(database_url, "ALTER TABLE leasebus_states ADD newer INT", "UPDATE leasebus_states SET newer = 7")

    await queue.retry(delivery)

    assert await execute(database_url, "SELECT newer FROM leasebus_states") == [(7,)]
