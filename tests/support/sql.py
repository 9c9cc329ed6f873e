"""SQL on a connection of the test's own, sharing no code with the service."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from sqlalchemy import NullPool, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgres": "postgresql+asyncpg",
    "postgresql": "postgresql+asyncpg",
    "mysql": "mysql+asyncmy",
    "mariadb": "mysql+asyncmy",
}
SYNC_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}


@asynccontextmanager
async def connect(url, isolation_level="AUTOCOMMIT"):
    """A SQLAlchemy connection. Name an isolation level to hold a transaction open."""
    url = make_url(url)
    url = url.set(drivername=DRIVERS[url.get_backend_name()])
    engine = create_async_engine(url, poolclass=NullPool, isolation_level=isolation_level)
    try:
        async with engine.connect() as connection:
            yield connection
    finally:
        await engine.dispose()


async def execute(url, *statements):
    """Run strings or SQLAlchemy statements, and return the rows of the last."""
    async with connect(url) as connection:
        for statement in statements:
            result = await connection.execute(text(statement) if isinstance(statement, str) else statement)
        return result.all() if result.returns_rows else []


def execute_blocking(url, *statements):
    """`execute`, for code that is not asynchronous. The thread leaves the test's event loop alone."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, execute(url, *statements)).result()
