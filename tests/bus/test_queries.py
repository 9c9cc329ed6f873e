"""Queries: waited for, and then gone."""

import asyncio
from datetime import datetime, timedelta

import pytest

from tests.support.api import Queue, answer, client, invalid, problem
from tests.support.service import start
from tests.support.waiting import soon

on_sqlite = pytest.mark.databases("sqlite")


async def test_a_query_gets_its_result_byte_for_byte_and_is_removed_ten_minutes_later(bus, clock, maintenance):
    await bus.route("lookups", "query")
    lookups = bus.queue("lookups")
    asking = asyncio.create_task(bus.post("/queries", "a"))
    delivery = await lookups.claim_one(wait_seconds=60)
    await bus.http.post(f"/receipts/{delivery['receipt']}/ack", content='{"result": {"fee": 1.10}}')

    assert answer(await soon(asking))["state"] == "completed"
    assert '"result":{"fee": 1.10}' in (await asking).text

    clock.advance(500)
    await maintenance()
    assert answer(await bus.post("/queries", "a"))["result"] == {"fee": 1.1}

    clock.advance(100)
    await maintenance()
    problem(await lookups.read("a"), 404, "not_found")
    assert answer(await bus.post("/queries", "a"), 202) == {
        "operation_id": "a",
        "duplicate": True,
        "queues": ["lookups"],
    }


async def test_a_query_expires_with_its_first_wait_and_leaves_no_failure_behind(bus, clock, maintenance):
    messages = bus.queue("messages")
    assert "state" not in answer(await bus.post("/queries", "a", wait=0.05), 202)
    clock.advance(0.01)

    assert await messages.claim() == []
    assert answer(await soon(bus.post("/queries", "a", wait=60)))["error"]["cause"] == "expired"

    clock.advance(601)
    await maintenance()
    assert await messages.counts() == {}


async def test_a_handler_that_has_begun_may_finish_late(bus, clock, maintenance):
    messages = bus.queue("messages")
    answer(await bus.post("/queries", "a", wait=0), 202)
    delivery = await messages.claim_one()
    clock.advance(100)
    await maintenance()
    await messages.ack(delivery, result=7)

    assert answer(await bus.post("/queries", "a"))["result"] == 7


@on_sqlite
async def test_a_ttl_or_a_delay_cannot_carry_a_query_past_its_wait(bus):
    async def life(**fields):
        id = answer(await bus.post("/queries", wait=0, **fields), 202)["operation_id"]
        message = await bus.queue("messages").message(id)
        return (datetime.fromisoformat(message["expires_at"]) - datetime.fromisoformat(message["sent_at"])).seconds

    assert [await life(), await life(ttl_seconds=5), await life(ttl_seconds=99)] == [30, 5, 30]
    assert await life(delay_seconds=20) == await life(available_at="2001-01-01T00:00:00Z") == 30
    tomorrow = (datetime.now().astimezone() + timedelta(days=1)).isoformat()
    assert invalid(await bus.post("/queries", delay_seconds=30)) == "delay_seconds"
    assert invalid(await bus.post("/queries", available_at=tomorrow)) == "available_at"
    assert invalid(await bus.post("/queries", group="g")) == "group"
    assert invalid(await bus.post("/queries", wait=61)) == "wait_seconds"


@pytest.mark.databases("postgresql", "mysql")
async def test_a_query_is_answered_through_any_instance(bus, database_url):
    async with start(database_url) as other, client(other.url) as http:
        messages = Queue(http, "messages")
        asking = asyncio.create_task(bus.post("/queries", wait=60))
        await messages.ack(await messages.claim_one(wait_seconds=60), result="Rex")

        assert answer(await soon(asking))["result"] == "Rex"


@on_sqlite
async def test_stopping_the_service_ends_the_wait(bus, service):
    asking = asyncio.create_task(bus.post("/queries", wait=60))
    await bus.queue("messages").claim_one(wait_seconds=60)
    service.queues.stop_waiting()

    answer(await soon(asking), 202)
