"""What a claim takes, in which order, and what becomes of a lease that lapses."""

import asyncio
from datetime import datetime, timedelta, timezone

from tests.support.api import Queue, envelope, ids


async def test_a_queue_that_does_not_exist_is_empty(queue):
    assert await queue.claim() == []


async def test_a_claim_takes_one_by_default_and_no_more_than_asked(queue):
    sent = await queue.fill(5)

    assert ids((await queue.post("claim")).json()["deliveries"]) == sent[:1]
    assert ids(await queue.claim(2)) == sent[1:3]
    assert ids(await queue.claim(10)) == sent[3:]
    assert await queue.claim(10) == []


async def test_order_is_priority_then_lapsed_leases_then_due_time_then_acceptance(queue, clock):
    await queue.send("lapsed")
    await queue.claim(lease_seconds=900)
    await queue.send("lowest", priority=0)
    await queue.send("due-last", delay_seconds=600)
    await queue.send("due-later", delay_seconds=300)
    await queue.send_batch([envelope("z"), envelope("a")])
    await queue.send("m")
    await queue.send("higher", priority=5, delay_seconds=950)
    await queue.send("highest", priority=9)
    await queue.send("not-due", priority=9, delay_seconds=9000)
    clock.advance(1000)

    claimed = await queue.claim(1) + await queue.claim(3) + await queue.claim(10)

    assert ids(claimed) == ["highest", "higher", "lapsed", "z", "a", "m", "due-later", "due-last", "lowest"]


async def test_a_message_keeps_its_priority_when_it_comes_back(queue, clock):
    await queue.send_batch(envelope(str(priority), priority=priority) for priority in range(10))
    descending = list("9876543210")

    for action in "release", "retry", "extend":
        deliveries = await queue.claim(10)
        assert ids(deliveries) == descending
        await queue.act_on_all(deliveries[::-1], action)
        clock.advance(1000)

    assert ids(await queue.claim(10)) == descending


async def test_a_delay_is_kept(queue, clock):
    await queue.send("a", delay_seconds=600.5)

    clock.advance(500)
    assert await queue.claim() == []
    assert await queue.state("a") == "delayed"

    clock.advance(100.5)
    assert await queue.state("a") == "ready"
    assert ids(await queue.claim()) == ["a"]


async def test_available_at_is_judged_by_the_database_clock_in_any_offset(queue, clock):
    clock.advance(30 * 86400)
    now = datetime.fromisoformat((await queue.deliver())["sent_at"])
    west, east = (timezone(timedelta(hours=hours)) for hours in (-9.5, 13))
    await queue.send("past", available_at=(now - timedelta(minutes=2)).astimezone(east).isoformat())
    await queue.send("future", available_at=(now + timedelta(minutes=2)).astimezone(west).isoformat())

    assert ids(await queue.claim(10)) == ["past"]
    clock.advance(120)
    assert ids(await queue.claim(10)) == ["future"]


async def test_a_lapsed_lease_makes_the_message_claimable_again(queue, clock):
    first = await queue.deliver("a")

    clock.advance(200)
    assert await queue.claim() == []
    clock.advance(100)
    assert await queue.state("a") == "ready"
    second = await queue.claim_one()

    assert (second["attempt"], second["sent_at"]) == (2, first["sent_at"])
    assert second["receipt"] != first["receipt"]


async def test_a_message_that_is_never_answered_fails_and_crowds_out_no_other(queue, clock, maintenance):
    await queue.configure(max_attempts=3)
    await queue.send("poison")
    for attempt in 1, 2, 3:
        assert (await queue.claim_one())["attempt"] == attempt
        clock.advance(300)
    await queue.send("next")

    assert ids(await queue.claim(1)) == ["next"]

    await maintenance()
    poison = await queue.message("poison")
    assert (poison["state"], poison["attempt"], poison["error"]["cause"]) == (
        "failed",
        3,
        "attempts_exhausted",
    )


async def test_a_message_may_set_its_own_attempt_limit(queue, clock):
    await queue.configure(max_attempts=2)
    await queue.send_batch([envelope("1", max_attempts=1), envelope("2"), envelope("3", max_attempts=3)])

    for expected in "123", "23", "3", "":
        assert sorted(ids(await queue.claim(10))) == list(expected)
        clock.advance(300)


async def test_concurrent_claims_share_nothing_and_each_gets_its_own_terms(queue, http):
    other = Queue(http, "other")
    sent = await queue.fill(55) + await other.fill(55)
    terms = [(source, size) for size in range(1, 11) for source in (queue, other)]

    claims = await asyncio.gather(*(source.claim(size, lease_seconds=100 * size) for source, size in terms))

    assert sorted(operation_id for claim in claims for operation_id in ids(claim)) == sorted(sent)
    for (source, size), claim in zip(terms, claims, strict=True):
        assert [(each["queue"], each["lease_seconds"]) for each in claim] == [(source.name, 100 * size)] * size
