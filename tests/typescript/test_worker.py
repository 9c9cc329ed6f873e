"""What becomes of a message, however its handler ends."""

import json

import pytest

from tests.support.api import Queue, answer, envelope, ids
from tests.support.waiting import until
from tests.typescript.messages import finished, reaches

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(600)]

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


async def test_each_ending_settles_its_message(work, queue):
    await queue.configure(max_attempts=2, backoff_seconds=0)
    for name in "fail", "reject", "unwritable", "huge", "constructor":
        await queue.send(name, name=name)
    await queue.send("query", name="fail", kind="query")
    await queue.send("echo", name="echo", payload=[2**70])
    await queue.send("retry", name="retry", payload=3600)
    await queue.send("snooze", name="snooze", payload=3600, max_attempts=1)

    await work(queues=["idle", "orders"])
    await reaches(queue, completed=1, failed=6, delayed=2)

    messages = {message["operation_id"]: message for message in await queue.messages()}
    failures = {id: message["error"] for id, message in messages.items() if message["state"] == "failed"}
    assert {id: failure["cause"] for id, failure in failures.items()} == {
        **dict.fromkeys(["fail", "huge", "constructor"], "attempts_exhausted"),
        **dict.fromkeys(["reject", "unwritable", "query"], "rejected"),
    }
    reasons = {id: failure["reason"] for id, failure in failures.items()}
    assert reasons["fail"].startswith("TypeError: No such pet.\n") and "chores.js" in reasons["fail"]
    assert "Caused by Error: No row." in reasons["fail"] and "s3cret" not in reasons["fail"]
    assert reasons["reject"].startswith("Reject: Declined")
    assert "`result.totals[1]` is NaN" in reasons["unwritable"]
    assert reasons["huge"].startswith("The ack was refused.")
    assert "no handler for constructor" in reasons["constructor"]
    assert messages["echo"]["result"] == [2**70]
    assert (messages["retry"]["attempt"], messages["snooze"]["attempt"]) == (1, 0)


async def test_what_a_handler_sends_is_stored_with_its_ack_or_not_at_all(work, queue, http):
    async def forward(operation_id, *sends, fails=False):
        payload = {"sends": sends, "fails": fails}
        await queue.send(operation_id, name="forward", payload=payload, traceparent=TRACEPARENT)
        return await finished(queue, operation_id)

    await work()
    own_id = {"to": "next", "name": "a", "operation_id": "own"}
    anonymous = {"to": "next", "name": "a"}
    on_the_bus = {"to": "commands", "name": "do"}, {"to": "events", "name": "did"}

    assert (await forward("good", own_id, *on_the_bus))["state"] == "completed"
    assert (await forward("undone", anonymous, fails=True))["state"] == "failed"
    conflict = await forward("conflict", anonymous, own_id | {"payload": 1})
    assert "A message that the handler sent was refused" in conflict["error"]["reason"]
    assert "at most 1000 messages" in (await forward("many", *[anonymous] * 1001))["error"]["reason"]

    [own] = await Queue(http, "next").claim(10)
    assert (own["operation_id"], own["metadata"], own["traceparent"]) == ("own", {}, TRACEPARENT)
    command, event = await Queue(http, "messages").claim(10)
    assert (command["kind"], event["kind"]) == ("command", "event")
    assert event["metadata"] == {"correlation_id": "good", "causation_id": "good"}


async def test_a_send_after_the_handlers_end_throws(script, queue):
    await queue.send()

    await script("""
        let context;
        await new Worker(client, ["orders"], (_, given) => void (context = given)).drain();
        assert.throws(() => context.publish({ name: "late" }), /The handler has ended/);
    """)


async def test_no_more_are_held_than_slow_handlers_can_start(work, queue):
    await queue.fill(5, name="wait")

    worker = await work(concurrency=3)
    await worker.says("started", 3)
    assert await queue.counts() == {"leased": 3, "ready": 2}
    worker.proceed()
    await worker.says("started", 5)


async def test_quick_handlers_share_claims_and_acks(work, queue, relay):
    sent = await queue.fill(2000, name="echo")

    worker = await work(relay.url, concurrency=2, name="quick")
    await reaches(queue, completed=2000)

    assert worker.output.split()[1::2] == sent
    assert len(relay.to("/claim")) < 500 and len(relay.to("/receipts/batch")) < 500  # 1,000 each if held to two
    assert json.loads(relay.to("/claim")[0].body)["worker"] == "quick"


async def test_what_was_claimed_ahead_is_released_when_handlers_slow_down(work, queue):
    quick = [envelope(name="echo") for _ in range(400)]
    await queue.send_batch([*quick[:200], envelope(name="wait"), *quick[200:]])

    worker = await work(concurrency=1)
    await worker.says("started")
    await reaches(queue, completed=200, leased=1, ready=200)

    assert {delivery["attempt"] for delivery in await queue.claim(200)} == {1}


async def test_a_timeout_aborts_the_handler_and_retries_only_once_it_has_ended(work, queue):
    await queue.configure(max_attempts=1)
    for ending in "throw", "return", "linger":
        await queue.send(ending, name="listen", payload=ending)
    await queue.send("unaware", name="wait")

    worker = await work(timeoutSeconds=0.1)
    await worker.says("aborted: timeout", 3)
    await reaches(queue, failed=2, leased=2)
    worker.proceed()
    await reaches(queue, failed=3, completed=1)

    assert {each["error"]["reason"] for each in await queue.messages(state="failed")} == {"The handler timed out."}
    assert ids(await queue.messages(state="completed")) == ["unaware"]


async def test_a_lost_lease_aborts_the_handler_and_the_worker_carries_on(work, queue):
    await queue.send("erased", name="listen", payload="return")

    worker = await work(leaseSeconds=1, concurrency=1)
    await worker.says("started")
    answer(await queue.post("erase", operation_ids=["erased"]))
    await worker.says("aborted: lease_lost")
    await queue.send("next", name="echo")

    assert (await finished(queue, "next"))["state"] == "completed"
    assert await queue.state("erased") == "cancelled"


async def test_progress_shows_even_while_the_handler_blocks(work, queue):
    async def progress():
        return (await queue.message("busy")).get("progress")

    await queue.send("verbose", name="wait", payload="x" * 5000)
    await queue.send("busy", name="block", payload={"rows": 2**60})

    worker = await work(name="importer", concurrency=1)

    assert await until(progress) == {"rows": 2**60}
    assert (await queue.message("busy"))["worker"] == "importer"
    assert "`progress` must be at most 4 KiB" in (await finished(queue, "verbose"))["error"]["reason"]
    worker.proceed()
    assert (await finished(queue, "busy"))["state"] == "completed"


async def test_a_cancel_stops_a_handler_that_listens_and_one_that_does_not_completes(work, queue):
    for ending in "throw", "return":
        await queue.send(ending, name="listen", payload=ending)
    await queue.send("unaware", name="wait")
    worker = await work(leaseSeconds=1.5)
    await worker.says("started", 3)

    answer(await queue.post("cancel", operation_ids=["throw", "return", "unaware"], leased=True))
    await worker.says("aborted: cancelled", 2)
    await reaches(queue, cancelled=2, leased=1)
    worker.proceed()

    await reaches(queue, cancelled=2, completed=1)
