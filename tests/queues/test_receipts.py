"""The five actions, and why a stale worker never settles another's delivery."""

import asyncio
import json
import re
from datetime import datetime

from tests.support.api import Queue, answer, client, ids, problem
from tests.support.service import start

SETTLING = ["ack", "reject", "retry", "release"]
ACTIONS = [*SETTLING, "extend"]


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


async def assert_lost(queue, delivery):
    before = (await queue.read(delivery["operation_id"])).content
    for action in ACTIONS:
        problem(await queue.act(delivery, action), 409, "lease_lost")
    assert (await queue.read(delivery["operation_id"])).content == before


async def test_ack_completes_and_keeps_the_result(queue, clock):
    await queue.ack(await queue.deliver("a"), result={"invoice": 7})
    clock.advance(3600)

    message = await queue.message("a")
    assert (message["state"], message["attempt"], message["result"]) == ("completed", 1, {"invoice": 7})
    assert seconds_between(message["sent_at"], message["finished_at"]) >= 0
    assert await queue.claim() == []


async def test_reject_fails_for_good(queue, clock):
    await queue.reject(await queue.deliver("a"), reason="no such customer")
    clock.advance(3600)

    message = await queue.message("a")
    assert message["state"] == "failed"
    assert (message["error"]["cause"], message["error"]["reason"]) == ("rejected", "no such customer")
    assert await queue.claim() == []


async def test_retry_waits_its_delay_and_fails_on_the_last_attempt(queue, clock):
    await queue.retry(await queue.deliver("a", max_attempts=2), delay_seconds=5000)
    clock.advance(4900)
    assert await queue.state("a") == "delayed"
    clock.advance(100)

    await queue.retry(await queue.claim_one(), reason="still down")

    message = await queue.message("a")
    assert (message["state"], message["attempt"]) == ("failed", 2)
    assert (message["error"]["cause"], message["error"]["reason"]) == ("attempts_exhausted", "still down")


async def test_backoff_doubles_with_jitter_up_to_its_ceiling(queue, clock):
    await queue.configure(backoff_seconds=1000, max_backoff_seconds=6000)
    await queue.fill(20)

    for nominal in 1000, 2000, 4000, 6000, 6000:
        deliveries = await queue.claim(20)
        await queue.act_on_all(deliveries, "retry")
        now = deliveries[0]["lease_expires_at"]
        delays = [300 + seconds_between(now, each["available_at"]) for each in await queue.messages()]
        assert nominal / 2 <= min(delays) < max(delays) - 1
        assert max(delays) <= min(nominal * 1.5, 6000) + 60
        clock.advance(max(delays))


async def test_a_hundred_retries_overflow_nothing_and_the_last_five_errors_are_kept(queue, clock):
    await queue.send("a", max_attempts=1000)

    for attempt in range(1, 101):
        await queue.retry(await queue.claim_one(), reason=f"error {attempt}")
        clock.advance(900)

    message = await queue.message("a")
    assert (message["state"], message["attempt"]) == ("ready", 100)
    errors = sorted((error["attempt"], error["reason"]) for error in message["errors"])
    assert errors == [(attempt, f"error {attempt}") for attempt in range(96, 101)]


async def test_release_spends_no_attempt(queue, clock):
    first = await queue.deliver("a", max_attempts=1)
    await queue.release(first)
    second = await queue.claim_one()
    await assert_lost(queue, first)

    await queue.release(second, delay_seconds=600)
    clock.advance(500)
    assert await queue.state("a") == "delayed"
    clock.advance(100)

    assert second["attempt"] == (await queue.claim_one())["attempt"] == 1


async def test_extend_counts_from_now_and_defaults_to_the_lease_as_claimed(queue, clock):
    await queue.send(max_attempts=1)
    delivery = await queue.claim_one(lease_seconds=1000)
    claimed_until = delivery["lease_expires_at"]
    clock.advance(500)

    assert 4500 <= seconds_between(claimed_until, await queue.extend(delivery, lease_seconds=5000)) < 4600
    clock.advance(2000)
    assert 2500 <= seconds_between(claimed_until, await queue.extend(delivery)) < 2600
    clock.advance(900)

    assert await queue.counts() == {"leased": 1}
    await queue.ack(delivery)


async def test_a_settled_receipt_repeats_its_action_and_refuses_the_others(queue):
    await queue.fill(4)

    for action, delivery in zip(SETTLING, await queue.claim(4), strict=True):
        field = {"ack": "result", "reject": "reason"}.get(action, "delay_seconds")
        first, second = (3600, 0) if field == "delay_seconds" else ("first", "second")
        answer(await queue.act(delivery, action, **{field: first}), 204)
        settled = await queue.message(delivery["operation_id"])

        answer(await queue.act(delivery, action, **{field: second}), 204)
        for other in set(ACTIONS) - {action}:
            problem(await queue.act(delivery, other), 409, "already_settled")

        assert await queue.message(delivery["operation_id"]) == settled


async def test_of_rival_actions_on_one_receipt_one_wins(queue):
    delivery = await queue.deliver("a")

    responses = await asyncio.gather(*(queue.act(delivery, action) for action in ["ack", "reject"] * 5))

    expected = [204, 409] if await queue.state("a") == "completed" else [409, 204]
    assert [response.status_code for response in responses] == expected * 5


async def test_a_receipt_works_past_the_end_of_its_lease(queue, clock, maintenance):
    await queue.configure(backoff_seconds=900)
    sent = await queue.fill(5)
    deliveries = await queue.claim(5)
    clock.advance(3600)
    await maintenance()

    for action, delivery in zip(ACTIONS, deliveries, strict=True):
        await queue.act_on_all([delivery], action)

    assert [await queue.state(each) for each in sent] == ["completed", "failed", "delayed", "ready", "leased"]


