"""Redrive, cancel and erase."""

import asyncio

import pytest

from leasebus.store.tables import metadata
from tests.support.api import Queue, answer, client, envelope, ids, invalid
from tests.support.service import Clock, start
from tests.support.sql import execute

REPAIRS = ["redrive", "cancel", "erase"]


async def states(queue):
    return {message["operation_id"]: message["state"] for message in await queue.messages()}


async def test_a_repair_without_ids_or_a_state_is_refused(queue, one_of_each):
    for repair in REPAIRS:
        invalid(await queue.post(repair))
        invalid(await queue.post(repair, name="order.place"))
        nothing = await queue.post(repair, operation_ids=[])
        assert nothing.status_code == 422 or answer(nothing)["count"] == 0

    assert await queue.counts() == dict.fromkeys(one_of_each, 1)


async def test_redrive_takes_only_failed_messages(queue, one_of_each):
    assert await queue.repair("redrive", operation_ids=[*one_of_each, "unknown"]) == 1

    assert await states(queue) == {state: state for state in one_of_each} | {"failed": "ready"}


async def test_redrive_gives_fresh_attempts(queue):
    await queue.send("a", max_attempts=2, payload=[1])

    for _ in range(2):
        for attempt in 1, 2:
            delivery = await queue.claim_one()
            assert (delivery["attempt"], delivery["payload"]) == (attempt, [1])
            await queue.retry(delivery, delay_seconds=0)
        assert await queue.repair("redrive", state="failed") == 1


async def test_cancel_spares_leased_and_completed_messages(queue, one_of_each):
    assert await queue.repair("cancel", operation_ids=one_of_each) == 4

    spared = {"leased": "leased", "completed": "completed"}
    assert await states(queue) == dict.fromkeys(one_of_each, "cancelled") | spared


async def test_erase_cancels_what_is_not_completed_and_keeps_the_ids(queue, one_of_each):
    assert await queue.repair("erase", operation_ids=one_of_each) == len(one_of_each)

    assert await states(queue) == dict.fromkeys(one_of_each, "cancelled") | {"completed": "completed"}
    for operation_id in one_of_each:
        assert "secret" not in (await queue.read(operation_id)).text
        for payload in "secret", "anything else":
            assert answer(await queue.post("messages", **envelope(operation_id, payload=payload)))["duplicate"]
    assert await queue.claim() == []


async def test_nothing_erased_stays_in_any_table_or_comes_back_with_a_receipt(queue, database_url):
    async def stored():
        return repr([await execute(database_url, table.select()) for table in metadata.sorted_tables])

    await queue.ack(await queue.deliver("done", metadata={"k": "secret"}), result="secret")
    await queue.retry(await queue.deliver("busy", payload="secret"), reason="secret", delay_seconds=0)
    delivery = await queue.claim_one()
    assert "secret" in await stored()

    await queue.repair("erase", operation_ids=["done", "busy"])

    assert (await queue.act(delivery, "ack", result="secret")).status_code == 409
    assert "secret" not in await stored()


@pytest.mark.parametrize("repair", REPAIRS)
async def test_a_repair_takes_what_its_preview_showed(queue, http, repair):
    other = Queue(http, "other")
    for each in queue, other:
        await each.send_batch(envelope(name=name, version=version) for name in "ab" for version in (1, 2, 2))
        await each.act_on_all(await each.claim(10), "reject")
    selector = {"state": "failed", "name": "a", "version": 2, "cause": "rejected"}
    preview = ids(await queue.messages(**selector))

    assert await queue.repair(repair, **selector) == len(preview) == 2

    changed = [operation_id for operation_id, state in (await states(queue)).items() if state != "failed"]
    assert sorted(changed) == sorted(preview)
    assert await other.counts() == {"failed": 6}


async def test_cancelling_by_state_does_not_chase_a_group_as_it_moves_on(queue):
    await queue.fill(5, group="g")

    assert await queue.repair("cancel", state="ready") == 1

    assert await queue.counts() == {"cancelled": 1, "ready": 1, "blocked": 3}


