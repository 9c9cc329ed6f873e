"""`tenant` and `debounce` mean the same whichever way a message comes in."""

import json

import pytest
from sqlalchemy import text

from tests.support.api import Queue, answer, envelope
from tests.support.sql import execute
from tests.support.waiting import until

FIELDS = {"tenant": "acme", "debounce": {"key": "k", "seconds": 0}}


async def by_the_bus(http, **_):
    answer(await http.post("/commands", json=envelope(**FIELDS)), 202)


async def by_an_ack(http, **_):
    other = Queue(http, "other")
    await other.ack(await other.deliver(), send=[envelope(queue="messages", **FIELDS)])


async def by_a_schedule(http, clock, **_):
    answer(await http.put("/schedules/s", json={"cron": "0 0 1 1 *", "message": {"name": "tick", **FIELDS}}))
    clock.advance(366 * 86400)


async def by_the_outbox(database_url, **_):
    insert = text("INSERT INTO leasebus_outbox (queue, envelope) VALUES ('messages', :envelope)")
    await execute(database_url, insert.bindparams(envelope=json.dumps(envelope(**FIELDS))))


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("send", [by_the_bus, by_an_ack, by_a_schedule, by_the_outbox])
async def test_it_supersedes_and_takes_its_tenants_turn(send, http, clock, database_url):
    queue = Queue(http, "messages")
    await queue.send("earlier", debounce={"key": "k", "seconds": 0})

    await send(http=http, clock=clock, database_url=database_url)

    async def superseded():
        return (await queue.message("earlier")).get("superseded_by")

    successor = await until(superseded)
    delivery = await queue.claim_one()
    assert (delivery["operation_id"], delivery["tenant"]) == (successor, "acme")
