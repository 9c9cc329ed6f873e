import asyncio
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from leasebus.client import (
    AsyncClient,
    Bus,
    Kind,
    MessageFailed,
    Metadata,
    Reject,
    Retry,
    Snooze,
    State,
    Unauthorized,
    UnexpectedAnswer,
    Worker,
    envelope,
    event,
    retry_on,
)
from tests.client.relay import BAD_GATEWAY, LOSE_ANSWER, NEVER_ANSWER
from tests.client.shelter import Adopt, Adopted, ListPets, Pet
from tests.support.waiting import PATIENCE, soon, until

PROBLEM = b'{"type":"about:blank","title":"Error","status":500,"code":"internal_error","detail":"A fault."}'
INTERNAL_ERROR = b"HTTP/1.1 500 Error\r\ncontent-length: %d\r\n\r\n%b" % (len(PROBLEM), PROBLEM)


async def handled(bus, client, handler=None, message=None):
    """The message as it stands after one pass of a worker."""
    if handler:
        bus.handler(handler)
    sent = await client.send("messages", message or envelope("pet.adopt"))
    await Worker(bus).drain()
    return await client.get_message("messages", sent.operation_id)


async def counts(client, queue="messages"):
    return (await client.get_queue(queue)).counts


class Abort(BaseException): ...


@pytest.mark.parametrize("error", [LookupError, SystemExit, asyncio.CancelledError, Abort])
async def test_an_exception_retries_with_the_queues_backoff_and_its_traceback(bus, client, error):
    async def adopt(command: Adopt):
        raise error("gone")

    await client.put_queue("messages", backoff_seconds=600)
    message = await handled(bus, client, adopt)
    assert message.state is State.DELAYED
    assert message.errors[0].reason.splitlines()[0].endswith(f"{error.__name__}: gone")
    assert ", in adopt\n" in message.errors[0].reason


@pytest.mark.parametrize("error", [StopIteration, asyncio.CancelledError, SystemExit])
async def test_a_sync_handler_may_raise_what_a_future_cannot_carry(bus, client, error):
    def adopt(command: Adopt):
        raise error("gone")

    message = await handled(bus, client, adopt, envelope("pet.adopt", max_attempts=1))
    assert f"{error.__name__}: gone" in message.error.reason


@pytest.mark.parametrize("error", [Reject("No such pet."), ExceptionGroup("", [Reject("No such pet.")])])
async def test_reject_fails_at_once(bus, client, error):
    def adopt(command: Adopt):
        raise error

    bus.middleware(retry_on(Reject))
    message = await handled(bus, client, adopt)
    assert (message.state, message.attempt, "No such pet." in message.error.reason) == (State.FAILED, 1, True)


@pytest.mark.parametrize("base", [Retry, Snooze])
async def test_an_outcome_that_cannot_be_read_still_spends_the_attempt(bus, client, base):
    @dataclass
    class Throttled(base):  # its `__init__` does not call that of its base
        vendor: str

    async def adopt(command: Adopt, metadata):
        if not calls:
            calls.append(metadata.attempt)
            raise Throttled("bank")

    calls = []
    message = await handled(bus, client, adopt)
    assert (message.state, message.attempt) == (State.DELAYED, 1)
    assert "Throttled" in message.errors[0].reason


async def test_any_failure_of_a_query_fails_at_once(bus, client):
    def list_pets(query: ListPets):
        raise ConnectionError

    message = await handled(bus, client, list_pets, envelope("pet.list", kind=Kind.QUERY))
    assert (message.state, message.attempt) == (State.FAILED, 1)


async def test_snoozing_spends_no_attempt_and_sends_nothing(bus, client, clock):
    attempts = []

    async def adopt(command: Adopt, metadata):
        attempts.append(metadata.attempt)
        if len(attempts) == 1:
            await bus.events.publish(Adopted())
            raise Snooze(timedelta(minutes=1))

    message = await handled(bus, client, adopt, envelope("pet.adopt", max_attempts=1))
    assert (message.state, message.errors) == (State.DELAYED, [])
    clock.advance(60)
    assert (await Worker(bus).drain(), attempts) == (1, [1, 1])


@pytest.mark.parametrize(("delay", "seconds"), [(timedelta(hours=1), 3600), (Decimal("1.5"), 1.5), (-0.2, 0)])
def test_a_delay_may_be_computed(delay, seconds):
    assert Retry(delay_seconds=delay).delay_seconds == Snooze(delay).seconds == seconds


