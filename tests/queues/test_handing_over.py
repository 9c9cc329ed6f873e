"""A send to an empty queue stores its message already leased to a waiting claim. Nobody can tell."""

import asyncio
import time
from datetime import datetime, timedelta

import pytest

from leasebus.model.errors import Unavailable
from leasebus.queues import peers
from leasebus.store.operations import claiming, sending
from tests.production.helpers import instance, on_servers, parked
from tests.support.api import Queue, answer, envelope, ids, problem
from tests.support.waiting import soon, until


@pytest.fixture
def transactions(service, monkeypatch):
    """The sends and claims that reach the database."""
    monkeypatch.setattr(peers, "_JOIN_SECONDS", 60)  # a slow poll must not make it doubt that it is alone
    database, write, seen = service.queues.database, service.queues.database.write, []

    def noting(operation, *arguments, **options):
        if operation in (sending.send, claiming.lease):
            seen.append(operation.__name__)
        return write(operation, *arguments, **options)

    database.write = noting
    return seen


@pytest.fixture
def stand_by(service, queue, park, transactions):
    """Parks a claim, and returns once the service knows that the queue is empty."""

    async def stand_by(max_messages=1, **options):
        await queue.configure()
        claim = await park(queue, max_messages, **options)
        claims = service.queues.claims
        await until(lambda: not claims.lookout.scan(claims._lines[queue.name]))
        transactions.clear()
        return claim

    return stand_by


def timeless(answered):
    kept = {name: value for name, value in answered.items() if name not in ("receipt", "queue") and name[-3:] != "_at"}
    return kept | {"errors": [error["cause"] for error in answered.get("errors", ())]}


