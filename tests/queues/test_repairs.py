"""Redrive, cancel and erase."""

import asyncio

import pytest

from leasebus.store.tables import metadata
from tests.support.api import Queue, answer, client, envelope, ids, invalid, problem
from tests.support.service import Clock, start
from tests.support.sql import execute
from tests.support.waiting import until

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


@pytest.mark.parametrize("repair", ["cancel", "erase"])
async def test_the_preview_and_the_answer_say_which_groups_move_on(queue, repair):
    for group in "held", "alone", "emptied", "spared":
        await queue.reject(await queue.deliver(f"{group}-1", group=group))
    for group in "held", "emptied", "spared":
        await queue.send_batch(envelope(f"{group}-{number}", group=group) for number in (2, 3))
    holding = [message["operation_id"] for message in await queue.messages() if message.get("holds_group")]
    assert holding == ["held-1", "emptied-1", "spared-1"]
    assert (await queue.message("held-1"))["holds_group"]

    chosen = ["held-1", "alone-1", "emptied-1", "emptied-2", "emptied-3", "spared-2"]
    repaired = answer(await queue.post(repair, operation_ids=chosen))

    assert repaired == {"count": 6, "more": False, "unblocked_groups": ["held"]}
    assert ids(await queue.claim(10)) == ["held-2"]
    assert answer(await queue.post("redrive", state="failed")) == {"count": 1, "more": False}


async def test_pausing_or_resuming_a_queue_that_does_not_exist_is_refused(queue, http):
    await queue.configure()
    deleted = Queue(http, "deleted")
    await deleted.configure()
    answer(await http.delete(deleted.path))

    for missing in Queue(http, "Orders"), deleted:
        for verb in "pause", "resume":
            problem(await missing.post(verb), 404, "not_found")

    assert [each["name"] for each in answer(await http.get("/queues"))["queues"]] == ["orders"]


@pytest.fixture
def ten_at_a_time(monkeypatch):
    """A repair looks at ten messages in each call."""
    monkeypatch.setattr("leasebus.queues.repairs.SCAN_ROWS", 10)
    monkeypatch.setattr("leasebus.queues.repairs._SELECT_UNTIL", 0)


async def begin_deleting(queue):
    await queue.fill(35)
    assert answer(await queue.http.delete(queue.path, params={"force": True})) == {"count": 10, "more": True}


async def test_a_forced_delete_that_is_not_repeated_finishes_by_itself_after_a_restart(database_url, ten_at_a_time):
    async with start(database_url) as service, client(service.url) as http:
        await begin_deleting(Queue(http))

    async with start(database_url) as service, client(service.url) as http:
        Clock(service).advance(10)

        async def deleted():
            return (await http.get("/queues/orders")).status_code == 404

        await until(deleted)
        await Queue(http).deliver()


async def test_an_abandoned_delete_spares_what_was_sent_after_it(queue, service, clock, ten_at_a_time):
    await begin_deleting(queue)
    clock.advance(1)
    later = await queue.fill(25)
    await service.queues.repairs.finish_deletes()
    assert await queue.counts() == {"ready": 50}  # its caller may yet repeat it

    clock.advance(10)
    await service.queues.repairs.finish_deletes()

    assert ids(await queue.claim(100)) == later


@pytest.mark.databases("sqlite")
async def test_resuming_a_queue_stops_its_delete(queue, service, clock, ten_at_a_time):
    await begin_deleting(queue)
    await queue.resume()

    clock.advance(10)
    await service.queues.repairs.finish_deletes()

    assert len(await queue.claim(100)) == 25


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


async def test_a_repair_too_large_for_one_call_says_so_and_the_next_calls_finish_it(queue, http, ten_at_a_time):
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
