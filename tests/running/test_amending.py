"""Correcting a failed message where it stands."""

import pytest

from tests.bus.api import Bus
from tests.running.conftest import on_sqlite
from tests.support.api import answer, envelope, ids, invalid, problem
from tests.support.sql import execute


async def amend(queue, operation_id="charge", **body):
    return await queue.post("amend", operation_id=operation_id, **body)


async def test_an_amended_message_keeps_its_place_and_waits_for_a_redrive(queue, other):
    charge = await queue.deliver("charge", payload={"amont": 5}, metadata={"by": "web"}, group="order-7", priority=2)
    await queue.send("ship", group="order-7")
    await queue.reject(charge, reason="No amount.")
    before = await queue.message("charge")

    answer(await amend(other, payload={"amount": 5}), 204)

    after = await queue.message("charge")
    original = {"payload": {"amont": 5}, "metadata": {"by": "web"}}
    assert after == before | {"payload": {"amount": 5}, "original": original, "amended_at": after["amended_at"]}
    assert await queue.claim() == []
    await queue.repair("redrive", operation_ids=["charge"])
    [again] = await queue.claim(2)
    assert (again["payload"], again["metadata"]) == ({"amount": 5}, {"by": "web"})
    await queue.ack(again)
    assert ids(await queue.claim()) == ["ship"]


async def test_the_first_original_stays_the_identity_until_it_is_erased(queue, database_url):
    sent = envelope("charge", payload_base64="c2VjcmV0")
    await queue.reject(await queue.deliver(**sent))
    answer(await amend(queue, metadata={"fixed": 1}), 204)
    assert (await queue.message("charge"))["payload_base64"] == "c2VjcmV0"
    answer(await amend(queue, payload=None), 204)

    message = await queue.message("charge")
    assert (message["payload"], message["metadata"]) == (None, {"fixed": 1})
    assert message["original"] == {"payload_base64": "c2VjcmV0", "metadata": {}}
    assert [each["duplicate"] for each in await queue.send_batch([sent, sent])] == [True, True]
    problem(await queue.post("messages", **envelope("charge", metadata={"fixed": 1})), 409, "operation_conflict")

    await queue.repair("erase", operation_ids=["charge"])
    assert not {"original", "amended_at"} & (await queue.message("charge")).keys()
    assert await execute(database_url, "SELECT count(*) FROM leasebus_notes WHERE length(body) > 0") == [(0,)]


@on_sqlite
async def test_the_producer_of_an_amended_command_can_still_wait_for_its_outcome(http):
    bus = Bus(http)
    queue = bus.queue("messages")
    await bus.command("charge", payload="typo")
    await queue.reject(await queue.claim_one())
    answer(await amend(queue, payload="right"), 204)
    await queue.repair("redrive", state="failed")
    await queue.ack(await queue.claim_one(), result="charged")

    assert answer(await bus.post("/commands", "charge", payload="typo", wait=5))["result"] == "charged"


@pytest.mark.manual_maintenance
async def test_a_late_ack_of_the_old_payload_no_longer_completes_it(queue, clock):
    late = await queue.deliver("charge", payload="typo", max_attempts=1)
    clock.advance(301)

    answer(await amend(queue, payload="right"), 204)

    problem(await queue.act(late, "ack"), 409, "lease_lost")
    message = await queue.message("charge")
    assert (message["state"], len(message["errors"])) == ("failed", 1)


@on_sqlite
@pytest.mark.settings(max_payload_bytes=1024)
async def test_it_is_checked_like_a_send_and_only_a_failed_message_takes_it(queue, http):
    delivery = await queue.deliver("charge", payload={})
    assert "leased" in problem(await amend(queue, payload={}), 409, "wrong_state")["detail"]
    await queue.reject(delivery)
    await Bus(http).register(kind="command", schema={"type": "object", "required": ["amount"]})

    assert invalid(await amend(queue, payload={})).startswith("payload")
    assert invalid(await amend(queue)) == "payload"
    assert invalid(await amend(queue, metadata=5)) == "metadata"
    assert invalid(await amend(queue, payload={"amount": 1}, priority=9)) == "priority"
    problem(await amend(queue, payload={"amount": "9" * 1024}), 413, "too_large")
    problem(await amend(queue, "other", payload={"amount": 1}), 404, "not_found")
    assert "original" not in await queue.message("charge")
