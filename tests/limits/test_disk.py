"""A full disk: sends are refused, nothing accepted is lost, and the service resumes by itself."""

import asyncio
import os
import resource
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import pytest

from leasebus.model.limits import KIB, MIB
from tests.support.api import Queue, client, envelope, ids, problem
from tests.support.databases import SERVERS
from tests.support.waiting import until

from .conftest import FULL


async def fill_until_refused(queue):
    accepted = []
    for number in count():
        response = await queue.post("messages", **envelope(str(number), payload=os.urandom(100 * KIB).hex()))
        if response.status_code != 201:
            problem(response, 503, "unavailable")
            assert accepted
            assert (await queue.http.get("/health")).status_code == 200
            return accepted
        accepted.append(str(number))
    raise AssertionError("unreachable")


async def check_that_it_resumes(queue, accepted):
    async def sent():
        return (await queue.post("messages", **envelope("later"))).is_success

    await until(sent, timeout=120)
    delivered = []
    while deliveries := await queue.claim(1000):
        delivered += ids(deliveries)
    in_doubt = str(len(accepted))  # a 503 may or may not have happened
    assert [id for id in delivered if id != in_doubt] == [*accepted, "later"]


async def test_a_file_that_cannot_grow(capped):
    _, hard = resource.prlimit(capped.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(capped.pid, resource.RLIMIT_FSIZE, (3 * MIB, hard))
    async with client(capped.url) as http:
        queue = Queue(http)
        accepted = await fill_until_refused(queue)
        assert (await http.get(f"{queue.path}/messages/0")).status_code == 200

        resource.prlimit(capped.pid, resource.RLIMIT_FSIZE, (hard, hard))
        await check_that_it_resumes(queue, accepted)


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=1777", "tmpfs", folder], check=True)
        yield Path(folder)
        subprocess.run(["umount", folder], check=True)


# Not collected otherwise: mounting a file system takes root.
if FULL:

    @pytest.mark.timeout(300)
    async def test_a_file_system_with_no_room(database, small_disk, serve, monkeypatch):
        with ExitStack() as stack:
            url, server = f"sqlite:///{small_disk}/leasebus.db", None
            if database != "sqlite":
                monkeypatch.setattr(tempfile, "tempdir", str(small_disk))
                server = stack.enter_context(SERVERS[database]())
                monkeypatch.undo()
                url = stack.enter_context(server.database())
            service = stack.enter_context(serve("--database-url", url))
            space = os.statvfs(small_disk)
            with (ballast := small_disk / "ballast").open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, space.f_bavail * space.f_frsize - 10 * MIB)

            async with client(service.url) as http:
                accepted = await fill_until_refused(Queue(http))
                ballast.unlink()
                if server:
                    with suppress(subprocess.TimeoutExpired):  # a database may shut down for want of room
                        await asyncio.to_thread(server.process.wait, 2)
                        server.start()
                await check_that_it_resumes(Queue(http), accepted)