async def test_the_delivery_and_the_message_are_those_of_a_claim(
    queue, http, stand_by, transactions, clock, maintenance
):
    usual = Queue(http, "usual")
    for fields in [
        {"payload": [1], "metadata": {"a": 1}, "priority": 9, "kind": "event", "version": 2},
        {"payload_base64": "AA==", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"},
        {"max_attempts": 1},
        {"ttl_seconds": 50},
        {"ttl_seconds": 150},
    ]:
        claim = await stand_by(lease_seconds=100)
        sent = await queue.send(**fields)
        [delivery] = await soon(claim)
        assert transactions == ["send"]
        await usual.send(sent, **fields)

        assert timeless(delivery) == timeless(await usual.claim_one(lease_seconds=100))
        start, end = (datetime.fromisoformat(delivery[name]) for name in ("sent_at", "lease_expires_at"))
        assert end - start == timedelta(seconds=100)
        for seconds in 0, 60, 60, 60:
            clock.advance(seconds)
            await maintenance()
            assert timeless(await queue.message(sent)) == timeless(await usual.message(sent))
        for each in queue, usual:
            await each.repair("cancel", operation_ids=[sent])


async def test_a_batch_is_dealt_in_the_order_of_delivery(queue, stand_by, transactions):
    first, second = await stand_by(2), await stand_by()

    await queue.send_batch(
        [
            envelope("delayed", priority=9, delay_seconds=3600),
            envelope("first"),
            envelope("second"),
            envelope("urgent", priority=5),
            envelope("left"),
        ]
    )

    assert (ids(await soon(first)), ids(await soon(second))) == (["urgent", "first"], ["second"])
    assert transactions == ["send"]
    assert ids(await queue.claim(10)) == ["left"]


@pytest.mark.settings(max_body_bytes=30_000)
async def test_a_delivery_is_cut_at_the_limit_of_an_answer(queue, stand_by):
    claim = await stand_by(100)

    sent = await queue.fill(100)

    taken = ids(await soon(claim))
    assert 0 < len(taken) < 100
    assert taken + ids(await queue.claim(100)) == sent


async def test_a_send_that_brings_nothing_due_leaves_the_claim_waiting(queue, stand_by):
    await queue.ack(await queue.deliver("old"))
    claim = await stand_by()

    answer(await queue.post("messages", **envelope("old")), 200)
    refused = await queue.post("messages/batch", messages=[envelope("with-it"), envelope("old", payload=1)])
    problem(refused, 409, "operation_conflict")
    await queue.send("later", delay_seconds=3600)
    await queue.pause()
    await queue.send("paused")

    assert await queue.state("paused") == "ready"
    await queue.resume()
    assert ids(await soon(claim)) == ["paused"]


async def test_a_repeated_claim_gets_what_was_handed_to_its_original(queue, stand_by):
    claim = await stand_by(claim_id="once")
    await queue.send("a")
    assert await soon(claim) == await queue.claim(claim_id="once")

    twins = [await stand_by(claim_id="twice") for _ in range(2)]
    await queue.send("b")
    await queue.send("c")

    assert [ids(each) for each in await soon(asyncio.gather(*twins))] == [["b"], ["b"]]


async def test_on_an_empty_queue_only_a_claim_that_cannot_wait_asks(queue, stand_by, park, transactions):
    await stand_by()

    await park(queue)
    assert transactions == []
    assert await queue.claim() == []
    assert transactions == ["lease"]


async def test_a_grouped_send_leaves_the_claim_to_its_own_transaction(queue, stand_by, transactions):
    claim = await stand_by()

    sent = await queue.send(group="g")

    assert ids(await soon(claim)) == [sent]
    assert transactions == ["send", "lease"]


async def test_a_send_of_unknown_outcome_fails_the_claims_that_it_drew_and_no_other(queue, service, stand_by):
    drawn, spared = await stand_by(claim_id="c"), await stand_by()
    database, write = service.queues.database, service.queues.database.write

    async def losing_the_answer(operation, *arguments, **options):
        result = await write(operation, *arguments, **options)
        if operation is sending.send:
            database.write = write
            database.on_doubt()
            raise Unavailable("The connection broke.")
        return result

    database.write = losing_the_answer
    problem(await queue.post("messages", **envelope("a")), 503, "unavailable")

    with pytest.raises(AssertionError, match="unavailable"):
        await soon(drawn)
    assert ids(await queue.claim(claim_id="c")) == ["a"]
    await queue.send("b")
    assert ids(await soon(spared)) == ["b"]


async def test_a_step_of_the_databases_clock_is_followed(queue, service, database, stand_by, clock, monkeypatch):
    await queue.send("a", delay_seconds=50)
    (await stand_by()).cancel()
    await until(lambda: not service.queues.claims.waiting)

    if database == "sqlite":
        monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 51 * 10**9)
    else:
        clock.advance(51, wake=False)

    assert ids(await until(queue.claim)) == ["a"]


@pytest.mark.databases("sqlite")
async def test_a_look_that_fails_is_made_again(queue, service, park):
    database, read = service.queues.database, service.queues.database.read

    async def failing_once(operation, *arguments, **options):
        if operation is claiming.first_due:
            database.read = read
            raise Unavailable("The connection broke.")
        return await read(operation, *arguments, **options)

    await queue.send("a", delay_seconds=0.5)
    database.read = failing_once
    claim = await park(queue)
    await until(lambda: database.read is read)
    service.queues.claims.lookout.sweep()

    assert ids(await soon(claim)) == ["a"]


@on_servers
async def test_with_another_instance_the_database_decides(database_url, monkeypatch):
    async with instance(database_url) as here, instance(database_url) as there:
        await here.configure()
        claim = await parked(here)
        await until(lambda: here.service.queues.claims._lines[here.name].floors.lowest)
        monkeypatch.setattr(there.service.queues._peers, "tell", lambda changes: None)  # as if hints were on their way

        await there.send("first")
        await here.send("second")
        assert ids(await soon(claim)) == ["first"]
        await there.send("urgent", priority=9)
        assert ids(await here.claim(2)) == ["urgent", "second"]
