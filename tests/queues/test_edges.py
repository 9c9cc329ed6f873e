"""Orders of events that once hid a message, freed one too soon, or left something behind."""

import asyncio

import pytest

from leasebus.api import body
from leasebus.model.delivery import ClaimRequest
from tests.support.api import Queue, answer, client, envelope, ids, problem
from tests.support.servers import PostgreSQL
from tests.support.service import start
from tests.support.sql import execute
from tests.support.waiting import until


async def test_a_wait_shorter_than_a_pass_still_gets_its_try(queue):
    await queue.fill(40)

    claims = await asyncio.gather(*(queue.claim(wait_seconds=0.000001) for _ in range(40)))

    assert [len(deliveries) for deliveries in claims] == [1] * 40


async def test_a_repeat_that_meets_a_shutdown_still_gets_its_deliveries(service, queue):
    await queue.send()
    first = await queue.claim_one(claim_id="c")
    repeat = asyncio.create_task(service.queues.claim(queue.name, ClaimRequest(claim_id="c", wait_seconds=60)))
    await asyncio.sleep(0)  # it has joined its wait queue, and has not been tried

    service.queues.stop_waiting()

    assert [delivery.receipt for delivery in await repeat] == [first["receipt"]]


async def test_a_forced_delete_frees_no_follower(queue, http, park):
    for name, delay in ("charge", 600), ("ship", 0):
        await queue.send_batch(envelope(name=name, group=f"order-{n}", delay_seconds=delay) for n in range(1000))
    waiting = await park(queue, 1000, wait_seconds=30)

    assert answer(await http.delete(f"{queue.path}?force=true")) == {"count": 2000, "more": False}

    await queue.send("after")
    assert [delivery["operation_id"] for delivery in await waiting] == ["after"]


async def test_a_refused_ack_creates_no_queue(queue, http, clock):
    stale = await queue.deliver()
    clock.advance(301)
    current = await queue.claim_one()

    problem(await queue.act(stale, "ack", send=[envelope(queue="next")]), 409, "lease_lost")
    problem(await http.get("/queues/next"), 404, "not_found")

    await queue.ack(current, send=[envelope(queue="next")])
    assert await Queue(http, "next").counts() == {"ready": 1}


@pytest.mark.databases("postgresql", "mysql")
async def test_a_claim_id_waiting_on_two_instances_gets_one_delivery_on_both(database_url):
    async with start(database_url) as a, start(database_url) as b, client(a.url) as one, client(b.url) as other:
        await Queue(one).send(delay_seconds=0.3)

        first, repeat = await asyncio.gather(
            *(Queue(http).claim(wait_seconds=2, claim_id="c") for http in (one, other))
        )

    assert len(first) == 1
    assert first == repeat


@pytest.mark.databases("postgresql", "mysql")
async def test_definitions_that_the_database_has_lost_are_forgotten(database_url, service, http, queue):
    async def forgotten():
        return (await http.get("/queues/lost")).status_code == 404

    await queue.configure(lease_seconds=7)
    await Queue(http, "lost").configure()

    await execute(
        database_url,
        "DELETE FROM leasebus_definitions WHERE revision > 1",
        "UPDATE leasebus_installation SET revision = 1",
    )
    await until(forgotten)

    await Queue(http, "new").send()
    assert await Queue(http, "lost").claim() == []
    assert (await queue.describe())["settings"]["lease_seconds"] == 7


async def test_a_postgresql_commit_that_lands_after_its_503_is_delivered():
    async def require_standby(name):
        await execute(server.url, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'", "SELECT pg_reload_conf()")

    async def stalled_send():
        sent = envelope()
        response = await queue.post("messages", **sent)
        return response.status_code == 503 and sent["operation_id"]

    with PostgreSQL() as server:
        async with start(server.url, database_timeout_seconds=2) as service, client(service.url) as http:
            queue = Queue(http)
            await queue.ack(await queue.deliver())
            await require_standby("absent")
            late = await until(stalled_send)
            service.queues.invalidate()
            await service.queues.claims.finish()  # a probe has missed it
            await require_standby("")

            async def delivered():
                response = await queue.post("claim", max_messages=1000)
                return response.is_success and late in ids(response.json()["deliveries"])

            await until(delivered)


@pytest.mark.databases("sqlite")
async def test_waiting_commands_leave_room_for_large_requests(database_url, monkeypatch):
    monkeypatch.setattr(body, "_ALLOWANCE", 0)  # which leaves room for two of the largest bodies
    large = "x" * 250_000
    async with start(database_url, max_body_bytes=300_000) as service, client(service.url) as http:
        queue = Queue(http, "messages")
        waits, deliveries = [], []
        for _ in range(4):
            waits.append(asyncio.create_task(http.post("/commands?wait_seconds=60", json=envelope(payload=large))))
            deliveries.append(await queue.claim_one(wait_seconds=20))
        for delivery in deliveries:
            await queue.ack(delivery, result=large)

        assert [answer(await wait)["state"] for wait in waits] == ["completed"] * 4
