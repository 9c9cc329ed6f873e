"""An outbox to write to, and the service that empties it."""

import json
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import column, table

from leasebus.model.outbox import create_tables
from tests.support.api import Queue, answer, client, envelope
from tests.support.service import start
from tests.support.sql import execute
from tests.support.waiting import until

OUTBOX = table("leasebus_outbox", column("queue"), column("envelope"))


def row(operation_id=None, queue="orders", **fields):
    return {"queue": queue, "envelope": json.dumps(envelope(operation_id, **fields))}


def insert(*rows):
    return OUTBOX.insert().values(list(rows))


class Outbox:
    """`url` is the database that has the table, and `settings` are those of a service that empties it."""

    def __init__(self, url, **settings):
        self.url = url
        self.settings = settings

    async def insert(self, *rows):
        await execute(self.url, insert(*rows))

    async def count(self):
        return (await execute(self.url, "SELECT count(*) FROM leasebus_outbox"))[0][0]

    async def emptied(self, timeout=30):
        async def is_empty():
            return not await execute(self.url, "SELECT id FROM leasebus_outbox LIMIT 1")

        await until(is_empty, timeout)

    @asynccontextmanager
    async def served(self, **settings):
        async with start(**self.settings | settings) as service, client(service.url) as http:
            yield Served(service, http)


class Served:
    def __init__(self, service, http):
        self.service, self.http, self.url = service, http, service.url
        self.orders, self.refused = Queue(http), Queue(http, "outbox.refused")

    async def reaches(self, **expected):
        """The transport's health, once it shows these values."""

        async def health():
            found = answer(await self.http.get("/transports"))["transports"]
            return found and expected.items() <= found[0].items() and found[0]

        return await until(health)


@pytest.fixture
async def outbox(database, database_url, tmp_path):
    """An application's database with the tables installed. Leasebus keeps its own in a SQLite file."""
    if database == "sqlite":
        await execute(database_url, "CREATE TABLE application (id integer)")
    await execute(database_url, *create_tables(database))
    transports = {"shop": {"type": "outbox", "url": database_url}}
    return Outbox(database_url, database_url=f"sqlite:///{tmp_path / 'leasebus.db'}", transports=transports)


@pytest.fixture
async def own_outbox(database_url):
    """Leasebus's own database, migrated."""
    async with start(database_url):
        return Outbox(database_url, database_url=database_url)


@pytest.fixture
async def served(outbox):
    async with outbox.served() as served:
        yield served
