"""Reading, awaiting, cancelling and redriving a flow."""

import asyncio

import pytest

from leasebus.queues import flows
from tests.flows.api import Flow, chain, step
from tests.production.helpers import instance, on_servers
from tests.support.api import Queue, answer, client, envelope, ids, invalid, problem
from tests.support.waiting import soon, until

ADMIN_KEY = "an-admin-key-for-the-tests"


@pytest.fixture
def woken_only(monkeypatch):
    """So that a wait which nothing wakes does not end by reading again."""
    monkeypatch.setattr(flows, "_REREAD_SECONDS", 60)


async def waiting(service, flow):
    task = asyncio.create_task(flow.status(wait_seconds=60))
    await until(lambda: service.queues.flows.waiting)
    return task


async def test_a_flow_counts_each_state(queue, flow):
    await queue.ack(await queue.deliver(**step(0)))
    await queue.reject(await queue.deliver(**step(0)))
    await queue.deliver(**step(0), group="g")
    await queue.send(**step(0), group="g")
    await queue.send(**step(0), delay_seconds=100)
    await queue.send(**step(0), tenant="t")
    await queue.repair("cancel", operation_ids=[await queue.send(**step(0))])

    counts = dict.fromkeys(["delayed", "ready", "blocked", "leased", "completed", "failed", "cancelled"], 1)
    assert await flow.status() == {"id": "album-7", "finished": False, "steps": [{"step": 0, "counts": counts}]}


@pytest.mark.parametrize(("action", "finished"), [("ack", True), ("reject", False)])
async def test_a_wait_ends_when_nothing_more_can_run(woken_only, service, queue, flow, action, finished):
    await queue.send_batch(chain("a", "b"))
    wait = await waiting(service, flow)
    await queue.ack(await queue.claim_one())

    await getattr(queue, action)(await queue.claim_one())

    status = await soon(wait)
    assert (status["finished"], status.get("stuck", {}).get("cause")) == (finished, None if finished else "failed")


@on_servers
async def test_a_wait_hears_of_an_ack_on_another_instance(woken_only, database_url):
    async with instance(database_url) as here, instance(database_url) as there:
        delivery = await here.deliver(**step(0))
        wait = await waiting(there.service, Flow(there.http))

        await here.ack(delivery)

        assert (await soon(wait))["finished"]


async def test_messages_come_by_step_with_their_results_in_pages_of_any_size(http, queue, other):
    id = "a/b ü"
    early = await queue.fill(7, **step(1, id))
    late = [await other.send(**step(number, id)) for number in (2, 3, 3, 8)]
    first = await other.send(**step(0, id))
    deliveries = await queue.claim(5)
    await queue.ack(deliveries[3], result={"width": 80})
    await queue.reject(deliveries[1])
    flow = Flow(http, id)

    for limit in 1, 3, 8, 100:
        assert ids(await flow.messages(limit=limit)) == [first, *early, *late]
    found = await flow.messages(step=1, limit=2)
    assert (ids(found), found[3]["result"], found[3]["queue"]) == (early, {"width": 80}, "orders")
    assert await flow.messages(step=5) == []


async def test_flows_are_listed_by_id(http, queue):
    await queue.ack(await queue.deliver(**step(0, "b")))
    await queue.send_batch(envelope(**step(0, id)) for id in "dca")

    async def listed(**params):
        page = answer(await http.get("/flows", params=params))
        return "".join(each["id"] for each in page["flows"]), page.get("next_cursor")

    first, cursor = await listed(limit=2, finished=False)
    assert (first, await listed(cursor=cursor)) == ("ac", ("d", None))
    assert await listed(limit=1, finished=True) == ("b", None)


