"""Each library that an application may have its transaction on, opened and ended in that library's own way."""

import inspect
import sqlite3
from contextlib import asynccontextmanager
from importlib import import_module

import aiosqlite
import asyncpg
import psycopg
import psycopg2
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from tests.support.sql import DRIVERS as ASYNC_DRIVERS
from tests.support.sql import SYNC_DRIVERS


async def done(value):
    return await value if inspect.isawaitable(value) else value


def mysql_arguments(url, database="database"):
    return {"host": url.host, "port": url.port, "user": url.username, "password": url.password or ""} | {
        database: url.database
    }


class Library:
    """`open(url)` gives a connection that is not in autocommit mode, unless the library has no other."""

    def __init__(self, connect, databases, is_async=False):
        self.connect = connect
        self.databases = databases
        self.is_async = is_async

    @asynccontextmanager
    async def open(self, url):
        connection = await done(self.connect(make_url(url)))
        try:
            yield connection
        finally:
            await done(connection.close())

    async def execute(self, connection, sql):
        cursor = await done(connection.cursor())
        await done(cursor.execute(sql))
        await done(cursor.close())

    async def begin(self, connection):
        pass

    async def end(self, connection, verb):
        await done(getattr(connection, verb)())


class Asyncpg(Library):
    @asynccontextmanager
    async def open(self, url):
        async with self.connect(url, min_size=1) as pool, pool.acquire() as connection:
            yield connection

    async def execute(self, connection, sql):
        await connection.execute(sql)

    async def begin(self, connection):
        await connection.execute("BEGIN")

    async def end(self, connection, verb):
        await connection.execute(verb)


class SQLAlchemy(Library):
    def __init__(self, make, is_async=False):
        create, drivers = (create_async_engine, ASYNC_DRIVERS) if is_async else (create_engine, SYNC_DRIVERS)

        def connect(url):
            return make(create(url.set(drivername=drivers[url.drivername]), poolclass=NullPool))

        super().__init__(connect, tuple(drivers), is_async)

    async def execute(self, connection, sql):
        await done(connection.execute(text(sql)))


def libpq(connect, **options):
    return lambda url: connect(url.render_as_string(hide_password=False), **options)


def psycopg2_autocommit(url):
    connection = libpq(psycopg2.connect)(url)
    connection.autocommit = True
    return connection


def mysql_driver(module, database="database", **options):
    return lambda url: import_module(module).connect(**mysql_arguments(url, database), **options)


POSTGRESQL, MYSQL, SQLITE = ("postgresql",), ("mysql",), ("sqlite",)

LIBRARIES = {
    "sqlite3": Library(lambda url: sqlite3.connect(url.database), SQLITE),
    "aiosqlite": Library(lambda url: aiosqlite.connect(url.database), SQLITE, is_async=True),
    "psycopg": Library(libpq(psycopg.connect, row_factory=psycopg.rows.dict_row), POSTGRESQL),
    "psycopg async": Library(libpq(psycopg.AsyncConnection.connect), POSTGRESQL, is_async=True),
    "psycopg2": Library(libpq(psycopg2.connect), POSTGRESQL),
    "asyncpg": Asyncpg(asyncpg.create_pool, POSTGRESQL, is_async=True),
    "PyMySQL": Library(mysql_driver("pymysql", charset="latin1"), MYSQL),
    "Connector/Python": Library(mysql_driver("mysql.connector", collation="utf8mb4_general_ci"), MYSQL),
    "aiomysql": Library(mysql_driver("aiomysql", "db"), MYSQL, is_async=True),
    "asyncmy": Library(mysql_driver("asyncmy"), MYSQL, is_async=True),
    "SQLAlchemy connection": SQLAlchemy(lambda engine: engine.connect()),
    "SQLAlchemy session": SQLAlchemy(Session),
    "SQLAlchemy scoped session": SQLAlchemy(lambda engine: scoped_session(sessionmaker(engine))),
    "SQLAlchemy async connection": SQLAlchemy(lambda engine: engine.connect(), is_async=True),
    "SQLAlchemy async session": SQLAlchemy(AsyncSession, is_async=True),
}
AUTOCOMMITTING = {
    "sqlite3, autocommit": Library(lambda url: sqlite3.connect(url.database, isolation_level=None), SQLITE),
    "psycopg, autocommit": Library(libpq(psycopg.connect, autocommit=True), POSTGRESQL),
    "psycopg2, autocommit": Library(psycopg2_autocommit, POSTGRESQL),
    "PyMySQL, autocommit": Library(mysql_driver("pymysql", autocommit=True), MYSQL),
}


def libraries_for(database, libraries=LIBRARIES):
    return {name: library for name, library in libraries.items() if database in library.databases}
