"""A message waits for the lower steps of its flow."""

import asyncio

import pytest

from leasebus.queues.flows import Flows
from tests.flows.api import Flow, chain, step
from tests.production.helpers import instance, on_servers
from tests.support.api import answer, envelope, ids, invalid
from tests.support.sql import execute
from tests.support.waiting import soon, until


async def test_a_chain_runs_in_order_across_queues(queue, other, flow):
    await queue.send("charge", flow={"id": "album-7"})
    await other.send("pack", **step(5))
    await queue.send("ship", **step(9))
    assert await flow.counts() == {0: {"ready": 1}, 5: {"blocked": 1}, 9: {"blocked": 1}}
    assert (await other.message("pack"))["held_by_flow"]

    for here, there, name in (queue, other, "charge"), (other, queue, "pack"), (queue, other, "ship"):
        [delivery] = await here.claim(10)
        assert (delivery["operation_id"], await there.claim()) == (name, [])
        await here.ack(delivery)

    assert delivery["flow"] == {"id": "album-7", "step": 9}
    assert (await flow.status())["finished"]


async def test_a_fan_in_waits_for_the_last_whatever_the_order_in_its_request(queue, park):
    await queue.send_batch([envelope("zip", **step(1)), *(envelope(**step(0)) for _ in range(5))])
    last, *others = await queue.claim(10)
    await queue.act_on_all(others, "ack")
    await queue.retry(last, delay_seconds=0)
    last = await queue.claim_one()
    waiting = await park(queue)

    await queue.ack(last)

    assert ids(await soon(waiting)) == ["zip"]


async def test_a_claim_takes_what_its_own_settlement_frees(queue):
    await queue.send_batch([*chain("a", "b"), envelope("plain")])
    acks = [{"receipt": each["receipt"], "action": "ack"} for each in await queue.claim(10)]

    assert ids(await queue.claim(10, settle=acks)) == ["b"]


async def test_an_ack_widens_its_own_step_with_no_gap(queue, flow):
    await queue.send_batch(chain("list", "zip"))

    await queue.ack(await queue.claim_one(), send=[envelope("page", queue="orders", **step(0))])

    assert await flow.counts() == {0: {"completed": 1, "ready": 1}, 1: {"blocked": 1}}


async def test_an_ack_can_send_the_next_step(queue):
    await queue.ack(await queue.deliver(**step(0)), send=[envelope("next", queue="orders", **step(1))])

    assert ids(await queue.claim(10)) == ["next"]


async def test_once_free_a_message_stays_free(queue):
    await queue.reject(await queue.deliver("early", **step(1)))
    await queue.send("free", **step(1))
    await queue.send("lower", **step(0))
    await queue.send("held", **step(1))

    await queue.repair("redrive", state="failed")

    assert ids(await queue.claim(10)) == ["free", "lower", "early"]


async def test_a_failure_holds_all_but_those_that_run_despite_it(queue, flow):
    await queue.send_batch([*chain("a", "b"), envelope("slow", **step(0))])
    await queue.send("report", **step(1, despite_failures=True))
    failing, slow = await queue.claim(10)
    await queue.reject(failing)
    assert await queue.claim() == []

    await queue.ack(slow)
    [report] = await queue.claim(10)
    assert report["flow"] == {"id": "album-7", "step": 1, "despite_failures": True}
    await queue.ack(report)
    await queue.send("behind b", **step(2, despite_failures=True))
    assert await queue.claim() == []

    assert await flow.repair("redrive") == 1
    await queue.ack(await queue.claim_one())
    assert ids(await queue.claim(10)) == ["b"]


async def test_a_late_ack_of_a_message_that_failed_by_its_lease_frees_the_next(queue, clock, maintenance):
    await queue.send_batch(chain("a", "b", max_attempts=1))
    delivery = await queue.claim_one(lease_seconds=10)
    clock.advance(11)
    await maintenance()
    assert await queue.counts() == {"failed": 1, "blocked": 1}

    await queue.ack(delivery)

    assert ids(await queue.claim(10)) == ["b"]