async def test_a_cancel_frees_nothing_and_ends_whatever_is_not_completed(queue, other, flow):
    await queue.reject(await queue.deliver(**step(0)))
    acked, retried, rejected = [await queue.deliver(**step(0)) for _ in range(3)]
    await queue.send(**step(0))
    await other.fill(1100, **step(1, despite_failures=True))

    assert await flow.repair("cancel") == 1105
    assert (await flow.status())["cancelling"]
    await queue.ack(acked, send=[envelope(queue="other", **step(2))])
    for _ in range(2):
        await queue.retry(retried, delay_seconds=0)
    await queue.reject(rejected)

    assert await flow.counts() == {0: {"completed": 1, "cancelled": 4}, 1: {"cancelled": 1100}, 2: {"cancelled": 1}}
    await queue.deliver(**step(3))  # the cancel is over


async def test_a_cancel_asks_what_is_leased_to_stop_and_never_delivers_it_again(queue, flow, clock):
    delivery = await queue.deliver(**step(0))

    assert answer(await flow.http.post(f"{flow.path}/cancel")) == {"count": 1, "more": False, "cancel_requested": 1}

    extended = answer(await queue.act(delivery, "extend"))
    clock.advance(3600)
    assert await queue.claim() == []
    assert extended["cancel_requested"]
    assert await flow.counts() == {0: {"cancelled": 1}}


async def test_a_cancel_is_finished_without_its_caller(service, queue, flow, clock, monkeypatch):
    monkeypatch.setattr(flows, "_REPAIR_SECONDS", 0)
    await queue.deliver(**step(0))
    await queue.fill(1100, **step(1))
    assert answer(await flow.http.post(f"{flow.path}/cancel"))["more"]

    clock.advance(3600)  # which also ends the lease
    await service.queues.flows.work()

    assert (await soon(flow.status(wait_seconds=60)))["finished"]
    assert await queue.counts() == {"cancelled": 1101}


async def test_a_redrive_takes_the_failures_of_one_flow_in_every_queue(queue, other, flow):
    for each, id in (queue, "album-7"), (other, "album-7"), (queue, "another"):
        await each.reject(await each.deliver(**step(0, id)))

    assert await flow.repair("redrive") == 2

    assert (await queue.counts(), await other.counts()) == ({"ready": 1, "failed": 1}, {"ready": 1})


@pytest.mark.databases("sqlite")
async def test_an_unknown_flow_and_a_wrong_cursor_are_refused(http, queue, flow):
    for method, path in ("GET", ""), ("GET", "/messages"), ("POST", "/cancel"), ("POST", "/redrive"):
        problem(await http.request(method, flow.path + path), 404, "not_found")
    await queue.deliver(**step(0))
    assert invalid(await http.get(f"{flow.path}/messages", params={"cursor": "x"})) == "cursor"


@pytest.mark.databases("sqlite")
@pytest.mark.settings(admin_key=ADMIN_KEY)
async def test_a_key_reaches_only_the_flows_of_its_grants(service, http, queue):
    grant = {"actions": ["send", "claim", "read"], "queues": ["orders"], "names": ["*"], "flows": ["album-*"]}
    key = answer(await http.post("/keys", json={"name": "albums", "grants": [grant]}), 201)["key"]
    for id in "a-payroll", "payroll":
        await queue.deliver(**step(0, id))

    async with client(service.url, key) as scoped:
        mine = Queue(scoped)
        delivery = await mine.deliver(**step(0))
        assert len(await Flow(scoped).messages()) == 1
        listed = answer(await scoped.get("/flows", params={"limit": 1}))
        assert listed == {"flows": [await Flow(scoped).status()]}

        foreign = envelope(**step(0, "payroll"))
        for refused in (
            await mine.post("messages", **foreign),
            await mine.post("messages/batch", messages=[foreign]),
            await scoped.post("/events", json=foreign),
            await mine.act(delivery, "ack", send=[foreign]),
            await scoped.get("/flows/payroll"),
            await scoped.get("/flows/payroll/messages"),
            await scoped.post("/flows/album-7/cancel"),
            await scoped.post("/flows/album-7/redrive"),
        ):
            problem(refused, 403, "forbidden")


@pytest.mark.databases("sqlite")
async def test_the_metrics_count_what_is_freed(http, queue):
    await queue.send_batch(chain("a", "b"))
    await queue.ack(await queue.claim_one())

    assert 'leasebus_flow_frees_total{queue="orders"} 1\n' in (await http.get("/metrics")).text
