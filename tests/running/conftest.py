import pytest

from tests.support.api import Queue, client
from tests.support.service import Clock, start

on_sqlite = pytest.mark.databases("sqlite")


@pytest.fixture
async def both(service, database, database_url):
    """Two instances. SQLite allows only one, which then stands for both."""
    if database == "sqlite":
        yield [service]
    else:
        async with start(database_url) as second:
            yield [service, second]


@pytest.fixture
async def other(both):
    """`queue`, through the second instance."""
    async with client(both[-1].url) as http:
        yield Queue(http)


@pytest.fixture
def clocks(both):
    return Clock(*both)