@pytest.mark.parametrize("delay", ["5", float("nan"), float("inf"), timedelta.max, datetime.now()])
def test_what_is_not_a_delay_fails_where_it_is_written(delay):
    with pytest.raises((TypeError, ValueError), match="`delay_seconds` must be"):
        Retry(delay_seconds=delay)


async def test_a_handler_sees_no_context_variable_of_the_one_before(bus, client):
    tenant, seen = ContextVar("tenant", default=None), []

    @bus.handler
    async def adopt(command: Adopt):
        seen.append(tenant.get())
        tenant.set("north")

    for queue in "ab":
        await client.send(queue, envelope("pet.adopt"))
    working = asyncio.create_task((worker := Worker(bus, ["a", "b"], concurrency=1)).run())
    await until(lambda: len(seen) == 2)
    worker.stop()
    await working
    assert seen == [None, None]


async def test_a_long_traceback_keeps_the_error_and_its_last_frames(bus, client, caplog):
    caplog.set_level("CRITICAL")  # pytest-xdist cannot pass on a log that holds half a surrogate pair

    def deeper(depth):
        try:
            return deeper(depth - 1) if depth else 1 / 0
        except Exception as error:
            raise ValueError(f"level {depth} \ud800") from error

    def adopt(command: Adopt):
        deeper(60)

    reason = (await handled(bus, client, adopt)).errors[0].reason
    assert reason.startswith("ValueError: level 60") and reason.endswith("level 60 \\ud800\n")


@pytest.mark.parametrize(("payload", "complaint"), [({"pet_id": "secret"}, "payload.pet_id"), (b"secret", "binary")])
async def test_a_payload_that_does_not_fit_is_rejected_and_not_logged(bus, client, caplog, payload, complaint):
    def adopt(command: Adopt): ...

    message = await handled(bus, client, adopt, envelope("pet.adopt", payload))
    assert complaint in message.error.reason
    assert complaint in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize("error", [Retry("busy", delay_seconds=100), ConnectionError("busy")])
async def test_a_named_exception_or_middleware_retries(bus, client, clock, error):
    bus.middleware(retry_on(ConnectionError, delay_seconds=100))

    def adopt(command: Adopt, metadata: Metadata):
        if metadata.attempt == 1:
            raise error

    message = await handled(bus, client, adopt)
    assert (message.state, "busy" in message.errors[0].reason) == (State.DELAYED, True)
    clock.advance(50)
    assert await Worker(bus).drain() == 0
    clock.advance(50)
    assert await Worker(bus).drain() == 1
    assert (await counts(client)).completed == 1


@pytest.mark.parametrize("name", ["pet.adopt", "pet.list", "unknown"])
async def test_a_message_without_a_handler_is_retried(bus, client, name):
    def adopt(command: Adopt): ...

    bus.registry.add(ListPets)
    await client.put_queue("messages", backoff_seconds=600)
    message = await handled(bus, client, adopt, envelope(name, version=2 if name == "pet.adopt" else 1))
    assert message.state is State.DELAYED
    assert f"no handler here for {name}" in message.errors[0].reason


async def test_a_refused_follow_up_rejects_and_sends_none(bus, client):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted())
        await bus.events.publish(Adopted(), operation_id="taken")

    await bus.events.publish(Adopted(pet_id=1), operation_id="taken", delay_seconds=600)
    message = await handled(bus, client, adopt)
    assert "A message that the handler sent was refused" in message.error.reason
    assert len((await client.list_messages("messages")).messages) == 2


@pytest.mark.parametrize(
    ("count", "options", "complaint"),
    [
        (1001, {}, "at most 1,000"),
        (1, {"priority": 99}, "`priority`"),
        (1, {"group": "x" * 200}, "`group`"),
        pytest.param(
            1, {"metadata": {"a": "x" * 500}}, "`metadata`", marks=pytest.mark.settings(max_metadata_bytes=500)
        ),
        pytest.param(200, {}, "at most 20,000 bytes", marks=pytest.mark.settings(max_body_bytes=20_000)),
    ],
)
async def test_a_send_past_a_limit_fails_where_it_is_written(bus, client, count, options, complaint):
    went_on = []

    async def adopt(command: Adopt):
        for _ in range(count):
            await bus.events.publish(Adopted(), **options)
        went_on.append(command)

    message = await handled(bus, client, adopt)
    assert (complaint in message.error.reason, message.attempt, went_on) == (True, 1, [])