async def test_repeats_and_refused_requests_do_not_count(queue, flow):
    await queue.send_batch(chain("a", "b"))
    repeats = await queue.send_batch([envelope("a", **step(3, "elsewhere")), envelope("b")])
    refused = await queue.post("messages/batch", messages=[envelope("c", **step(0)), envelope("a", payload=1)])
    await queue.ack(delivery := await queue.claim_one())
    await queue.ack(delivery)

    assert ([each["state"] for each in repeats], refused.status_code) == (["ready", "blocked"], 409)
    assert await flow.counts() == {0: {"completed": 1}, 1: {"ready": 1}}


async def test_every_way_in_joins_the_flow(http, queue, other, flow, service, clock, database_url):
    await queue.send("first", **step(0))
    for each in queue, other:
        answer(await http.put(f"/routes/{each.name}", json={"match": {"kind": "event"}, "queue": each.name}))
    answer(await http.post("/commands", json=envelope(**step(1))), 202)
    answer(await http.post("/events/batch", json={"messages": [envelope(**step(2))]}), 202)
    answer(await http.put("/schedules/nightly", json={"cron": "0 3 * * *", "message": {"name": "n", **step(3)}}))
    clock.advance(86_400)
    await service.bus.schedules.run_once()
    row = '{"name": "n", "operation_id": "row", "flow": {"id": "album-7", "step": 4}}'
    await execute(database_url, f"INSERT INTO leasebus_outbox (queue, envelope) VALUES ('orders', '{row}')")

    async def arrived():
        return 4 in (counts := await flow.counts()) and counts

    one = {"blocked": 1}
    assert await until(arrived) == {0: {"ready": 1}, 1: one, 2: {"blocked": 2}, 3: one, 4: one}


async def drain(queue, count):
    claimed = []
    while len(claimed) < count:
        claimed += await soon(queue.claim(1000, wait_seconds=60))
    return ids(claimed)


async def test_a_large_step_is_freed_in_order(queue):
    delivery = await queue.deliver(**step(0))
    sent = await queue.fill(1200, **step(1))

    await queue.ack(delivery)

    assert await drain(queue, 1200) == sent


async def test_a_step_left_half_freed_is_finished_by_the_next_instance(database_url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Flows, "start", lambda *_: None)  # as if it died straight after the ack
        async with instance(database_url) as queue:
            delivery = await queue.deliver(**step(0))
            sent = await queue.fill(300, **step(1))
            await queue.ack(delivery)
            assert (await queue.counts())["blocked"]

    async with instance(database_url) as queue:
        assert await drain(queue, 300) == sent


@on_servers
async def test_racing_sends_and_acks_on_two_instances_strand_nothing_and_start_nothing_early(database_url):
    async def run(id):
        labels = {"tenant": "t"} if id % 2 else {}
        last = {"group": f"g{id}"} if id % 3 else {}
        await asyncio.gather(*(each.send(**step(0, str(id)), **labels) for each in (here, there) * 2))
        await here.send(**step(1, str(id)), **labels, **last)

    async def work(queue):
        while len(ended) < 12:
            for delivery in await queue.claim(2, wait_seconds=0.1):
                id = delivery["flow"]["id"]
                if delivery["flow"]["step"]:
                    assert (await Flow(queue.http, id).counts())[0] == {"completed": 4}
                    ended.append(id)
                await queue.ack(delivery)

    ended = []
    async with instance(database_url) as here, instance(database_url) as there:
        await soon(asyncio.gather(*map(run, range(12)), *map(work, (here, there) * 2)))

    assert sorted(map(int, ended)) == list(range(12))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (step(id=""), "flow.id"),
        (step(id="é" * 65), "flow.id"),
        (step(-1), "flow.step"),
        (step(10_000), "flow.step"),
        ({"flow": {"step": 1}}, "flow.id"),
        (step() | {"kind": "query"}, "flow"),
        (step() | {"debounce": {"key": "k", "seconds": 1}}, "flow"),
    ],
)
async def test_wrong_terms_are_refused_by_name(queue, fields, field):
    assert invalid(await queue.post("messages", **envelope(**fields))) == field
