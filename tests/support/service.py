"""Leasebus on the test's own event loop, behind a real socket.

`@pytest.mark.settings(admin_key="...")` changes its settings, as does overriding the `settings` fixture.
"""

import asyncio
import os
from datetime import datetime

import pytest
import uvloop

from leasebus.model.times import SECOND, from_datetime
from leasebus.queues.history import Recorder
from leasebus.queues.maintenance import Maintenance
from leasebus.server import running
from leasebus.settings import Settings
from tests.support.api import Queue, client
from tests.support.waiting import until


def pytest_configure(config):
    config.addinivalue_line("markers", "settings(**values): settings of the in-process service")
    config.addinivalue_line("markers", "manual_maintenance: maintenance runs only when the test calls `run_once`")
    # A developer's own settings must not point a test at their database or collector.
    for name in list(os.environ):
        if name.startswith(("LEASEBUS_", "OTEL_")) and not name.startswith("LEASEBUS_TEST_"):
            del os.environ[name]


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # the loop that `leasebus serve` runs on


def start(database_url, **settings):
    """`async with start(url) as service`, for a test that restarts the service or needs several."""
    return running(Settings(**{"database_url": database_url, "port": 0, "admin_key": None, **settings}))


class Clock:
    """Moves the database's clock, as these services read it."""

    def __init__(self, *services):
        self.services = services

    def advance(self, seconds, *, wake=True):
        """Without `wake`, waiters are left to notice by themselves."""
        for service in self.services:
            service.queues.database.clock_offset += round(seconds * 1_000_000)
            if wake:
                service.queues.invalidate()


async def set_clock(moment, *services):
    seconds = (from_datetime(datetime.fromisoformat(moment)) - await services[0].queues.now()) / SECOND
    Clock(*services).advance(seconds)


@pytest.fixture
def settings(request):
    marker = request.node.get_closest_marker("settings")
    return dict(marker.kwargs) if marker else {}


@pytest.fixture
async def service(database_url, settings):
    async with start(database_url, **settings) as service:
        yield service


@pytest.fixture
async def http(service, settings):
    """A client of the service, holding the admin key if there is one."""
    async with client(service.url, settings.get("admin_key")) as http:
        yield http


@pytest.fixture
def queue(http):
    return Queue(http)


@pytest.fixture
def clock(service):
    return Clock(service)


@pytest.fixture(autouse=True)
def maintenance_only_when_asked(request, monkeypatch):
    """A pass skips the rows that another pass holds, so beside the background one it could return too soon."""
    if "maintenance" in request.fixturenames or request.node.get_closest_marker("manual_maintenance"):
        for work in Maintenance, Recorder:
            monkeypatch.setattr(work, "start", lambda *_: None)


@pytest.fixture
def maintenance(service):
    """`await maintenance()` runs one whole pass."""
    return service.queues.maintenance.run_once


@pytest.fixture
async def park(service):
    """`task = await park(queue)` starts a waiting claim, and returns once the service has parked it."""
    tasks = []

    async def park(queue, max_messages=1, **options):
        before = service.queues.claims.waiting
        task = asyncio.create_task(queue.claim(max_messages, **{"wait_seconds": 60, **options}))
        tasks.append(task)
        await until(lambda: task.done() or service.queues.claims.waiting > before)
        assert not task.done(), f"the claim did not wait: {task.result()}"
        return task

    yield park
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
