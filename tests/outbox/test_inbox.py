"""A handler's writes happen once, whatever becomes of its ack."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import pytest
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from leasebus.client import (
    AsyncClient,
    Bus,
    Depends,
    Reject,
    Returns,
    Worker,
    blocking,
    command,
    envelope,
    event,
    inbox,
)
from tests.support.api import Queue, ids
from tests.support.service import Clock
from tests.support.sql import execute
from tests.support.waiting import soon, until

from .drivers import AUTOCOMMITTING, LIBRARIES, libraries_for
from .test_relaying import forget_finished

SQLITE = pytest.mark.databases("sqlite")


@dataclass
class Entry:
    note: str


@command("inbox.charge")
@dataclass
class Charge(Returns[Entry]):
    pass


@event("inbox.charged")
@dataclass
class Charged:
    pass


class Shop:
    """Handlers are run on deliveries that are then not acked, as when a worker dies after its commit."""

    def __init__(self, url, served):
        self.url, self.served = url, served
        self.messages = Queue(served.http, "messages")
        self.runs = 0

    async def deliver(self, name, operation_id=None):
        async with AsyncClient(self.served.url) as client:
            await client.send("messages", envelope(name, operation_id=operation_id))
            [delivery] = await client.claim("messages")
        return delivery

    async def ledger(self):
        return sorted(note for (note,) in await execute(self.url, "SELECT note FROM ledger"))

    def bus_with(self, library, note, *, then=lambda connection: None, **options):
        """A bus whose handler of `Charge` writes the note through this library."""
        bus = Bus(self.served.url)

        async def connection_async():
            async with library.open(self.url) as connection:
                yield connection

        def connection_sync():
            with closing(library.connect(make_url(self.url))) as connection:
                yield connection

        async def charge_async(command: Charge, db=Depends(connection_async)):  # noqa: B008
            self.runs += 1
            await library.execute(db, f"INSERT INTO ledger VALUES ('{note}')")
            await bus.events.publish(Charged())
            then(db)
            return Entry(f"{note} é😀")

        def charge_sync(command: Charge, db=Depends(connection_sync)):  # noqa: B008
            self.runs += 1
            blocking.run(library.execute, db, f"INSERT INTO ledger VALUES ('{note}')")
            bus.sync.events.publish(Charged())
            then(db)
            return Entry(f"{note} é😀")

        handler, provider = (charge_async, connection_async) if library.is_async else (charge_sync, connection_sync)
        bus.handler(around=inbox(provider, **options))(handler)
        return bus


@pytest.fixture
async def shop(outbox, served):
    await execute(outbox.url, "CREATE TABLE ledger (note varchar(99))")
    return Shop(outbox.url, served)


def fail(connection):
    raise ZeroDivisionError


async def test_a_failure_leaves_nothing_and_a_redelivery_repeats_the_outcome_with_every_library(shop, database):
    libraries = libraries_for(database, LIBRARIES | AUTOCOMMITTING)
    for name, library in libraries.items():
        delivery = await shop.deliver("inbox.charge")
        with pytest.raises(ZeroDivisionError):
            await shop.bus_with(library, "failed", then=fail).handlers.run(delivery)

        first = await shop.bus_with(library, name).handlers.run(delivery)
        again = await shop.bus_with(library, "again").handlers.run(delivery)

        assert bytes(first.result) == bytes(again.result) == f'{{"note":"{name} é😀"}}'.encode()
        assert len(first.send) == 1 and again.send == first.send
    assert await shop.ledger() == sorted(libraries)
    assert shop.runs == 2 * len(libraries)


@SQLITE
async def test_a_worker_repeats_the_ack_with_its_result_and_what_it_sent(shop):
    await shop.served.http.put("/routes/events", json={"match": {"kind": "event"}, "queue": "events"})
    bus = shop.bus_with(LIBRARIES["sqlite3"], "once")
    lost = await bus.handlers.run(await shop.deliver("inbox.charge", "a"))

    Clock(shop.served.service).advance(3600)
    async with bus:
        assert await Worker(bus).drain() == 1

    message = await shop.messages.message("a")
    assert (message["state"], message["attempt"], message["result"]) == ("completed", 2, {"note": "once é😀"})
    assert ids(await Queue(shop.served.http, "events").messages()) == [lost.send[0].operation_id]
    assert (shop.runs, await shop.ledger()) == (1, ["once"])


async def test_a_delivery_that_comes_while_the_first_is_running_waits_for_it(shop):
    delivery, library = await shop.deliver("inbox.charge"), LIBRARIES["SQLAlchemy session"]
    gate = threading.Event()
    first = asyncio.create_task(shop.bus_with(library, "first", then=lambda _: gate.wait(30)).handlers.run(delivery))
    await until(lambda: shop.runs)
    second = asyncio.create_task(shop.bus_with(library, "second").handlers.run(delivery))

    assert not (await asyncio.wait([second], timeout=0.2))[0]
    gate.set()

    assert (await soon(first)).send == (await soon(second)).send
    assert (shop.runs, await shop.ledger()) == (1, ["first"])


@SQLITE
async def test_an_id_that_is_used_again_after_its_retention_is_a_new_message(shop):
    bus = shop.bus_with(LIBRARIES["sqlite3"], "entry")
    await bus.handlers.run(await shop.deliver("inbox.charge", "a"))
    Clock(shop.served.service).advance(3600)
    assert await forget_finished(shop.served, shop.messages) == ["a"]

    await bus.handlers.run(await shop.deliver("inbox.charge", "a"))

    assert await shop.ledger() == ["entry", "entry"]


@SQLITE
async def test_a_handler_that_ends_the_transaction_itself_still_writes_once(shop):
    def commit_and_fail(db):
        db.commit()
        raise ZeroDivisionError

    def start_over(db):
        db.rollback()
        db.execute("INSERT INTO ledger VALUES ('started over')")

    library = LIBRARIES["sqlite3"]
    for note, then in [("committed", sqlite3.Connection.commit), ("rolled back", start_over)]:
        delivery = await shop.deliver("inbox.charge")
        for _ in range(2):
            await shop.bus_with(library, note, then=then).handlers.run(delivery)

    delivery, bus = await shop.deliver("inbox.charge"), shop.bus_with(library, "unfinished", then=commit_and_fail)
    with pytest.raises(ZeroDivisionError):
        await bus.handlers.run(delivery)
    with pytest.raises(Reject, match="committed by itself"):
        await bus.handlers.run(delivery)

    assert await shop.ledger() == ["committed", "started over", "unfinished"]


@SQLITE
async def test_each_handler_of_an_event_has_its_own_record(shop):
    def database():
        with closing(sqlite3.connect(make_url(shop.url).database)) as db:
            yield db

    def write(note, event: Charged, db=Depends(database)):  # noqa: B008
        db.execute("INSERT INTO ledger VALUES (?)", [note])
        if note == "second" and not shop.runs:
            shop.runs += 1
            raise ZeroDivisionError

    def new_worker():
        bus = Bus(shop.served.url)
        for note in "first", "second":
            bus.handler(around=inbox(database))(partial(write, note))
        return bus.handlers

    delivery = await shop.deliver("inbox.charged")
    with pytest.raises(ZeroDivisionError):
        await new_worker().run(delivery)
    await new_worker().run(delivery)

    assert await shop.ledger() == ["first", "second"]


@SQLITE
@pytest.mark.parametrize("kind", ["connection", "session", "async connection", "async session"])
async def test_expired_records_are_deleted_when_the_provider_began_the_transaction(shop, kind):
    await execute(shop.url, "INSERT INTO leasebus_inbox (id, expires_at) VALUES ('old', 1)")
    bus, url = Bus("in-process"), make_url(shop.url)

    def provide():
        engine = create_engine(url.set(drivername="sqlite"), poolclass=NullPool)
        with (sessionmaker(engine) if "session" in kind else engine).begin() as db:
            yield db

    async def provide_async():
        engine = create_async_engine(url.set(drivername="sqlite+aiosqlite"), poolclass=NullPool)
        async with (async_sessionmaker(engine) if "session" in kind else engine).begin() as db:
            yield db

    def charged(event: Charged): ...
    async def charged_async(event: Charged): ...

    handler, provider = (charged_async, provide_async) if "async" in kind else (charged, provide)
    bus.handler(handler, around=inbox(provider))
    await bus.events.publish(Charged())

    assert await execute(shop.url, "SELECT count(*), min(expires_at) > 1 FROM leasebus_inbox") == [(1, True)]


async def test_expired_records_are_deleted_faster_than_new_ones_come(shop):
    old = ", ".join(f"('old-{number}', 1)" for number in range(700))
    await execute(shop.url, f"INSERT INTO leasebus_inbox (id, expires_at) VALUES {old}")
    bus = Bus("in-process")
    with closing(LIBRARIES["SQLAlchemy connection"].connect(make_url(shop.url))) as connection:

        @bus.handler(around=inbox(lambda: connection))
        def charged(event: Charged):
            pass

        for _ in range(101):
            bus.sync.events.publish(Charged())

    assert await execute(shop.url, "SELECT count(*), min(expires_at) > 1 FROM leasebus_inbox") == [(101, True)]
