"""What `/metrics` shows."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from leasebus.queues import depths
from leasebus.store.operations.depths import shallow
from tests.operations.conftest import ADMIN_KEY, grant
from tests.operations.scraping import Scrape, scrape
from tests.support.api import Queue, answer, client, envelope, problem
from tests.support.ports import free_port
from tests.support.process import ROOT, run
from tests.support.programs import need
from tests.support.servers import PostgreSQL
from tests.support.service import start
from tests.support.waiting import soon, until

on_sqlite = pytest.mark.databases("sqlite")
ALERTS = ROOT / "examples/prometheus/alerts.yml"


async def test_everything_that_happens_to_a_queue_is_counted_once(http, queue, clock):
    await queue.fill(5)
    await queue.send("a")
    answer(await queue.post("messages", **envelope("a")))
    problem(await queue.post("messages", **envelope("a", payload=1)), 409, "operation_conflict")
    acked, rejected, retried, released, extended, _ = await queue.claim(6, lease_seconds=100)
    await queue.ack(acked)
    await queue.ack(acked)
    await queue.reject(rejected)
    await queue.retry(retried, delay_seconds=1000)
    await queue.release(released, delay_seconds=1000)
    await queue.extend(extended, lease_seconds=1000)
    clock.advance(101)
    await queue.claim_one()

    scraped = await scrape(http)
    counters = {"sends": 6, "duplicates": 1, "conflicts": 1, "claims": 7, "lapses": 1}
    assert {name: scraped(f"{name}_total", queue="orders") for name in counters} == counters
    assert scraped.by("action", "settlements_total") == {"ack": 1, "reject": 1, "retry": 1, "release": 1, "extend": 1}


# Each way of counting: with the shallow queues, with the deeper ones, and by itself.
@pytest.mark.parametrize("limits", [(100, 200), (1, 100), (1, 2)])
async def test_depths_agree_with_the_queue(http, queue, clock, monkeypatch, limits):
    monkeypatch.setattr(depths, "_LIMITS", limits)
    await queue.fill(6)
    failed, *completed = await queue.claim(3)
    await queue.reject(failed)
    await queue.act_on_all(completed, "ack")
    await queue.claim(3, lease_seconds=5000)
    await queue.repair("cancel", operation_ids=await queue.fill(4))
    await queue.fill(5, delay_seconds=5000)
    await queue.fill(7, group="g", priority=0)
    clock.advance(1000)
    await queue.fill(6, priority=9)
    await Queue(http, "idle").configure()
    await Queue(http, "idle").pause()

    scraped = await scrape(http, lambda scraped: len(scraped.select("messages")) == 14)
    expected = {"failed": 1, "completed": 2, "leased": 3, "cancelled": 4, "delayed": 5, "blocked": 6, "ready": 7}
    assert scraped.by("state", "messages", queue="orders") == expected == await queue.counts()
    assert 1000 <= scraped("oldest_ready_seconds", queue="orders") < 1100
    assert scraped("messages", queue="idle") == scraped("oldest_ready_seconds", queue="idle") == 0
    assert scraped.by("queue", "paused") == {"idle": 1}


@on_sqlite
async def test_cheap_counts_are_always_fresh_and_costly_ones_rest(service, http, queue, monkeypatch):
    now, cost, counts, read = 1000.0, 0.001, 0, service.queues.database.read

    async def costly(operation, *arguments):
        nonlocal now, counts
        if operation is shallow and 0 in arguments[1]:  # the backlog, and not the tombstones
            now, counts = now + cost, counts + 1
        return await read(operation, *arguments)

    monkeypatch.setattr(depths, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(service.queues.database, "read", costly)
    for sent in range(1, 21):
        await queue.send()
        assert Scrape((await http.get("/metrics?wait_seconds=30")).text)("messages", state="ready") == sent

    cost, counts, began = 0.5, 0, now
    for _ in range(200):
        now += 2.5
        await http.get("/metrics?wait_seconds=30")
    assert 0.018 < counts * cost / (now - began) < 0.022


@on_sqlite
async def test_requests_commits_and_waiting_claims(http, queue, park):
    await asyncio.gather(*(queue.send() for _ in range(5)))
    await queue.act_on_all(await queue.claim(5), "ack")
    problem(await queue.read("missing"), 404, "not_found")
    await park(queue)

    scraped = await scrape(http)
    assert scraped("request_duration_seconds_count", operation="send", status="201") == 5
    assert scraped("request_duration_seconds_bucket", operation="getMessage", status="404", le="60.0") == 1
    assert 0 < scraped("request_duration_seconds_sum", operation="send") < 300
    assert scraped("commit_requests_sum", operation="send") == 5
    assert scraped("commit_requests_bucket", operation="settle", le="1.0") == 1
    assert scraped.by("operation", "commit_duration_seconds_sum").keys() == {"send", "claim", "settle"}
    assert scraped("waiting_claims") == 1


@on_sqlite
async def test_only_queues_that_exist_have_series(http, queue):
    async def ask_about(name):
        await Queue(http, name).claim()
        await http.get(f"/queues/{name}")
        await http.get(f"/{name}")
        await Queue(http, name).post("messages", name="no id")

    await queue.send()
    await Queue(http, "deleted").configure()
    answer(await http.delete("/queues/deleted"))
    await ask_about("ghost")

    scraped = await scrape(http)
    assert scraped.queues == {"orders"} and "ghost" not in scraped.text


@on_sqlite
@pytest.mark.settings(admin_key=ADMIN_KEY)
async def test_a_key_sees_the_series_of_the_queues_that_it_may_read(http, holder):
    for name in "billing.eu", "payroll":
        await Queue(http, name).send()

    narrow = await scrape(await holder(grant("read", queues=["billing.*"]), grant("send", queues=["*"])))
    assert {sample.labels.get("queue") for sample in narrow.samples} == {"billing.eu"}
    wide = await scrape(await holder(grant("read", queues=["*"])))
    assert wide.queues == {"billing.eu", "payroll"} and wide("waiting_claims") == 0


@on_sqlite
async def test_each_transport_shows_its_health(database_url):
    port = free_port()
    urls = {"well": f"http://127.0.0.1:{port}/queues/well/resume", "ill": f"http://127.0.0.1:{free_port()}/hook"}
    secret = "whsec_" + "A" * 32
    hooks = {name: {"type": "webhook", "queue": name, "url": url, "secret": secret} for name, url in urls.items()}
    async with start(database_url, port=port, transports=hooks) as service, client(service.url) as http:
        for name in hooks:
            await Queue(http, name).send()
        scraped = await scrape(
            http, lambda scraped: scraped("transport_relayed_total") and scraped("transport_up", transport="ill") == 0
        )
    assert scraped.by("transport", "transport_up", type="webhook", direction="outbound") == {"well": 1}
    assert scraped.by("transport", "transport_relayed_total") == {"well": 1}


async def test_a_scrape_and_the_pages_answer_while_the_database_does_not():
    with PostgreSQL() as server, server.database() as url:
        patient = start(url, admin_key=ADMIN_KEY, database_timeout_seconds=60)  # longer than `soon` waits
        async with patient as service, client(service.url, ADMIN_KEY) as http:
            await Queue(http).send()
            await scrape(http, lambda scraped: scraped("messages") == 1)
            with server.frozen():
                scraped = await scrape(http, lambda scraped: scraped("depths_age_seconds") > 1)
                assert scraped("messages") == scraped("sends_total") == 1
                await until(lambda: not service.queues.peers.current)
                for path in "/metrics?wait_seconds=0", "/transports", "/health", "/", "/dashboard/main.js":
                    assert (await soon(http.get(path))).status_code == 200


@on_sqlite
async def test_promtool_accepts_a_scrape_and_every_series_in_the_docs_and_alerts_is_in_it(http, queue):
    await queue.ack(await queue.deliver())
    text = (await http.get("/metrics", headers={"Accept-Encoding": "identity"})).text
    run(need("promtool"), "check", "metrics", input=text)

    def names(text):
        return {re.sub("_(bucket|count|sum)$", "", name) for name in re.findall(r"\bleasebus_\w+", text)}

    assert names(ALERTS.read_text()) <= names(text) == names((ROOT / "docs/monitoring.md").read_text())


def test_the_alerts_fire_when_they_should():
    run(need("promtool"), "check", "rules", "--lint-fatal", ALERTS)
    run(need("promtool"), "test", "rules", ALERTS.with_name("alerts.test.yml"))
