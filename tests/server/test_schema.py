"""Migrations, and living in a database that is not ours alone."""

import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, make_url

from leasebus.store.tables import metadata
from tests.support.api import Queue, answer, client
from tests.support.databases import SERVERS
from tests.support.process import LEASEBUS, ROOT, run
from tests.support.service import start
from tests.support.sql import connect, execute


async def table_names(url):
    async with connect(url) as connection:
        return set(await connection.run_sync(lambda sync: inspect(sync).get_table_names()))


async def version_table(url):
    [name] = {name for name in await table_names(url) if name.startswith("leasebus_")} - metadata.tables.keys()
    return name


async def assert_serves(url):
    async with start(url) as service, client(service.url) as http:
        answer(await http.get("/ready"))
        await Queue(http).ack(await Queue(http).deliver())


async def test_migrations_build_exactly_the_tables(service, database_url):
    options = {"version_table": await version_table(database_url), "compare_server_default": True}

    async with connect(database_url) as connection:
        differences = await connection.run_sync(
            lambda sync: compare_metadata(MigrationContext.configure(sync, opts=options), metadata)
        )

    # Only PostgreSQL has identity columns, which the outbox's id is there.
    assert [each for each in differences if each[0][:4] != ("modify_default", None, "leasebus_outbox", "id")] == []


async def test_plain_alembic_migrates_beside_an_application_s_tables(database_url):
    theirs = {"alembic_version", "orders"}
    await execute(
        database_url,
        "CREATE TABLE orders (id INTEGER)",
        "CREATE TABLE alembic_version (version_num VARCHAR(32))",
        "INSERT INTO alembic_version VALUES ('theirs')",
    )

    run(
        sys.executable,
        "-m",
        "alembic",
        "upgrade",
        "head",
        cwd=ROOT,
        env={"LEASEBUS_DATABASE_URL": database_url},
    )

    ours = await table_names(database_url) - theirs
    assert ours > metadata.tables.keys() and all(name.startswith("leasebus_") for name in ours)
    await assert_serves(database_url)
    assert await execute(database_url, "SELECT * FROM alembic_version") == [("theirs",)]


async def test_a_database_from_a_newer_release_is_refused_untouched(database_url, serve):
    run(*LEASEBUS, "migrate", "--database-url", database_url)
    version = await version_table(database_url)
    await execute(database_url, f"UPDATE {version} SET version_num = 'future'")

    server = serve("--database-url", database_url, ready=False)

    assert server.wait() != 0
    assert "newer" in server.output and "Traceback" not in server.output
    assert await execute(database_url, f"SELECT * FROM {version}") == [("future",)]


async def test_urls_work_as_providers_print_them(database, database_url):
    schemes = {
        "sqlite": ["sqlite+aiosqlite", "sqlite+pysqlite"],
        "postgresql": ["postgres", "postgresql+asyncpg", "postgresql+psycopg2"],
        "mysql": ["mariadb", "mysql+asyncmy", "mysql+pymysql"],
    }
    url = make_url(database_url).update_query_dict({"sslmode": "prefer"} if database == "postgresql" else {})

    for scheme in schemes[database]:
        await assert_serves(url.set(drivername=scheme).render_as_string(hide_password=False))


@pytest.mark.databases("postgresql", "mysql")
async def test_sslmode_require_is_not_ignored(database):
    with SERVERS[database]() as plaintext, plaintext.database() as url:
        migrate = run(*LEASEBUS, "migrate", "--database-url", f"{url}?sslmode=require", check=False)

        assert migrate.returncode != 0
        assert await table_names(url) == set()