async def test_finished_work_is_not_recorded_as_failed(queue, clock, maintenance):
    delivery = await queue.deliver("a", max_attempts=1)
    clock.advance(300)
    await maintenance()
    assert await queue.state("a") == "failed"

    await queue.ack(delivery, result="late")

    message = await queue.message("a")
    assert (message["state"], message["result"], message.get("error")) == ("completed", "late", None)


async def test_a_receipt_is_lost_to_the_next_claim_whatever_its_holder_does(queue, clock):
    first = await queue.deliver()
    clock.advance(300)
    second = await queue.claim_one()

    await assert_lost(queue, first)
    await queue.ack(second)
    await assert_lost(queue, first)


async def test_a_receipt_is_lost_to_a_redrive(queue):
    first = await queue.deliver()
    await queue.reject(first)
    await queue.repair("redrive", state="failed")

    await assert_lost(queue, first)
    assert (await queue.claim_one())["attempt"] == first["attempt"]
    await assert_lost(queue, first)


async def test_a_receipt_is_lost_to_a_cancellation(queue, clock):
    delivery = await queue.deliver("a")
    clock.advance(300)

    assert await queue.repair("cancel", operation_ids=["a"]) == 1

    await assert_lost(queue, delivery)


async def test_a_receipt_does_not_pass_to_a_later_message_of_the_same_id(queue, http, clock, maintenance):
    cleaned_up = await queue.deliver("a")
    await queue.ack(cleaned_up)
    clock.advance(8 * 86400)
    await maintenance()
    await assert_lost(queue, cleaned_up)

    deleted = await queue.deliver("a")
    await assert_lost(queue, cleaned_up)
    assert (await http.delete(queue.path, params={"force": True})).is_success
    await assert_lost(queue, deleted)

    await queue.deliver("a")
    await assert_lost(queue, deleted)


async def test_a_receipt_is_url_safe_and_no_edit_of_it_is_a_receipt(queue):
    receipt = (await queue.deliver("a"))["receipt"]
    assert re.fullmatch(r"[A-Za-z0-9._~-]+", receipt)

    # Not the last character, where an encoding may have bits to spare.
    edits = [receipt[:i] + "AB"[receipt[i] == "A"] + receipt[i + 1 :] for i in range(len(receipt) - 1)]
    for edit in [*edits, receipt[:-4], receipt + "AAAA", "1", "é", "%00"]:
        problem(await queue.act({"receipt": edit}, "ack"), 404, "not_found")

    assert await queue.state("a") == "leased"


async def test_a_receipt_outlives_the_process_but_means_nothing_to_another_database(database_url, tmp_path):
    async with start(database_url) as service, client(service.url) as http:
        delivery = await Queue(http).deliver("a")

    async with start(f"sqlite:///{tmp_path}/other.db") as service, client(service.url) as http:
        await Queue(http).deliver("a")
        problem(await Queue(http).act(delivery, "ack"), 404, "not_found")

    async with start(database_url) as service, client(service.url) as http:
        await Queue(http).ack(delivery)


async def test_reporting_a_failure_never_fails_on_its_reason(queue, http):
    for reason, kept in [
        ("Traceback:\r\n\t\x1b[31m'%s' é", "Traceback:\r\n\t\x1b[31m'%s' é"),
        ("nul \x00", "nul "),
        ("lone \ud800", "lone "),
        ("", ""),
        ("x" * 100_000, "x" * 8000),
        ("x" + "🐈" * 5000, "x" + "🐈" * 2000),
    ]:
        alone, batched = await queue.deliver(), await queue.deliver(max_attempts=1)
        items = [{"receipt": batched["receipt"], "action": "retry", "reason": reason}]
        answer(
            await http.post(f"/receipts/{alone['receipt']}/reject", content=json.dumps({"reason": reason})),
            204,
        )
        answer(await http.post("/receipts/batch", content=json.dumps({"items": items})))

        for operation_id in ids([alone, batched]):
            stored = (await queue.message(operation_id))["error"].get("reason") or ""
            assert stored.startswith(kept)
            assert len(stored.encode(errors="replace")) <= 8192


async def test_the_items_of_a_batch_succeed_or_fail_one_by_one(queue, http, clock):
    stale = await queue.deliver("reclaimed")
    clock.advance(300)
    await queue.claim_one()
    acked, retried, extended = [await queue.deliver(name) for name in ("acked", "retried", "extended")]
    elsewhere = await Queue(http, "other").deliver()
    items = [
        {"receipt": acked["receipt"], "action": "ack", "result": 1},
        {"receipt": "garbled", "action": "ack"},
        {"receipt": stale["receipt"], "action": "ack"},
        {"receipt": acked["receipt"], "action": "ack", "result": 2},
        {"receipt": acked["receipt"], "action": "reject"},
        {"receipt": retried["receipt"], "action": "retry", "delay_seconds": 3600},
        {"receipt": elsewhere["receipt"], "action": "reject"},
        {"receipt": extended["receipt"], "action": "extend", "lease_seconds": 3900},
    ]

    results = answer(await http.post("/receipts/batch", json={"items": items}))["results"]

    assert [result["status"] for result in results] == [204, 404, 409, 204, 409, 204, 204, 200]
    assert [result["code"] for result in results if result.get("detail")] == [
        "not_found",
        "lease_lost",
        "already_settled",
    ]
    assert seconds_between(extended["lease_expires_at"], results[-1]["lease_expires_at"]) >= 3600
    assert (await queue.message("acked"))["result"] == 1
    assert await queue.counts() == {"leased": 2, "completed": 1, "delayed": 1}
