import pytest

from tests.support.api import Queue, client
from tests.support.service import start


@pytest.fixture
async def other(service, database, database_url):
    """A second instance, whose `queue` is the same queue. SQLite allows only one, which then stands for both."""
    if database == "sqlite":
        async with client(service.url) as http:
            yield service, Queue(http)
    else:
        async with start(database_url) as second, client(second.url) as http:
            yield second, Queue(http)
