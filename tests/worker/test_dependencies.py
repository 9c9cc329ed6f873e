"""Dependencies and `around`, with every annotation postponed."""

# ruff: noqa: B008 (a call as a default is how a dependency is declared)
from __future__ import annotations

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated

import fastapi
import pytest

from leasebus.client import Bus, Call, Depends, Metadata, State, Worker, command, envelope, from_json
from tests.client.shelter import Adopted
from tests.client.test_worker import handled

if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Iterator


@command("pet.adopt")
@dataclass
class Adopt:
    """Its result may be anything."""


def once():
    return envelope("pet.adopt", max_attempts=1)


async def test_a_sync_handlers_dependencies_are_shared_and_live_on_its_thread(bus, client):
    events = []

    def note(what):
        events.append((what, threading.get_ident()))

    def connection(metadata: Metadata) -> Iterator[sqlite3.Connection]:
        note("open")
        yield metadata.operation_id
        note("close")

    @contextmanager
    def transaction(db=Depends(connection)):
        note("begin")
        yield f"in {db}"
        note("commit")

    def adopt(command: Adopt, db: Annotated[sqlite3.Connection, Depends(connection)], tx=fastapi.Depends(transaction)):
        note("handle")
        return db, tx

    message = await handled(bus, client, adopt, envelope("pet.adopt", operation_id="a"))
    assert from_json(message.result) == ["a", "in a"]
    assert [what for what, _ in events] == ["open", "begin", "handle", "commit", "close"]
    assert len({thread for _, thread in events} - {threading.get_ident()}) == 1


async def test_an_async_handlers_dependencies_of_every_kind_live_on_its_task(bus, client):
    tasks = []

    async def value():
        return 1

    async def generator(one=Depends(value)):
        tasks.append(asyncio.current_task())
        yield one + 1
        tasks.append(asyncio.current_task())

    @asynccontextmanager
    async def manager():
        yield 3

    def plain():
        yield 4

    @dataclass
    class Service:
        four: Annotated[int, Depends(plain)]

    async def adopt(
        command: Adopt, service: Annotated[Service, fastapi.Depends()], two=Depends(generator), three=Depends(manager)
    ):
        tasks.append(asyncio.current_task())
        return two, three, service.four

    assert from_json((await handled(bus, client, adopt)).result) == [2, 3, 4]
    assert (len(tasks), len(set(tasks))) == (3, 1)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("fails", ["handler", "commit"])
async def test_a_provider_sees_a_failure_and_cannot_turn_it_into_an_ack(bus, client, is_async, fails):
    seen = []

    def swallowing():
        try:
            yield
        except OSError as error:
            seen.append(str(error))

    def transaction(_=Depends(swallowing)):
        yield
        raise OSError("commit")

    def adopt(command: Adopt, _=Depends(transaction)):
        if fails == "handler":
            raise OSError("handler")

    async def adopt_async(command: Adopt, _=Depends(transaction)):
        adopt(command)

    message = await handled(bus, client, adopt_async if is_async else adopt, once())
    assert (message.error.reason.splitlines()[0], seen) == (f"OSError: {fails}", [fails])


async def test_a_provider_can_be_overridden(bus, client):
    def real():
        raise AssertionError

    def outer(inner=Depends(real)):
        return inner

    def adopt(command: Adopt, value=Depends(outer)):
        return value

    bus.handlers.overrides[real] = lambda: "fake"
    assert from_json((await handled(bus, client, adopt)).result) == "fake"


async def test_around_shares_the_handlers_dependencies_sees_its_work_and_can_stand_in_for_it(bus, client):
    records, ran = [], []

    def replay(call: Call, db=Depends(object)):
        if not records:
            records.append((call(), [*call.handling.send]))
            assert ran == [db]
            raise ConnectionError("after the commit")
        ((result, sent),) = records
        for each in sent:
            call.handling.attach(each)
        return result

    @bus.handler(around=replay)
    def adopt(command: Adopt, db=Depends(object)):
        ran.append(db)
        bus.sync.events.publish(Adopted(), operation_id="event", delay_seconds=600)
        return "adopted"

    await client.put_queue("messages", backoff_seconds=0)
    message = await handled(bus, client)
    assert (from_json(message.result), message.attempt, len(ran)) == ("adopted", 2, 1)
    assert (await client.get_message("messages", "event")).state is State.DELAYED


async def test_local_classes_partials_callable_objects_and_decorated_functions_are_handlers(bus, client):
    seen = []

    @command("local")
    @dataclass
    class Local: ...

    def local(command: Annotated[Local, "a note"], context: Metadata | None = None) -> sqlite3.Row:
        seen.append(context.attempt)

    def with_prefix(prefix, event: Adopted, *rest, **more):
        seen.append(prefix)

    class Listener:
        async def __call__(self, event: Adopted):
            seen.append("object")

    def opened():
        seen.append("opened")
        yield
        seen.append("closed")

    async def hidden(event: Adopted, _=Depends(opened)):
        seen.append("hidden")

    for handler in local, partial(with_prefix, "partial"), Listener(), wraps(hidden)(lambda *a, **k: hidden(*a, **k)):
        bus.handler(handler)
    await bus.commands.dispatch(Local())
    await bus.events.publish(Adopted())
    await Worker(bus, concurrency=1).drain()
    assert seen == [1, "partial", "object", "opened", "hidden", "closed"]


async def nothing(): ...
def needs_a_request(request: fastapi.Request): ...
def needs_a_header(token=fastapi.Header()): ...


def undefined_message(command: sqlite3.Row): ...
def undefined_provider(command: Adopt, db: Annotated[int, Depends(sqlite3.connect)]): ...
def async_in_sync(command: Adopt, _=Depends(nothing)): ...
def with_a_request(command: Adopt, _=fastapi.Depends(needs_a_request)): ...
def with_a_header(command: Adopt, _=fastapi.Depends(needs_a_header)): ...
def positional(command: Adopt, metadata, /): ...
def sound(command: Adopt): ...


@pytest.mark.parametrize(
    ("handler", "options", "complaint"),
    [
        (undefined_message, {}, "sqlite3, which is not defined yet"),
        (undefined_provider, {}, "provider for `db`"),
        (async_in_sync, {}, "cannot depend on the async nothing"),
        (with_a_request, {}, "Nothing fills `request` of needs_a_request"),
        (with_a_header, {}, "Nothing fills `token`"),
        (positional, {}, "positional-only"),
        (sound, {"around": nothing}, "`around` must take the call"),
        (sound, {"timeout_seconds": 0}, "more than 0"),
    ],
)
def test_what_cannot_work_fails_as_it_is_declared(handler, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Bus().handler(handler, **options)
