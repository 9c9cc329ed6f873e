"""What holds both on the service and in process."""

import asyncio
import threading

import pytest

from leasebus.client import Bus, Cause, InvalidRequest, MessageFailed, Metadata, Reject
from tests.client.shelter import Adopt, Adopted, ListPets, Pet
from tests.support.waiting import eventually, soon, until


@pytest.fixture(params=["service", "in process"])
def bus(request, bus, work):
    return bus if request.param == "service" else Bus("in-process")


@pytest.fixture(autouse=True)
async def worker(bus, work):
    if bus.messages.client:
        work(bus)


async def test_results_come_back_typed(bus):
    @bus.handler
    async def adopt(command: Adopt):
        return {"pet_id": command.pet_id}

    @bus.handler
    def list_pets(query: ListPets):
        return [Pet(pet_id=1)]

    def synchronously():
        return bus.sync.commands.dispatch(Adopt(pet_id=3)).result(), bus.sync.queries.execute(ListPets())

    dispatched = await bus.commands.dispatch(Adopt())
    assert await dispatched.result() == await dispatched.result(0) == Pet(pet_id=7)
    assert await bus.queries.execute(ListPets()) == [Pet(pet_id=1)]
    assert await asyncio.to_thread(synchronously) == (Pet(pet_id=3), [Pet(pet_id=1)])


async def test_an_event_reaches_each_handler_with_the_ids_of_its_chain(bus):
    seen = []

    @bus.handler
    def adopt(command: Adopt):
        bus.sync.events.publish(Adopted(1))

    @bus.handler
    async def announce(event: Adopted):
        if event.pet_id == 1:
            await bus.events.publish(Adopted(2))

    @bus.handler
    async def record(event: Adopted, metadata: Metadata):
        seen.append((metadata.operation_id, metadata.causation_id, metadata.correlation_id))

    await bus.commands.dispatch(Adopt(), operation_id="first")

    await until(lambda: len(seen) == 2)
    (second, _, _), (third, _, _) = seen
    assert seen == [(second, "first", "first"), (third, second, "first")]


async def test_a_failure_reaches_the_waiter_and_what_the_handler_sent_does_not_go_out(bus):
    seen = []

    @bus.handler
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted(1))
        raise Reject("no such pet")

    @bus.handler
    async def record(event: Adopted):
        seen.append(event.pet_id)

    dispatched = await bus.commands.dispatch(Adopt())
    with pytest.raises(MessageFailed, match="Reject: no such pet") as failed:
        await dispatched.result()

    assert (failed.value.operation_id, failed.value.cause) == (dispatched.operation_id, Cause.REJECTED)
    await bus.events.publish(Adopted(2))
    assert await until(lambda: seen) == [2]


async def test_a_handler_can_execute_a_query_but_not_wait_for_its_own_command(bus):
    @bus.handler
    async def adopt(command: Adopt):
        assert await bus.queries.execute(ListPets()) == []
        await (await bus.commands.dispatch(Adopt())).result()

    @bus.handler
    async def list_pets(query: ListPets):
        return []

    with pytest.raises(MessageFailed, match="cannot wait for a command"):
        await (await bus.commands.dispatch(Adopt(), max_attempts=1)).result()


async def test_a_task_that_outlives_its_handler_sends_by_itself(bus):
    go, arrived, tasks = asyncio.Event(), asyncio.Event(), []

    async def later():
        await go.wait()
        await bus.events.publish(Adopted())

    @bus.handler
    async def adopt(command: Adopt):
        tasks.append(asyncio.create_task(later()))
        return Pet(pet_id=1)

    @bus.handler
    async def record(event: Adopted):
        arrived.set()

    await (await bus.commands.dispatch(Adopt())).result()
    go.set()
    assert await soon(arrived.wait())


async def test_a_call_that_middleware_abandons_is_stopped_before_the_message_fails(bus):
    running, stopped = threading.Event(), threading.Event()

    @bus.middleware
    async def abandon(message, metadata, call_next):
        call = asyncio.ensure_future(call_next())
        await until(running.is_set)
        raise TimeoutError(call)

    @bus.handler
    def adopt(command: Adopt):
        try:
            running.set()
            eventually(stopped.is_set)
        finally:
            stopped.set()

    with pytest.raises(MessageFailed):
        await (await bus.commands.dispatch(Adopt(), max_attempts=1)).result()
    assert stopped.is_set()


async def test_a_task_that_outlives_a_failed_handler_sends_nothing(bus):
    go, tasks = asyncio.Event(), []

    async def later():
        await go.wait()
        await bus.events.publish(Adopted())

    @bus.handler
    async def adopt(command: Adopt):
        tasks.append(asyncio.create_task(later()))
        raise Reject

    with pytest.raises(MessageFailed):
        await (await bus.commands.dispatch(Adopt())).result()
    go.set()
    with pytest.raises(RuntimeError, match="was not sent"):
        await tasks[0]


async def test_middleware_wraps_in_order_and_a_failed_call_takes_back_its_messages(bus):
    log = []

    @bus.commands.envelopes.middleware
    def stamp(message, metadata):
        metadata["shelter"] = f"north {message.pet_id}"

    @bus.middleware
    async def twice(message, metadata, call_next):
        try:
            return await call_next()
        except ConnectionError:
            return await call_next()

    @bus.middleware
    async def inner(message, metadata, call_next):
        log.append(metadata.get("shelter"))
        return await call_next()

    @bus.handler
    async def adopt(command: Adopt):
        await bus.events.publish(Adopted(len(log)))
        if len(log) == 1:
            raise ConnectionError

    @bus.handler
    async def record(event: Adopted):
        log.append(event)

    given = {}
    await bus.commands.dispatch(Adopt(), metadata=given)

    await until(lambda: len(log) >= 4)
    assert (log, given) == (["north 7", "north 7", None, Adopted(2)], {})


async def test_bad_options_are_refused(bus):
    with pytest.raises(InvalidRequest, match="operation_id"):
        await bus.commands.dispatch(Adopt(), operation_id="x" * 200)
    with pytest.raises(InvalidRequest, match="timeout_seconds"):
        await bus.queries.execute(ListPets(), timeout_seconds=61)
