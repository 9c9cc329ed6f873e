"""`connection=` on the SDK's sends."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass

import msgspec
import pytest
from sqlalchemy import create_engine, make_url

from leasebus.client import AsyncClient, Bus, Client, InvalidRequest, Kind, Returns, command, envelope, event
from leasebus.testing import leasebus  # noqa: F401 (a fixture)
from tests.support.api import Queue, ids
from tests.support.process import run
from tests.support.waiting import soon

from .drivers import LIBRARIES, done, libraries_for

SQLITE = pytest.mark.databases("sqlite")
NOWHERE = "http://127.0.0.1:1"  # a send with a connection never calls the service
PAYLOAD = '{"amount":  19.90, "text": "é😀 \' \\" \\\\ \\u0000 % %s ? :p1 $1"}'


@command("outbox.double")
@dataclass
class Double(Returns[int]):
    number: int


@event("outbox.doubled")
@dataclass
class Doubled:
    number: int


async def test_a_commit_sends_once_and_a_rollback_sends_nothing_with_every_library(outbox, served, database):
    expected = []
    for name, library in libraries_for(database).items():
        client = (AsyncClient if library.is_async else Client)(NOWHERE)

        async with library.open(outbox.url) as connection:

            async def send(what):
                message = envelope("a", msgspec.Raw(PAYLOAD), operation_id=f"{name}: {what}")  # noqa: B023
                await done(client.send("orders", message, connection=connection))  # noqa: B023

            await library.begin(connection)
            await send("rolled back")
            await library.end(connection, "rollback")

            await library.begin(connection)
            await send("first")
            await library.execute(connection, "SAVEPOINT part")
            await send("rolled back to a savepoint")
            await library.execute(connection, "ROLLBACK TO SAVEPOINT part")
            await send("last")
            await library.end(connection, "commit")
        expected += [f"{name}: first", f"{name}: last"]

    await outbox.emptied()
    await served.reaches(relayed=len(expected), failures=0)
    assert ids(await served.orders.messages()) == expected
    for id in expected:
        assert PAYLOAD in (await served.orders.read(id)).text


@pytest.fixture
def connection(outbox):
    with closing(sqlite3.connect(make_url(outbox.url).database)) as connection:
        yield connection


@SQLITE
async def test_every_send_takes_a_connection(served, connection):
    await served.http.put("/routes/events", json={"match": {"kind": "event"}, "queue": "events"})
    client, bus, on = Client(NOWHERE), Bus(NOWHERE), {"connection": connection}

    def new():
        return envelope("a", b"\xff")

    direct = [client.send("orders", new(), **on), *client.send_batch("orders", [new() for _ in range(1000)], **on)]
    commands = [
        client.dispatch(new(), **on),
        *client.dispatch_batch([new(), new()], **on),
        bus.sync.commands.dispatch(Double(1), **on),
        await bus.commands.dispatch(Double(1), delay_seconds=60, **on),
    ]
    events = [each.operation_id for each in (client.publish(new(), **on), *client.publish_batch([new()], **on))]
    events += [bus.sync.events.publish(Doubled(2), **on), await bus.events.publish(Doubled(2), **on)]
    assert client.send_batch("orders", [], **on) == []
    connection.commit()

    await served.reaches(relayed=1010, failures=0)
    assert ids(await served.orders.messages(limit=1000)) == [each.operation_id for each in direct]
    assert ids(await Queue(served.http, "messages").claim(9)) == [each.operation_id for each in commands[:-1]]
    assert ids(await Queue(served.http, "events").claim(9)) == events


@SQLITE
async def test_waiting_for_a_result_sends_nothing_before_the_commit(served, connection):
    messages = Queue(served.http, "messages")
    async with Bus(served.url) as bus:
        dispatched = await bus.commands.dispatch(Double(21), connection=connection)
        with pytest.raises(TimeoutError, match="Commit before waiting"):
            await dispatched.result(0.05)
        assert await messages.claim() == []

        connection.commit()
        result = asyncio.create_task(dispatched.result())
        await messages.ack(await messages.claim_one(wait_seconds=30), result=42)
        assert await soon(result) == 42


@SQLITE
async def test_a_mistake_is_raised_at_the_send_and_writes_nothing(outbox, connection):
    client, good = Client(NOWHERE), envelope("a")
    for wrong, field in [(envelope("a", priority=10), "priority"), (envelope("a", operation_id=""), "operation_id")]:
        with pytest.raises(InvalidRequest, match=field):
            client.send_batch("orders", [good, wrong], connection=connection)
    with pytest.raises(InvalidRequest, match="queue"):
        client.send("no spaces", good, connection=connection)
    with pytest.raises(InvalidRequest, match="kind"):
        client.publish(envelope("a", kind=Kind.COMMAND), connection=connection)
    with pytest.raises(InvalidRequest, match="wait_seconds"):
        client.dispatch(good, wait_seconds=1, connection=connection)
    with pytest.raises(RuntimeError, match="runs in process"):
        await Bus("in-process").commands.dispatch(Double(1), connection=connection)
    for no_transaction in create_engine(outbox.url), connection.cursor(), outbox.url:
        with pytest.raises(TypeError, match="Pass what your transaction is on"):
            client.send("orders", good, connection=no_transaction)
    async with LIBRARIES["SQLAlchemy async session"].open(outbox.url) as session:
        with pytest.raises(TypeError, match="`connection` is async"):
            client.send("orders", good, connection=session)

    connection.commit()
    assert await outbox.count() == 0


def test_the_fixture_takes_the_rows_of_a_test_s_own_transaction(outbox, leasebus):  # noqa: F811
    bus, doubled = Bus("in-process"), []

    @bus.handler
    def double(command: Double):
        doubled.append(command.number)

    leasebus.connect(bus)
    with closing(LIBRARIES["SQLAlchemy session"].connect(make_url(outbox.url))) as session:
        bus.sync.commands.dispatch(Double(1), connection=session)
        leasebus.client.send("orders", envelope("a", operation_id="é"), connection=session)
        assert leasebus.drain(bus) == 0

        assert [leasebus.empty_outbox(session), leasebus.empty_outbox(session)] == [2, 0]

    assert (leasebus.drain(bus), doubled) == (1, [1])
    assert leasebus.client.get_message("orders", "é").name == "a"


def test_a_send_imports_no_other_database_library():
    program = """
import sqlite3, sys
from leasebus.client import Client, envelope
connection = sqlite3.connect(":memory:")
connection.execute("CREATE TABLE leasebus_outbox (queue, envelope)")
Client().send("orders", envelope("a"), connection=connection)
assert not {"sqlalchemy", "django", "asyncpg", "psycopg", "pymysql"} & set(sys.modules)
"""
    run(sys.executable, "-c", program)
