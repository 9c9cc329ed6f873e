import asyncio
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from leasebus.client import envelope
from leasebus.testing import leasebus  # noqa: F401 (a fixture)
from tests.client.conftest import bus, client, database_url, relay, work  # noqa: F401 (fixtures)
from tests.support.process import LEASEBUS
from tests.support.waiting import PATIENCE, soon, until


class Site:
    """A folder with the application `chores.py`, and the `leasebus work` commands that run in it."""

    def __init__(self, folder, client):  # noqa: F811
        self.folder, self.client = folder, client
        self.workers = []
        shutil.copy(Path(__file__).with_name("chores.py"), folder)
        (folder / "notes").touch()

    async def work(self, *options, target="chores:bus", env=None):
        with (self.folder / "log").open("a") as log:
            self.workers.append(
                await asyncio.create_subprocess_exec(
                    *(*LEASEBUS, "work", target, "--url", self.client.url, *map(str, options)),
                    cwd=self.folder,
                    env=os.environ | (env or {}),
                    stderr=log,
                )
            )
        return self.workers[-1]

    async def send(self, name, *ids, **options):
        await self.client.send_batch("messages", [envelope(name, operation_id=id, **options) for id in ids or [name]])

    async def finished(self, id):
        return await self.client.get_message("messages", id, wait_seconds=PATIENCE)

    async def counts(self):
        return (await self.client.get_queue("messages")).counts

    async def completed(self, count):
        async def enough():
            return (await self.counts()).completed >= count

        await until(enough)

    async def stop(self, worker):
        worker.terminate()
        assert await soon(worker.wait()) == 0, self.log

    def notes(self, what):
        """The id and the process of each handler that has noted this."""
        lines = (line.split() for line in (self.folder / "notes").read_text().splitlines())
        return [(id, int(pid)) for noted, id, pid in lines if noted == what]

    async def noted(self, what, count=1):
        await until(lambda: len(self.notes(what)) >= count)
        return self.notes(what)

    def open_gate(self):
        (self.folder / "gate").touch()

    @property
    def log(self):
        return (self.folder / "log").read_text()


@pytest.fixture
async def site(tmp_path, client):  # noqa: F811
    site = Site(tmp_path, client)
    yield site
    for worker in site.workers:
        with suppress(ProcessLookupError):
            worker.send_signal(signal.SIGKILL)
        await worker.wait()
    if site.workers:
        print(site.log)
