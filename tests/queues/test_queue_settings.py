"""Creating, configuring, pausing and deleting a queue."""

import asyncio

from tests.support.api import Queue, answer, envelope, ids, problem

NO_LIMITS = {"limits": {}}
DEFAULTS = {
    "lease_seconds": 300,
    "max_attempts": 10,
    "backoff_seconds": 2,
    "max_backoff_seconds": 900,
    "retention_seconds": 7 * 86400,
}


async def test_put_creates_a_queue_and_changes_only_the_settings_given(queue):
    await queue.configure()
    assert (await queue.describe())["settings"] == NO_LIMITS | DEFAULTS

    await queue.configure(lease_seconds=1.5)
    await queue.configure(max_attempts=3, lease_seconds=None)

    assert (await queue.describe())["settings"] == NO_LIMITS | DEFAULTS | {"lease_seconds": 1.5, "max_attempts": 3}


async def test_concurrent_changes_to_different_settings_all_stand(queue):
    await asyncio.gather(queue.send(), *(queue.configure(**{name: 7}) for name in DEFAULTS))

    assert (await queue.describe())["settings"] == NO_LIMITS | dict.fromkeys(DEFAULTS, 7)


async def test_a_setting_is_in_force_at_once(queue):
    await queue.deliver()
    await queue.send()

    await queue.configure(lease_seconds=45)

    assert (await queue.claim_one())["lease_seconds"] == 45


async def test_a_paused_queue_accepts_and_settles_but_delivers_nothing(queue, http):
    delivery = await queue.deliver()

    await queue.pause()
    await queue.pause()
    await queue.configure(max_attempts=3)

    await queue.send("a")
    await queue.ack(delivery)
    await Queue(http, "other").deliver()
    assert (await queue.describe())["paused"]
    assert await queue.claim() == []

    await queue.resume()
    assert ids(await queue.claim()) == ["a"]


async def test_a_queue_is_not_deleted_while_it_holds_unfinished_or_failed_messages(queue, http):
    async def assert_refused():
        problem(await http.delete(queue.path), 409, "queue_not_empty")

    await queue.send("a", delay_seconds=3600)
    await assert_refused()
    await queue.repair("cancel", state="delayed")
    await queue.send("b")
    await assert_refused()
    delivery = await queue.claim_one()
    await assert_refused()
    await queue.reject(delivery)
    await assert_refused()
    await queue.repair("redrive", state="failed")
    await queue.ack(await queue.claim_one())

    assert (await http.delete(queue.path)).is_success

    problem(await http.get(queue.path), 404, "not_found")
    problem(await http.delete(queue.path), 404, "not_found")
    assert answer(await http.get("/queues"))["queues"] == []


async def test_a_forced_delete_leaves_nothing_for_the_next_queue_of_that_name(queue, http, one_of_each):
    other = Queue(http, "other")
    await other.send("ready")
    await queue.configure(max_attempts=1)
    await queue.pause()

    deleted = answer(await http.delete(queue.path, params={"force": True}))

    assert (deleted["count"], deleted["more"]) == (len(one_of_each), False)
    problem(await http.get(queue.path), 404, "not_found")
    await queue.deliver("completed", group="g")
    assert await queue.counts() == {"leased": 1}
    assert (await queue.describe())["settings"] == NO_LIMITS | DEFAULTS
    assert await other.counts() == {"ready": 1}


async def test_a_send_that_races_a_delete_is_not_lost(queue, http):
    for _ in range(15):
        await queue.configure()

        deleted, sent = await asyncio.gather(http.delete(queue.path), queue.post("messages", **envelope()))

        assert deleted.status_code < 500
        assert (await queue.counts())["ready"] == 1
        delivery = await queue.claim_one()
        assert delivery["operation_id"] == answer(sent, 201)["operation_id"]
        await queue.ack(delivery)


async def test_a_lease_that_is_out_follows_a_raised_max_attempts(queue, clock, maintenance):
    await queue.configure(max_attempts=1)
    await queue.deliver("a")

    await queue.configure(max_attempts=2)
    clock.advance(301)

    assert (await queue.claim_one())["attempt"] == 2
    clock.advance(301)
    await queue.configure(max_attempts=3)
    await maintenance()
    assert (await queue.message("a"))["error"]["cause"] == "attempts_exhausted"


async def test_a_lease_that_is_out_follows_a_lowered_max_attempts(queue, clock):
    await queue.deliver("a")

    await queue.configure(max_attempts=1)
    clock.advance(301)

    assert await queue.claim() == []
    assert await queue.state("a") == "failed"
