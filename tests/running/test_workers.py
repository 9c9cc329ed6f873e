"""Which workers are alive, what they hold, and whose attempt each error was."""

from datetime import datetime

import pytest

from leasebus.queues import workers as module
from tests.running.conftest import on_sqlite
from tests.support.api import Queue, answer, ids
from tests.support.sql import execute


async def workers(http, **params):
    return {each["name"]: each for each in answer(await http.get("/workers", params=params))["workers"]}


async def test_workers_that_any_instance_has_heard_from_are_listed_with_what_they_hold(
    both, queue, other, http, clocks
):
    first, second, done = await queue.fill(3)
    await queue.claim(worker="ada")
    clocks.advance(10)
    _, finished = await other.claim(2, worker="ada")
    await other.ack(finished)
    await Queue(other.http, "ordrs").claim(worker="ada")
    await other.claim(worker="bob")
    await other.claim()
    await queue.repair("cancel", operation_ids=[second, done], leased=True)
    await both[-1].queues.workers.write()

    ada, bob = (await workers(http)).values()

    assert (ada["name"], ada["queues"], ada["leased"]) == ("ada", ["orders", "ordrs"], 2)
    assert ids(ada["messages"]) == [first, second]
    assert [each.get("cancel_requested") for each in ada["messages"]] == [None, True]
    claimed, ends = (datetime.fromisoformat(ada["messages"][0][key]) for key in ("claimed_at", "lease_expires_at"))
    assert (ends - claimed).total_seconds() == pytest.approx(300, abs=5)
    assert (bob["name"], bob["leased"], bob["messages"]) == ("bob", 0, [])
    assert list(await workers(http, queue="ordrs")) == ["ada"]


async def test_a_silent_worker_is_listed_only_while_it_holds_a_message(service, queue, http, clock, park, database_url):
    await queue.fill(3)
    await queue.claim(worker="holding", lease_seconds=3600)
    await queue.ack(await queue.claim_one(worker="gone", lease_seconds=3600))
    delivery = await queue.claim_one(worker="extending")
    await park(Queue(http, "empty"), worker="waiting")
    before = await workers(http)
    clock.advance(200)
    await queue.extend(delivery)
    clock.advance(200)

    after = await workers(http)

    assert list(after) == ["extending", "holding", "waiting"]
    assert [after[name]["last_seen_at"] > before[name]["last_seen_at"] for name in after] == [True, False, True]
    clock.advance(3600)
    assert list(await workers(http)) == ["waiting"]
    await service.queues.workers.remove_outlived()
    assert await execute(database_url, "SELECT count(*) FROM leasebus_workers") == [(1,)]


@on_sqlite
async def test_the_list_says_when_there_was_too_much_to_read(queue, http, monkeypatch):
    await queue.fill(150)
    await queue.claim(150, worker="greedy")
    listed = answer(await http.get("/workers"))
    assert (listed["exact"], listed["workers"][0]["leased"], len(listed["workers"][0]["messages"])) == (True, 150, 20)

    monkeypatch.setattr(module, "_MAX_LEASES", 120)

    assert answer(await http.get("/workers"))["exact"] is False


@pytest.mark.parametrize("limits", [{}, {"max_leased": 5}], ids=["plain", "limited"])
async def test_each_error_names_the_worker_of_its_attempt(queue, clock, limits):
    await queue.configure(limits=limits)
    await queue.send("charge", max_attempts=4)
    await queue.retry(await queue.claim_one(worker="retried"), delay_seconds=0)
    for worker in "lapsed", None, "lapsed last":
        await queue.claim_one(worker=worker)
        clock.advance(301)

    errors = (await queue.message("charge"))["errors"]

    assert [error.get("worker") for error in errors] == ["retried", "lapsed", None, "lapsed last"]
