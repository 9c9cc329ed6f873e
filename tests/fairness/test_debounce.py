"""A burst of sends with one key becomes one run."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.production.helpers import instance, on_servers
from tests.support.api import Queue, answer, envelope, ids, invalid
from tests.support.service import Clock
from tests.support.sql import execute


def debounce(seconds=100, key="product-7", **more):
    return {"debounce": {"key": key, "seconds": seconds, **more}}


async def test_each_send_supersedes_the_last_and_puts_the_run_off(queue, clock):
    await queue.send("a", **debounce())
    await queue.send("other", **debounce(1000, key="product-8"))
    clock.advance(60)
    await queue.send_batch(envelope(name, **debounce()) for name in "bc")
    clock.advance(60)
    assert await queue.claim() == []

    clock.advance(41)

    assert ids(await queue.claim(10)) == ["c"]
    superseded = await queue.messages(state="cancelled")
    assert {each["operation_id"]: each["superseded_by"] for each in superseded} == {"a": "b", "b": "c"}


@pytest.mark.parametrize(("terms", "sends"), [({"max_seconds": 250}, 3), ({}, 12)])
async def test_a_run_is_put_off_no_longer_than_max_seconds(queue, clock, terms, sends):
    for number in range(sends):
        assert await queue.claim() == []
        await queue.send(str(number), **debounce(**terms))
        clock.advance(90)

    assert ids(await queue.claim()) == [str(sends - 1)]


async def test_an_overdue_run_keeps_its_place_in_a_backlog(queue, clock):
    await queue.send("a", **debounce(max_seconds=100))
    clock.advance(200)
    await queue.send("behind")

    await queue.send("b", ttl_seconds=50, **debounce(max_seconds=100))

    assert ids(await queue.claim(10)) == ["b", "behind"]


async def test_a_delivered_message_is_never_superseded(queue):
    delivery = await queue.deliver("running", **debounce(0))
    await queue.release(await queue.deliver("released", **debounce(0)))
    await queue.reject(delivery)
    await queue.repair("redrive", state="failed")

    await queue.send("next", **debounce(0))

    assert await queue.counts() == {"ready": 3}


async def test_a_repeat_and_a_refused_batch_supersede_nothing(queue):
    await queue.send("a", **debounce())
    await queue.send("b", **debounce())

    assert answer(await queue.post("messages", **envelope("a", **debounce())))["state"] == "cancelled"
    refused = await queue.post("messages/batch", messages=[envelope("c", **debounce()), envelope("a", payload=1)])

    assert refused.status_code == 409
    assert await queue.state("b") == "delayed"


async def test_a_superseded_head_frees_its_group_and_its_successor_joins_the_end(queue):
    await queue.send("first", group="g", tenant="t", **debounce())
    await queue.send("between", group="g", tenant="t")

    await queue.send("second", group="g", tenant="t", **debounce(0))

    await queue.ack(between := await queue.claim_one())
    assert ids([between, await queue.claim_one()]) == ["between", "second"]


async def test_each_copy_of_an_event_is_debounced_in_its_own_queue(http, queue):
    other = Queue(http, "other")
    for each in queue, other:
        answer(await http.put(f"/routes/{each.name}", json={"match": {"kind": "event"}, "queue": each.name}))
    answer(await http.post("/events", json=envelope("a", **debounce(0))), 202)
    await other.claim_one()

    answer(await http.post("/events", json=envelope("b", **debounce(0))), 202)

    assert (await queue.state("a"), await other.state("a")) == ("cancelled", "leased")


async def test_keys_are_forgotten_once_their_run_has_begun(queue, clock, maintenance, database_url):
    await queue.ack(await queue.deliver(**debounce(0, key="done")))
    await queue.send("waiting", **debounce(0))
    clock.advance(3600)

    await maintenance()

    assert await execute(database_url, "SELECT count(*) FROM leasebus_debounces") == [(1,)]
    await queue.send(**debounce(0))
    assert await queue.state("waiting") == "cancelled"


@on_servers
async def test_racing_sends_leave_one_message(database_url):
    async with instance(database_url) as here, instance(database_url) as there:
        await asyncio.gather(*(queue.send(**debounce()) for queue in (here, there) * 20))

        assert await here.counts() == {"delayed": 1, "cancelled": 39}


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (debounce(key=""), "debounce.key"),
        (debounce(-1), "debounce.seconds"),
        (debounce(max_seconds=99), "debounce.max_seconds"),
        ({"debounce": {"key": "k"}}, "debounce.seconds"),
        (debounce() | {"delay_seconds": 1}, "debounce"),
        (debounce() | {"kind": "query"}, "debounce"),
    ],
)
async def test_wrong_terms_are_refused_by_name(queue, fields, field):
    assert invalid(await queue.post("messages", **envelope(**fields))) == field


@on_servers
@pytest.mark.parametrize(("priority", "waits"), [(5, 0), (9, 1)])
async def test_an_overdue_run_waits_for_other_instances_only_if_it_changes_lane(database_url, priority, waits):
    async with instance(database_url) as here, instance(database_url) as there:
        await there.send(priority=5, **debounce(0))
        Clock(here.service, there.service).advance(60)
        await here.service.queues.claims.finish()
        peers = there.service.queues.peers
        peers.synchronize = AsyncMock(wraps=peers.synchronize)

        await there.send("last", priority=priority, **debounce(0))

        assert ids(await here.claim(2)) == ["last"]
        assert peers.synchronize.await_count == waits