async def test_a_large_redrive_takes_each_message_once_while_workers_fail_them_again(queue):
    await queue.fill(2500)
    while deliveries := await queue.claim(1000):
        await queue.act_on_all(deliveries, "reject")

    redrive = asyncio.create_task(queue.post("redrive", state="failed"))
    while not redrive.done():
        if deliveries := await queue.claim(200):
            await queue.act_on_all(deliveries, "reject")

    outcome = answer(redrive.result())
    assert outcome["count"] == 2500 or (outcome["more"] and outcome["count"] < 2500)


async def test_a_message_is_either_claimed_or_cancelled(queue):
    sent = await queue.fill(60)

    cancelled, *claims = await asyncio.gather(
        queue.repair("cancel", operation_ids=sent), *(queue.claim(5) for _ in range(6))
    )

    deliveries = [delivery for claim in claims for delivery in claim]
    assert cancelled + len(deliveries) == 60
    assert sorted(ids(await queue.messages(state="leased"))) == sorted(ids(deliveries))


async def test_a_repair_too_large_for_one_call_says_so_and_the_next_calls_finish_it(queue, http, monkeypatch):
    monkeypatch.setattr("leasebus.queues.repairs.SCAN_ROWS", 10)
    monkeypatch.setattr("leasebus.queues.repairs._SELECT_UNTIL", 0)
    await queue.fill(25, name="spared")
    await queue.fill(25, name="chosen")

    assert answer(await queue.post("cancel", state="ready", name="chosen")) == {"count": 0, "more": True}
    assert await queue.repair("cancel", state="ready", name="chosen") == 25
    assert await queue.repair("erase", state="cancelled") == 25

    calls = [answer(await http.delete(queue.path, params={"force": True}))]
    while calls[-1]["more"]:
        calls.append(answer(await http.delete(queue.path, params={"force": True})))
    assert len(calls) > 1 and sum(call["count"] for call in calls) == 50


@pytest.mark.databases("sqlite")
@pytest.mark.manual_maintenance
@pytest.mark.parametrize("cut_short", ["_SELECT_UNTIL", "_CHANGE_UNTIL"])
async def test_the_calls_of_a_large_erase_do_not_read_again_what_is_erased(meter, monkeypatch, cut_short):
    async with start(meter.url) as service, client(service.url) as http:
        queue = Queue(http)
        await queue.fill(1000, payload="secret")
        while deliveries := await queue.claim(20):
            await queue.act_on_all(deliveries, "ack")
        Clock(service).advance(600)
        monkeypatch.setattr("leasebus.queues.repairs.SCAN_ROWS", 100)
        monkeypatch.setattr("leasebus.queues.repairs._MAX_SELECTED", 100)
        monkeypatch.setattr("leasebus.store.operations.state_rows.CHUNK_ROWS", 50)
        monkeypatch.setattr(f"leasebus.queues.repairs.{cut_short}", 0)

        calls, work = [], []
        while not calls or calls[-1]["more"]:
            before = await meter.rows_read()
            calls.append(answer(await queue.post("erase", state="completed")))
            work.append(await meter.rows_read() - before)

        assert sum(call["count"] for call in calls) == 1000
        assert all(call["count"] for call in calls[:-1]) and max(work) < 1.5 * work[0]
        assert "secret" not in repr(await queue.messages(limit=1000))


@pytest.mark.databases("sqlite")
@pytest.mark.manual_maintenance
async def test_a_resumed_erase_takes_a_tombstone_dated_before_its_bookmark(queue, clock, monkeypatch):
    await queue.fill(4, payload="secret")
    late, *others = await queue.claim(4)
    clock.advance(5)
    await queue.act_on_all(others, "ack")
    monkeypatch.setattr("leasebus.queues.repairs.SCAN_ROWS", 2)
    monkeypatch.setattr("leasebus.queues.repairs._MAX_SELECTED", 2)
    assert (await queue.post("erase", state="completed")).json()["more"]
    clock.advance(-2)  # a step of the clock, or a commit that took as long
    await queue.ack(late)

    await queue.repair("erase", state="completed")

    assert "secret" not in repr(await queue.messages())
