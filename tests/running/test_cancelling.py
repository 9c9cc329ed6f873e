"""Cancelling a message while it is leased."""

import asyncio

import pytest

from leasebus.queues import repairs
from tests.running.conftest import on_sqlite
from tests.support.api import answer, ids, problem
from tests.support.waiting import soon


async def ask_to_stop(queue, *operation_ids):
    return answer(await queue.post("cancel", operation_ids=operation_ids, leased=True))


async def test_only_a_cancel_with_leased_reaches_a_leased_message_and_extend_then_says_so(queue, other):
    delivery = await queue.deliver("running")
    await queue.send("waiting")
    assert await queue.repair("cancel", operation_ids=["running"]) == 0
    assert "cancel_requested" not in answer(await queue.act(delivery, "extend"))

    assert await ask_to_stop(other, "running", "waiting") == {"count": 2, "more": False, "cancel_requested": 1}

    assert answer(await queue.act(delivery, "extend"))["cancel_requested"] is True
    claimed = answer(await queue.post("claim", settle=[{"receipt": delivery["receipt"], "action": "extend"}]))
    assert claimed["settled"][0]["cancel_requested"] is True
    message = await queue.message("running")
    assert (message["state"], message["cancel_requested"]) == ("leased", True)
    assert await queue.state("waiting") == "cancelled"
    assert await ask_to_stop(queue, "running") == {"count": 0, "more": False}


async def test_an_ack_completes_it_and_any_other_answer_cancels_it(queue):
    actions = ["ack", "reject", "retry", "release"]
    deliveries = [await queue.deliver(action) for action in actions]
    await ask_to_stop(queue, *actions)

    for action, delivery in 2 * list(zip(actions, deliveries, strict=True)):  # a repeat is safe, as ever
        answer(await queue.act(delivery, action), 204)

    assert [await queue.state(action) for action in actions] == ["completed", "cancelled", "cancelled", "cancelled"]
    assert "error" not in await queue.message("reject")
    problem(await queue.act(deliveries[2], "ack"), 409, "already_settled")
    assert await queue.claim() == []


async def test_a_lapse_cancels_it_before_and_after_maintenance_has_seen_that(queue, clock, maintenance):
    await queue.configure(max_attempts=1)
    await queue.send("export")
    delivery = await queue.claim_one(worker="w1")
    await ask_to_stop(queue, "export")
    await queue.extend(delivery, lease_seconds=600)
    await queue.configure(max_attempts=5)
    clock.advance(400)
    assert await queue.state("export") == "leased"
    clock.advance(400)

    for _ in range(2):
        assert await queue.claim() == []
        for action in "extend", "ack":
            problem(await queue.act(delivery, action), 409, "lease_lost")
        message = await queue.message("export")
        assert message["state"] == "cancelled"
        assert [(error["cause"], error["worker"]) for error in message["errors"]] == [("lease_lapsed", "w1")]
        await maintenance()
    assert await queue.repair("redrive", operation_ids=["export"]) == 0


async def test_a_repeat_of_its_claim_does_not_deliver_it_again(queue):
    sent = await queue.fill(2)
    await queue.claim(2, claim_id="lost")

    await ask_to_stop(queue, sent[0])

    assert ids(await queue.claim(2, claim_id="lost")) == sent[1:]


@pytest.mark.parametrize(
    ("limits", "fields"),
    [({}, {"group": "g"}), ({"max_leased": 1}, {}), ({"per_tenant": {"max_leased": 1}}, {"tenant": "acme"})],
    ids=["group", "limit", "tenant"],
)
async def test_it_keeps_its_group_and_its_slot_until_it_has_stopped(queue, clock, park, limits, fields):
    await queue.configure(limits=limits)
    first, second, third = await queue.fill(3, **fields)
    delivery = await queue.claim_one()

    assert "unblocked_groups" not in await ask_to_stop(queue, first)
    waiting = await park(queue, 3)
    await queue.release(delivery)
    assert ids(await soon(waiting)) == [second]

    await ask_to_stop(queue, second)
    waiting = await park(queue, 3)
    clock.advance(301)
    assert ids(await soon(waiting)) == [third]
    assert await queue.counts() == {"cancelled": 2, "leased": 1}


@on_sqlite
async def test_a_selection_by_state_ends_though_its_messages_stay_leased(queue, monkeypatch):
    monkeypatch.setattr(repairs, "_MAX_SELECTED", 4)
    monkeypatch.setattr(repairs, "SCAN_ROWS", 4)
    await queue.fill(11)
    await queue.claim(10)

    assert await queue.repair("cancel", state="leased") == 0
    assert await soon(queue.repair("cancel", state="leased", leased=True)) == 10
    assert await queue.counts() == {"leased": 10, "ready": 1}


async def test_none_slips_from_a_cancel_by_being_extended_or_handed_back(queue, other):
    await queue.fill(60)
    deliveries = await queue.claim(60)

    async def work(delivery):
        while not answer(await queue.act(delivery, "extend")).get("cancel_requested"):
            pass
        await queue.release(delivery)

    cancel = other.repair("cancel", operation_ids=ids(deliveries), leased=True)
    await soon(asyncio.gather(cancel, *map(work, deliveries[:30]), *map(queue.release, deliveries[30:])))

    assert await queue.counts() == {"cancelled": 60}
