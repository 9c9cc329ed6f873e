"""A fault in Leasebus is a 500, which a client does not take for an outage."""

import pytest

from leasebus.api import pages
from leasebus.bus import Bus
from tests.operations.scraping import scrape
from tests.support.api import envelope, problem
from tests.support.sql import execute

pytestmark = pytest.mark.databases("sqlite")


def broken(*_):
    raise TypeError("a private detail")


async def test_a_programming_error_is_logged_counted_and_not_called_an_outage(http, queue, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Bus, "prepare", broken)
        response = await queue.post("messages", **envelope())

    problem(response, 500, "internal_error")
    assert "retry-after" not in response.headers and "a private detail" not in response.text
    assert "POST /queues/{queue}/messages failed" in caplog.text and "a private detail" in caplog.text
    assert (await scrape(http))("request_duration_seconds_count", operation="send", status="500") == 1
    await queue.send()


async def test_so_is_one_in_a_page(http, monkeypatch, caplog):
    monkeypatch.setattr(pages, "document", broken)

    problem(await http.get("/openapi.json"), 500, "internal_error")
    assert "a private detail" in caplog.text


@pytest.mark.databases("sqlite", "postgresql", "mysql")
async def test_a_statement_that_the_database_refuses_is_no_outage(queue, database_url):
    await queue.send()
    await execute(database_url, "ALTER TABLE leasebus_messages RENAME TO elsewhere")

    problem(await queue.post("messages", **envelope()), 500, "internal_error")
