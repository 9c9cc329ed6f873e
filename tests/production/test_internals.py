"""The private attributes that store/internals.py uses still mean what it takes them to. Run these to raise a bound."""

import pytest
from sqlalchemy import select

from leasebus.store import internals
from leasebus.store.connect import database_at
from leasebus.store.statements import select_by
from leasebus.store.tables import by_lane, states
from tests.support.sql import execute
from tests.support.waiting import until


def test_a_select_shows_its_locks_and_hints():
    plain = select_by(by_lane, states.c.id)
    queries = plain, plain.with_for_update(), plain.with_for_update(skip_locked=True)

    assert [str(internals.without_locks(query)) for query in queries] == [str(plain)] * 3
    assert [internals.locks_rows(query) for query in queries] == [False, True, True]
    assert [internals.skips_locked_rows(query) for query in queries] == [False, False, True]
    assert [internals.hinted_tables(query) for query in (plain, select(states))] == [[states], []]


async def connection_ids(url):
    others = "db = DATABASE() AND id <> CONNECTION_ID()"
    return [id for (id,) in await execute(url, f"SELECT id FROM information_schema.processlist WHERE {others}")]


async def until_connections(url, count):
    async def reached():
        ids = await connection_ids(url)
        return len(ids) == count and [ids]

    return (await until(reached))[0]


@pytest.mark.databases("mysql")
async def test_a_connection_that_the_server_has_ended_is_known_to_be_closed(url):
    session = await database_at(url).connect()
    [id] = await until_connections(url, 1)
    assert not session.closed

    await execute(url, f"KILL {id}")

    await until(lambda: session.closed)
    session.terminate()


@pytest.mark.databases("mysql")
async def test_a_connection_that_is_dropped_says_goodbye(url):
    aborted = "SHOW GLOBAL STATUS LIKE 'Aborted_clients'"
    before = await execute(url, aborted)

    (await database_at(url).connect()).terminate()

    await until_connections(url, 0)
    assert await execute(url, aborted) == before
