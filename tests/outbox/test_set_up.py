"""Installing the tables in an application's database, and the transport that reads them."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import make_url

from leasebus.model.outbox import create_tables
from tests.support.api import answer, ids
from tests.support.process import LEASEBUS, run
from tests.support.sql import execute

from .conftest import Outbox, row

SQLITE = pytest.mark.databases("sqlite")
INSERT = "INSERT INTO leasebus_outbox (queue, envelope) VALUES (:queue, :envelope)"


def path_of(outbox):
    return make_url(outbox.url).database


async def test_a_transport_waits_for_install_which_can_be_repeated(outbox, served, database):
    await execute(outbox.url, "DROP TABLE leasebus_outbox", "DROP TABLE leasebus_inbox")
    assert "leasebus_outbox" in (await served.reaches(state="down"))["error"]

    run(*LEASEBUS, "outbox", "install", outbox.url)
    await execute(outbox.url, *create_tables(database))
    await outbox.insert(row())

    health = await served.reaches(state="up", relayed=1, type="outbox", direction="inbound")
    assert "@" not in health["remote"]
    assert await execute(outbox.url, "SELECT * FROM leasebus_inbox") == []


def test_sql_prints_a_script_and_install_makes_no_file(tmp_path):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(run(*LEASEBUS, "outbox", "sql", "sqlite").stdout)
        connection.execute(INSERT, row())

    mistyped = run(*LEASEBUS, "outbox", "install", f"sqlite:///{tmp_path}/shop.db", check=False)

    assert mistyped.returncode and "No such file" in mistyped.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.databases("postgresql", "mysql")
async def test_the_documented_grants_are_enough(outbox, database):
    url = make_url(outbox.url)
    app, bus = accounts = f"{url.database}_app", f"{url.database}_bus"
    host, password = {"postgresql": ("", "PASSWORD"), "mysql": ("@localhost", "IDENTIFIED BY")}[database]
    await execute(
        outbox.url,
        f"CREATE USER {app}{host}",
        f"GRANT INSERT ON leasebus_outbox TO {app}{host}",
        f"CREATE USER {bus}{host} {password} 's3cr3t'",
        f"GRANT SELECT, DELETE ON leasebus_outbox TO {bus}{host}",
    )
    transport = {"type": "outbox", "url": url.set(username=bus, password="s3cr3t").render_as_string(False)}
    try:
        async with outbox.served(transports={"shop": transport}) as served:
            await Outbox(url.set(username=app, password="")).insert(row())
            await outbox.emptied()
            assert "s3cr3t" not in str(await served.reaches(relayed=1, state="up"))
    finally:
        await execute(outbox.url, "DROP TABLE leasebus_outbox", *(f"DROP USER {name}{host}" for name in accounts))


@SQLITE
async def test_a_transport_for_our_own_database_replaces_the_built_in_one(own_outbox):
    transports = {"mine": {"type": "outbox", "url": own_outbox.url}}
    await own_outbox.insert(row())
    async with own_outbox.served(transports=transports) as served:
        await served.reaches(relayed=1)
        assert [each["name"] for each in answer(await served.http.get("/transports"))["transports"]] == ["mine"]


@SQLITE
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_sqlite_file_keeps_its_journal_and_its_open_transaction_holds_up_no_committed_row(outbox, journal):
    with closing(sqlite3.connect(path_of(outbox))) as application:
        application.execute(f"PRAGMA journal_mode = {journal}")
        with application:
            application.executemany(INSERT, [row(f"m{n}") for n in range(500)])
        application.execute(INSERT, row("open"))

        async with outbox.served() as served:
            await served.reaches(relayed=500, state="up")
            application.commit()
            await outbox.emptied()
            await served.reaches(relayed=501)

        assert application.execute("PRAGMA journal_mode").fetchall() == [(journal,)]
        tables = {name for (name,) in application.execute("SELECT tbl_name FROM sqlite_schema")}
        assert tables == {"application", "leasebus_outbox", "leasebus_inbox", "sqlite_sequence"}


@SQLITE
async def test_a_sqlite_file_that_is_replaced_is_followed(outbox, served, tmp_path):
    await outbox.insert(row("old"))
    await outbox.emptied()
    with closing(sqlite3.connect(tmp_path / "new.db")) as new, new:
        new.executescript(";".join(create_tables("sqlite")))
        new.execute(INSERT, row("new"))

    (tmp_path / "new.db").replace(path_of(outbox))

    await served.reaches(relayed=2)
    assert ids(await served.orders.messages()) == ["old", "new"]