@pytest.mark.settings(max_metadata_bytes=200_000)
async def test_a_handler_may_send_up_to_a_limit_that_was_raised(bus, client):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted(), metadata={"a": "x" * 100_000}, delay_seconds=600)

    assert (await handled(bus, client, adopt)).state is State.COMPLETED


async def test_a_follow_up_that_is_not_json_rejects(bus, client):
    @event("pet.weighed")
    class Weighed(BaseModel, ser_json_inf_nan="constants"):
        kilograms: float

    async def adopt(command: Adopt):
        await bus.events.publish(Weighed(kilograms=float("nan")))

    message = await handled(bus, client, adopt)
    assert (message.state, message.attempt) == (State.FAILED, 1)


async def test_a_result_that_does_not_fit_rejects(bus, client):
    async def adopt(command: Adopt):
        return {"kilograms": float("nan")}

    assert "`result" in (await handled(bus, client, adopt)).error.reason


@pytest.mark.settings(max_payload_bytes=50)
async def test_a_refused_result_is_not_a_reject(bus, client):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted())
        return Pet(pet_id=10**90)

    await client.put_queue("messages", backoff_seconds=600)
    message = await handled(bus, client, adopt)
    assert (message.state, "`result` is 102 bytes" in message.errors[0].reason) == (State.DELAYED, True)


async def test_an_ack_that_is_too_large_for_a_proxy_is_not_a_reject(bus, client, relay):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted())
        return Pet(pet_id=1)

    await client.put_queue("messages", backoff_seconds=600)
    bus.connect(relay.url)
    too_large = b"HTTP/1.1 413 Content Too Large\r\ncontent-length: 0\r\n\r\n"
    relay.fault = lambda request: too_large if b'"ack"' in request.body else None
    message = await handled(bus, client, adopt)
    assert (message.state, "proxy's limit" in message.errors[0].reason) == (State.DELAYED, True)


async def test_an_ack_that_gets_no_answer_is_not_a_reject(bus, client, relay):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted())

    bus.messages.client = AsyncClient(relay.url, retry_seconds=0)
    relay.fault = lambda request: BAD_GATEWAY if b'"ack"' in request.body else None
    assert (await handled(bus, client, adopt)).state is State.LEASED
    assert len(relay.to("/receipts/batch")) == 1


async def test_a_stale_worker_settles_and_sends_nothing(bus, client, clock, caplog):
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted())
        clock.advance(60)
        assert await client.claim("messages")

    message = await handled(bus, client, adopt)
    assert (message.state, message.attempt, (await counts(client)).ready) == (State.LEASED, 2, 0)
    assert "could not be settled" in caplog.text


async def test_of_a_claim_whose_answer_is_read_late_only_what_nobody_else_took_is_handled(bus, http, relay, clock):
    started = []

    @bus.handler
    async def adopt(command: Adopt, metadata):
        started.append(metadata.operation_id)

    for id in "taken", "kept":
        await bus.commands.dispatch(Adopt(), operation_id=id)
    answer = (await http.post("/queues/messages/claim", json={"max_messages": 2, "lease_seconds": 30})).content
    clock.advance(60)
    await http.post("/queues/messages/claim")

    def answer_late(request):
        relay.fail_next()
        time.sleep(0.2)  # as a handler that blocks the event loop does
        return b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(answer), answer)

    relay.fault = answer_late
    await bus.close()
    bus.connect(relay.url)
    await Worker(bus, lease_seconds=0.3).drain()
    assert started == ["kept"]


async def test_concurrency_is_bounded_over_all_queues_and_an_idle_queue_takes_none(bus, client, work):
    running, most, go = set(), [], asyncio.Event()

    @bus.handler
    async def adopt(command: Adopt, metadata):
        running.add(metadata.operation_id)
        most.append(len(running))
        await go.wait()
        running.remove(metadata.operation_id)

    for queue in "ab":
        await client.send_batch(queue, [envelope("pet.adopt") for _ in range(20)])
    worker, task = work(bus, ["idle", "a", "b"], concurrency=3)
    await until(lambda: len(running) == 3)
    assert (await counts(client, "a")).leased <= 3
    go.set()
    await until(lambda: len(most) == 40)
    worker.stop()
    await soon(task)

    assert max(most) == 3
    assert [(await counts(client, queue)).completed for queue in "ab"] == [20, 20]


