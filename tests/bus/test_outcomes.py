"""A wait reports on the message that its caller sent, and never on another that has the same id."""

import asyncio

import pytest

from tests.support.api import answer, client, problem
from tests.support.waiting import soon, until

from .api import Bus

ADMIN_KEY = "an-admin-key-for-the-test"
NO_OUTCOME = {"operation_id": "a", "duplicate": True, "queues": ["orders"]}


@pytest.fixture(autouse=True)
async def routes(bus):
    for kind in "command", "query":
        await bus.route(kind, kind, queue="orders")


@pytest.mark.parametrize("path", ["/commands", "/queries"])
@pytest.mark.parametrize("payload", ["theirs", "mine"])
async def test_after_retention_the_id_may_name_another_message(bus, queue, clock, maintenance, path, payload):
    await queue.configure(retention_seconds=3600)
    answer(await bus.post(path, "a", payload="mine", wait=0), 202)
    mine = await queue.claim_one()
    await queue.ack(mine, result="mine")
    assert answer(await bus.post(path, "a", payload="mine", wait=60))["result"] == "mine"
    clock.advance(3600)
    await maintenance()

    theirs = await queue.deliver("a", kind=mine["kind"], payload=payload)
    assert answer(await soon(bus.post(path, "a", payload="mine", wait=60)), 202) == NO_OUTCOME
    await queue.ack(theirs, result="theirs")
    assert answer(await soon(bus.post(path, "a", payload="mine", wait=60)), 202) == NO_OUTCOME
    await queue.repair("erase", operation_ids=["a"])
    assert answer(await soon(bus.post(path, "a", payload="mine", wait=60)), 202) == NO_OUTCOME


@pytest.mark.settings(admin_key=ADMIN_KEY)
async def test_erasing_one_copy_of_an_event_does_not_open_the_others_to_a_wait(bus, http, queue):
    await bus.route("orders", "event")
    await bus.route("post", "event")
    await bus.event("a", payload="private")
    await queue.reject(await queue.claim_one(), reason="private")
    await bus.queue("post").repair("erase", operation_ids=["a"])
    made = await http.post("/keys", json={"name": "sender", "grants": [{"actions": ["send"], "names": ["*"]}]})

    async with client(http.base_url, made.json()["key"]) as sender:
        for payload in "a guess", "private":
            repeat = await Bus(sender).post("/commands", "a", payload=payload, wait=60)
            assert answer(repeat, 202) == NO_OUTCOME | {"queues": ["orders", "post"]}


async def test_a_repeat_learns_that_its_own_message_was_erased(bus, queue):
    await bus.command("a", payload="mine")
    await queue.repair("erase", operation_ids=["a"])

    assert answer(await bus.post("/commands", "a", payload="mine", wait=60)) == NO_OUTCOME | {"state": "cancelled"}
    assert answer(await bus.post("/commands", "a", name="other", wait=60), 202) == NO_OUTCOME


async def test_a_command_that_repeats_a_direct_send_waits_for_that(bus, queue, clock):
    await queue.ack(await queue.deliver("a", payload="mine"), result="mine")
    clock.advance(1)

    assert answer(await bus.post("/commands", "a", payload="mine", wait=60))["result"] == "mine"


async def test_a_wait_ends_with_its_message_even_if_the_id_is_reused_meanwhile(service, bus, queue, monkeypatch):
    await bus.command("a", payload="mine")
    waits = asyncio.gather(bus.post("/commands", "a", payload="mine", wait=60), queue.read("a", wait_seconds=60))
    await until(lambda: service.queues.outcomes.waiting == 2)

    with monkeypatch.context() as deaf:  # as when another instance does this, and word of it is slow
        deaf.setattr(service.queues.outcomes, "finished", lambda *_: None)
        answer(await bus.http.delete(queue.path, params={"force": True}))
        await queue.ack(await queue.deliver("a", payload="theirs"), result="theirs")
    service.queues.invalidate()

    command, read = await soon(waits)
    assert answer(command, 202) == NO_OUTCOME
    problem(read, 404, "not_found")
