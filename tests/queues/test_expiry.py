"""`ttl_seconds`: too late is not delivered."""

from tests.support.api import ids


async def assert_expired(queue, operation_id):
    message = await queue.message(operation_id)
    assert (message["state"], message["error"]["cause"]) == ("failed", "expired")


async def test_an_expired_message_is_not_delivered_and_crowds_out_no_other(queue, clock, maintenance):
    await queue.send("stale", ttl_seconds=500)
    await queue.send("fresh", ttl_seconds=700)
    clock.advance(500)

    assert ids(await queue.claim(1)) == ["fresh"]

    await maintenance()
    await assert_expired(queue, "stale")


async def test_ttl_counts_from_when_the_message_was_first_due(queue, clock, maintenance):
    await queue.send("a", delay_seconds=1000, ttl_seconds=500)
    clock.advance(1400)
    await queue.release(await queue.claim_one())

    clock.advance(100)

    assert await queue.claim() == []
    await maintenance()
    await assert_expired(queue, "a")


async def test_ttl_never_cuts_a_lease_short(queue, clock, maintenance):
    delivery = await queue.deliver("a", ttl_seconds=100)
    clock.advance(200)
    await maintenance()
    assert await queue.state("a") == "leased"

    await queue.extend(delivery)
    clock.advance(200)
    await maintenance()

    assert await queue.state("a") == "leased"
    await queue.ack(delivery)


async def test_a_message_that_comes_back_too_late_expires(queue, clock, maintenance):
    sent = await queue.fill(3, ttl_seconds=200)
    retried, released, _lapsed = await queue.claim(3)
    await queue.retry(retried, delay_seconds=250)
    clock.advance(200)
    await queue.release(released)
    clock.advance(100)

    assert await queue.claim() == []

    await maintenance()
    for operation_id in sent:
        await assert_expired(queue, operation_id)


async def test_a_message_expires_in_a_paused_queue(queue, clock, maintenance):
    await queue.send("a", ttl_seconds=100)
    await queue.pause()
    clock.advance(100)

    await maintenance()

    await assert_expired(queue, "a")


async def test_a_member_that_expires_while_blocked_fails_in_its_place(queue, clock, maintenance):
    head = await queue.deliver("reserve", group="g")
    await queue.send("charge", group="g", ttl_seconds=100)
    await queue.send("ship", group="g")
    clock.advance(100)
    await maintenance()

    await queue.ack(head)

    assert await queue.claim() == []
    await maintenance()
    await assert_expired(queue, "charge")
    await queue.repair("redrive", state="failed")
    assert ids(await queue.claim(10)) == ["charge"]


async def test_a_redrive_starts_the_ttl_again(queue, clock, maintenance):
    await queue.send("a", ttl_seconds=500)

    for _ in range(2):
        clock.advance(500)
        await maintenance()
        await assert_expired(queue, "a")
        await queue.repair("redrive", state="failed")
        clock.advance(400)
        await queue.release(await queue.claim_one())