async def test_a_wide_worker_fills_its_slots_and_handles_each_message_once(bus, client, work):
    started, full = [], asyncio.Event()

    @bus.handler
    async def adopt(command: Adopt):
        started.append(command.pet_id)
        if len(started) == 201:
            full.set()
        await full.wait()

    await client.send_batch("messages", [envelope("pet.adopt", {"pet_id": number}) for number in range(500)])
    worker, task = work(bus, concurrency=201)
    await until(lambda: len(started) >= 500)
    worker.stop()
    await soon(task)
    assert (sorted(started), (await counts(client)).completed) == (list(range(500)), 500)


async def test_sync_handlers_get_a_thread_each(bus, client):
    together = threading.Barrier(50, timeout=PATIENCE)

    @bus.handler
    def adopt(command: Adopt):
        together.wait()

    await client.send_batch("messages", [envelope("pet.adopt") for _ in range(50)])
    await Worker(bus, concurrency=50).drain()
    assert (await counts(client)).completed == 50


async def test_stopping_finishes_running_handlers_and_releases_those_that_outlast_the_grace(bus, client, work):
    started, go = [], asyncio.Event()

    @bus.handler
    async def adopt(command: Adopt):
        started.append(command)
        await (go if command.pet_id == 1 else asyncio.Event()).wait()

    async def one_completed():
        return (await counts(client)).completed

    quick, stuck, unclaimed = [(await bus.commands.dispatch(Adopt(pet_id=n))).operation_id for n in (1, 2, 3)]
    worker, task = work(bus, concurrency=2)
    await until(lambda: len(started) == 2)
    worker.stop()
    go.set()
    await until(one_completed)
    worker.stop()
    await soon(task)

    after = [await client.get_message("messages", id) for id in (quick, stuck, unclaimed)]
    assert [(each.state, each.attempt) for each in after] == [(State.COMPLETED, 1), (State.READY, 0), (State.READY, 0)]


async def test_stopping_hands_back_what_an_unanswered_claim_took(bus, client, relay, work):
    async def leased():
        return (await counts(client)).leased == 2

    await client.send_batch("messages", [envelope("pet.adopt") for _ in range(2)])
    await bus.close()
    bus.connect(relay.url)
    relay.fail_next(NEVER_ANSWER)
    _, task = work(bus)
    await until(leased)
    task.cancel()
    await asyncio.wait([task], timeout=PATIENCE)
    assert [each.attempt for each in await client.claim("messages", max_messages=5)] == [1, 1]


@pytest.mark.parametrize("fault", [LOSE_ANSWER, INTERNAL_ERROR], ids=["lost", "internal"])
async def test_an_outage_is_waited_out(bus, client, relay, work, fault):
    done = asyncio.Event()

    @bus.handler
    async def adopt(command: Adopt):
        done.set()

    await client.send("messages", envelope("pet.adopt"))
    bus.messages.client = AsyncClient(relay.url, retry_seconds=0)
    relay.fail_next(fault)
    worker, task = work(bus, lease_seconds=600)
    assert await soon(done.wait())
    worker.stop()
    await soon(task)


async def test_a_proxys_not_found_is_a_wrong_url_at_first_and_an_outage_later(bus, client, relay, work):
    not_found, done = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n", []

    @bus.handler
    async def adopt(command: Adopt):
        done.append(command)

    bus.connect(relay.url)
    relay.fail_next(not_found)
    with pytest.raises(UnexpectedAnswer):
        await soon(Worker(bus).run())

    await client.send_batch("messages", [envelope("pet.adopt") for _ in range(2)])
    claims = iter([None, not_found])
    relay.fault = lambda request: next(claims, None) if request.path.endswith("/claim") else None
    worker, task = work(bus, concurrency=1)
    await until(lambda: len(done) == 2 or task.done())
    worker.stop()
    await soon(task)
    assert len(done) == 2


@pytest.mark.settings(admin_key="k" * 40)
async def test_a_refused_key_ends_the_worker(service):
    async with Bus(service.url, "wrong") as bus:
        with pytest.raises(Unauthorized):
            await soon(Worker(bus, ["a", "b"]).run())


async def test_waiting_without_a_worker_times_out_and_a_cancellation_is_a_failure(bus, client):
    dispatched = await bus.commands.dispatch(Adopt())
    for waiting in dispatched.result(0.05), bus.queries.execute(ListPets(), timeout_seconds=0.05):
        with pytest.raises(TimeoutError, match="a worker serves messages"):
            await waiting
    await client.cancel("messages", operation_ids=[dispatched.operation_id])
    with pytest.raises(MessageFailed, match="cancelled"):
        await dispatched.result()
