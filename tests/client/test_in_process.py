import asyncio
import sys

import httpx
import pytest
from fastapi import FastAPI

from leasebus.client import Bus, BusMiddleware, InvalidRequest, MessageFailed
from leasebus.client.bus import in_process
from tests.client.shelter import Adopt, Adopted, ListPets, Pet
from tests.support.process import ROOT, run


@pytest.fixture
def log():
    return []


@pytest.fixture
def bus(log):
    bus = Bus("in-process")

    @bus.handler
    async def adopt(command: Adopt):
        if not command.pet_id:
            raise LookupError
        log.append(f"adopt {command.pet_id}")
        await bus.events.publish(Adopted(command.pet_id))
        return Pet(pet_id=command.pet_id)

    @bus.handler
    def announce(event: Adopted):
        log.append(f"adopted {event.pet_id}")

    return bus


def test_handlers_run_at_the_end_of_the_block_unless_waited_for(bus, log):
    with bus.scope():
        bus.sync.commands.dispatch(Adopt(pet_id=1))
        bus.sync.commands.dispatch(Adopt(pet_id=2)).result()
        assert log == ["adopt 2"]
    assert log == ["adopt 2", "adopt 1", "adopted 2", "adopted 1"]


async def test_neither_a_failing_handler_nor_a_failing_block_stops_the_rest(bus, log, caplog):
    with pytest.raises(KeyError):
        async with bus.scope():
            await bus.commands.dispatch(Adopt(pet_id=0))
            await bus.commands.dispatch(Adopt(pet_id=1))
            raise KeyError
    assert log == ["adopt 1", "adopted 1"]
    assert "LookupError" in caplog.text


async def test_an_interrupted_scope_says_what_it_lost(bus, log, caplog):
    with pytest.raises(asyncio.CancelledError):
        async with bus.scope():
            await bus.commands.dispatch(Adopt())
            raise asyncio.CancelledError
    assert log == []
    assert "interrupted: 1" in caplog.text


@pytest.mark.parametrize("path", ["/async", "/sync"])
async def test_a_requests_messages_are_handled_after_its_response(bus, log, path):
    api = FastAPI()
    api.add_middleware(BusMiddleware)

    @api.post("/async")
    async def asynchronous():
        await bus.commands.dispatch(Adopt())
        return log

    @api.post("/sync")
    def synchronous():
        bus.sync.commands.dispatch(Adopt())
        return log

    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://shelter") as http:
        assert (await http.post(path)).json() == []
    assert log == ["adopt 7", "adopted 7"]


async def test_it_says_once_that_it_is_not_durable(caplog):
    in_process._warn_once.cache_clear()
    for _ in range(2):
        await Bus("in-process").events.publish(Adopted())  # nobody listens, which is no error
    assert ["not durable" in message for message in caplog.messages] == [True]


async def test_what_needs_a_service_or_a_handler_says_so(bus):
    with pytest.raises(InvalidRequest, match="needs the service"):
        await bus.commands.dispatch(Adopt(), delay_seconds=60)
    with pytest.raises(RuntimeError, match="no service"):
        await bus.publish_types()
    with pytest.raises(MessageFailed, match="no handler"):
        await bus.queries.execute(ListPets())


def test_a_blocking_call_that_would_deadlock_is_an_error():
    bus = Bus("in-process")

    @bus.handler
    async def adopt(command: Adopt):
        bus.sync.queries.execute(ListPets())

    @bus.handler
    async def list_pets(query: ListPets): ...

    with pytest.raises(MessageFailed, match="Await the async one"):
        bus.sync.commands.dispatch(Adopt()).result()


def test_a_forked_child_does_not_leave_its_message_to_a_scope_that_it_will_never_end():
    program = """if True:
        import os
        from leasebus.client import Bus
        from tests.client.shelter import Adopt
        bus = Bus("in-process")

        @bus.handler
        def adopt(command: Adopt):
            print("handled", flush=True)

        with bus.scope():
            if not os.fork():
                bus.sync.commands.dispatch(Adopt())
                os._exit(0)
            os.wait()
    """
    assert run(sys.executable, "-c", program, cwd=ROOT).stdout == "handled\n"
