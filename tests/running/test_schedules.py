"""Pausing a schedule, running it at once, and seeing how its runs go."""

import asyncio

import pytest

from tests.bus.api import Bus, type_path
from tests.running.conftest import on_sqlite
from tests.support.api import answer, ids, invalid, problem
from tests.support.service import set_clock

HOURLY = {"cron": "0 * * * *", "queue": "orders", "message": {"name": "pets.feed"}}


@pytest.fixture
async def hour_passes(both, clocks):
    """The clock starts at 08:30."""
    await set_clock("2040-06-01T08:30Z", *both)

    async def hour_passes():
        clocks.advance(3600)
        await asyncio.gather(*(service.bus.schedules.run_once() for service in both))

    return hour_passes


async def put(http, **changes):
    return answer(await http.put("/schedules/feed", json=HOURLY | changes))


async def get(http):
    return answer(await http.get("/schedules/feed"))


def hours(messages):
    return [id[-9:-7] for id in ids(messages)]


async def test_a_pause_holds_through_a_redeploy_and_its_ticks_are_not_made_up(http, queue, other, hour_passes):
    await put(http)
    await hour_passes()
    paused = answer(await other.http.post("/schedules/feed/pause"))
    assert (paused["paused"], paused.get("next_tick_at")) == (True, None)
    await hour_passes()
    assert (await put(http))["paused"]
    await hour_passes()

    assert answer(await http.post("/schedules/feed/resume"))["next_tick_at"] == "2040-06-01T12:00:00Z"
    await hour_passes()

    assert hours(await queue.messages()) == ["09", "12"]
    problem(await http.post("/schedules/fed/pause"), 404, "not_found")


async def test_overlap_skip_sends_nothing_while_the_last_run_is_unfinished(http, queue, other, hour_passes):
    await put(http, overlap="skip")
    await hour_passes()
    await hour_passes()  # ready
    delivery = await queue.claim_one(lease_seconds=7200)
    await hour_passes()  # leased
    problem(await http.post("/schedules/feed/run"), 409, "wrong_state")
    await queue.retry(delivery, delay_seconds=3600.5)
    await hour_passes()  # delayed
    await hour_passes()
    await queue.reject(await queue.claim_one())

    schedule = await get(other.http)
    assert (schedule["last_tick_at"][11:13], schedule["last_skipped_at"][11:13]) == ("09", "13")
    assert (schedule["last_run"]["state"], hours([schedule["last_run"]])) == ("failed", ["09"])
    await hour_passes()
    assert hours(await queue.messages()) == ["14", "09"]


async def test_a_run_is_sent_at_once_is_safe_to_repeat_and_moves_no_tick(http, queue, other, hour_passes):
    await put(http, overlap="skip")

    runs = await asyncio.gather(
        *(via.post("/schedules/feed/run", json={"operation_id": "now"}) for via in (http, other.http))
    )

    assert sorted(answer(run)["duplicate"] for run in runs) == [False, True]
    schedule = await get(http)
    assert (schedule.get("last_tick_at"), schedule["next_tick_at"]) == (None, "2040-06-01T09:00:00Z")
    assert schedule["last_run"].items() >= {"operation_id": "now", "queue": "orders", "state": "ready"}.items()
    await queue.ack(await queue.claim_one())
    answer(await http.post("/schedules/feed/pause"))
    assert answer(await http.post("/schedules/feed/run"))["operation_id"] == (await queue.claim_one())["operation_id"]
    assert invalid(await http.post("/schedules/feed/run", json={"operation_id": ""})) == "operation_id"


@on_sqlite
async def test_the_last_run_of_an_event_shows_the_copy_that_failed(http, hour_passes):
    bus = Bus(http)
    for name in "audit", "mail":
        await bus.route(name, "event")
    await put(http, queue=None, message={"name": "day.ended", "kind": "event"})
    await hour_passes()

    await bus.queue("audit").ack(await bus.queue("audit").claim_one())
    await bus.queue("mail").reject(await bus.queue("mail").claim_one())

    assert (await get(http))["last_run"].items() >= {"queue": "mail", "state": "failed"}.items()


@pytest.mark.databases("postgresql")
async def test_every_instance_shows_why_a_message_is_refused_until_it_passes(http, other, hour_passes):
    await put(http)
    await Bus(http).register("pets.feed", kind="event")
    await hour_passes()
    for via in http, other.http:
        assert "kind" in (await get(via))["error"]

    answer(await http.delete(type_path("pets.feed")), 204)
    await hour_passes()

    for via in http, other.http:
        assert "error" not in await get(via)
