"""The application as its users run it: under a stock uvicorn, or with no server at all."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import uvicorn

from leasebus.asgi import Settings
from tests.operations.scraping import scrape
from tests.support.api import client
from tests.support.waiting import until


def on_sqlite(folder, **settings):
    return Settings(database_url=f"sqlite:///{folder}/leasebus.db", **settings)


@asynccontextmanager
async def under_uvicorn(app, **options):
    """Yields the server's URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or serving.done())
        try:
            yield url
        finally:
            server.should_exit = True
            await serving


def without_server(app, url="http://localhost", key=None, **options):
    return client(url, key, transport=httpx.ASGITransport(app, **options))


async def until_waiting(http, claims):
    await scrape(http, lambda scraped: scraped("waiting_claims") == claims)
