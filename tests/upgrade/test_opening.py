"""A database that the release wrote opens whole."""

from types import SimpleNamespace

from tests.bus.api import Bus
from tests.support.api import Queue, answer, client, envelope, ids, invalid, problem
from tests.support.service import Clock, start
from tests.support.waiting import until
from tests.upgrade.conftest import ADMIN_KEY

STATES = {"delayed", "ready", "blocked", "leased", "completed", "failed", "cancelled"}
SETTINGS = {
    "lease_seconds": 900,
    "max_attempts": 3,
    "backoff_seconds": 5,
    "max_backoff_seconds": 50,
    "retention_seconds": 86400,
}
EXACT = '{"amount": 1.10,  "to": "Zoë"}'
DETAILED = (
    f'{{"name": "charge", "operation_id": "a/b", "version": 2, "kind": "event", "payload": {EXACT},'
    '"metadata": {"by": "Ada"}, "priority": 9, "ttl_seconds": 86400, "max_attempts": 7,'
    '"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}'
)
DAY = 86400


async def test_everything_that_the_release_stored_reads_the_same_and_carries_on(release, database_url):
    async with client(release.url, ADMIN_KEY) as http:
        held = await fill(http)
        before = await everything(http)
    assert release.terminate() == 0
    assert {message["state"] for message in before["orders"]} == STATES

    async with start(database_url, admin_key=ADMIN_KEY) as service, client(service.url, ADMIN_KEY) as http:
        assert with_fields_of(before, await everything(http)) == before
        await check_repeats(http)
        await check_receipts(http, held)
        await check_definitions(http, held)
        await check_deliveries(http)
        await check_time_passing(http, service)


async def fill(http):
    """Store every state and every kind of definition. Returns what clients hold."""
    orders, bus, held = Queue(http), Bus(http), SimpleNamespace()
    await orders.configure(**SETTINGS)

    held.acked = await orders.deliver("completed")
    await orders.ack(held.acked, result={"invoice": 7}, send=[envelope("follow-up", queue="audit")])
    await orders.retry(await orders.deliver("exhausted", max_attempts=2), reason="first", delay_seconds=0)
    await orders.retry(await orders.claim_one(), reason="second")
    await orders.retry(await orders.deliver("retrying"), reason="later", delay_seconds=3600)
    await orders.reject(await orders.deliver("rejected", group="stuck"), reason="declined")
    await orders.send("behind-rejected", group="stuck")
    await orders.send("cancelled")
    await orders.repair("cancel", operation_ids=["cancelled"])
    await orders.send("erased", payload="secret")
    await orders.repair("erase", operation_ids=["erased"])
    held.stale = await orders.deliver("leased", group="moving")
    await orders.release(held.stale)
    held.live = await orders.claim_one(claim_id="lost-answer")
    await orders.send("behind-leased", group="moving", priority=8)
    await orders.send("delayed", delay_seconds=7200)
    await orders.send("binary", payload_base64="AP8=", priority=0)
    answer(await http.post("/queues/orders/messages", content=DETAILED), 201)

    await Queue(http, "lapsing").deliver("lapsing")
    await Queue(http, "expiring").send("expiring", ttl_seconds=3600)
    await Queue(http, "paused").send("held")
    await Queue(http, "paused").pause()
    await Queue(http, "deleted").configure()
    answer(await http.delete("/queues/deleted"))

    await bus.route("billing", "command", "pay.*", metadata={"region": "eu"}, order=3)
    await bus.route("audit", "event", "paid")
    await bus.route("mail", "event", "paid")
    await bus.route("noise", "event", "debug.*", discard=True)
    await bus.route("removed", "command")
    answer(await http.delete("/routes/removed"), 204)
    await bus.register("pay.card", kind="command", description="Pay.", schema={"required": ["amount"]})
    await bus.command("pay-1", name="pay.card", payload={"amount": 1}, metadata={"region": "eu"})
    await Queue(http, "billing").ack(await Queue(http, "billing").claim_one(), result="paid")
    await bus.event("paid-1", name="paid")
    await bus.event("debug-1", name="debug.trace")

    # A schedule that has ticked, and whose next tick is far enough not to come by itself.
    ticks, schedule = Queue(http, "ticks"), {"message": {"name": "tick"}, "queue": "ticks"}
    answer(await http.put("/schedules/report", json={**schedule, "cron": "* * * * * *"}))
    await ticks.ack(await ticks.claim_one(wait_seconds=30))
    answer(await http.put("/schedules/report", json={**schedule, "cron": "0 0 1 1 *", "timezone": "Asia/Tokyo"}))

    grants = [{"actions": ["claim"], "queues": ["mail"]}, {"actions": ["send"], "names": ["pay.*"]}]
    held.key = answer(await http.post("/keys", json={"name": "mailer", "grants": grants}), 201)["key"]
    held.revoked = answer(await http.post("/keys", json={"name": "former", "grants": grants}), 201)["key"]
    answer(await http.delete("/keys/former"), 204)
    return held


async def everything(http):
    paths = "/queues", "/routes", "/message-types", "/schedules", "/keys"
    found = {path: answer(await http.get(path)) for path in paths}
    for queue in found["/queues"]["queues"]:
        del queue["oldest_ready_seconds"]  # it grows
        found[queue["name"]] = await Queue(http, queue["name"]).messages()
    return found


def with_fields_of(old, new):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_fields_of(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(with_fields_of, old, new))
    return new


async def check_repeats(http):
    orders, bus = Queue(http), Bus(http)
    assert EXACT in (await orders.read("a/b")).text
    assert answer(await http.post("/queues/orders/messages", content=DETAILED))["duplicate"]
    assert answer(await orders.post("messages", **envelope("completed")))["state"] == "completed"
    assert answer(await orders.post("messages", **envelope("erased", payload="anything")))["duplicate"]
    problem(await orders.post("messages", **envelope("completed", payload=1)), 409, "operation_conflict")

    payment = {"name": "pay.card", "payload": {"amount": 1}, "metadata": {"region": "eu"}}
    paid = answer(await bus.post("/commands", "pay-1", wait=30, **payment))
    assert (paid["duplicate"], paid["queues"], paid["result"]) == (True, ["billing"], "paid")
    event = await bus.event("paid-1", name="paid")
    assert (event["duplicate"], event["queues"]) == (True, ["audit", "mail"])
    assert (await bus.event("debug-1", name="debug.trace"))["duplicate"]
    problem(await bus.post("/commands", "paid-1"), 409, "operation_conflict")


async def check_receipts(http, held):
    orders = Queue(http)
    assert with_fields_of([held.live], await orders.claim(claim_id="lost-answer")) == [held.live]
    await orders.ack(held.acked)
    problem(await orders.act(held.acked, "reject"), 409, "already_settled")
    problem(await orders.act(held.stale, "ack"), 409, "lease_lost")
    await orders.extend(held.live)
    await orders.ack(held.live, result="after the upgrade")
    assert (await orders.message("leased"))["result"] == "after the upgrade"


async def check_definitions(http, held):
    bus, paused = Bus(http), Queue(http, "paused")
    assert await paused.claim() == []
    await paused.resume()
    assert ids(await paused.claim()) == ["held"]
    problem(await http.get("/queues/deleted"), 404, "not_found")

    assert (await bus.command(name="pay.cash", metadata={"region": "eu"}))["queues"] == ["billing"]
    assert (await bus.command(name="pay.cash"))["queues"] == ["messages"]
    assert (await bus.event(name="debug.more"))["queues"] == []
    assert invalid(await bus.post("/commands", name="pay.card", payload={})) == "payload"

    async with client(http.base_url, held.key) as mailer, client(http.base_url, held.revoked) as former:
        assert ids(await Queue(mailer, "mail").claim()) == ["paid-1"]
        problem(await Queue(mailer).post("claim"), 403, "forbidden")
        problem(await Queue(former, "mail").post("claim"), 401, "unauthorized")


async def check_deliveries(http):
    orders = Queue(http)
    await orders.send("new")
    await orders.send("new-in-stuck-group", group="stuck")
    deliveries = await orders.claim(100)
    assert ids(deliveries) == ["a/b", "behind-leased", "new", "binary"]
    assert (deliveries[0]["lease_seconds"], deliveries[-1]["payload_base64"]) == (SETTINGS["lease_seconds"], "AP8=")
    await orders.act_on_all(deliveries, "ack")

    assert await orders.repair("redrive", state="failed", group="stuck") == 1
    for expected in "rejected", "behind-rejected", "new-in-stuck-group":
        [delivery] = await orders.claim(100)
        assert delivery["operation_id"] == expected
        await orders.ack(delivery)


async def check_time_passing(http, service):
    orders, ticks, clock = Queue(http), Queue(http, "ticks"), Clock(service)
    clock.advance(7200)
    due = await orders.claim(100)
    assert [(delivery["operation_id"], delivery["attempt"]) for delivery in due] == [("retrying", 2), ("delayed", 1)]
    assert (await Queue(http, "lapsing").claim_one())["attempt"] == 2
    assert (await Queue(http, "expiring").message("expiring"))["error"]["cause"] == "expired"

    earlier, next_tick = ids(await ticks.messages()), answer(await http.get("/schedules/report"))["next_tick_at"]
    clock.advance(366 * DAY)

    async def ticked():
        return set(ids(await ticks.messages())) - set(earlier)

    async def removed():
        await service.queues.maintenance.run_once()
        return (await orders.read("completed")).status_code == 404

    [tick] = await until(ticked)
    assert tick >= f"schedule:report:{next_tick}"
    await until(removed)
    assert await orders.state("exhausted") == "failed"
