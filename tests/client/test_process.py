"""The SDK in processes of its own."""

import asyncio
import signal
import subprocess
import sys

import pytest

from leasebus.client import State, envelope
from leasebus.client.worker import run as work
from leasebus.model.errors import StartupError
from tests.support.waiting import soon, until

TASKS = """
import os, time
from pydantic import BaseModel
from leasebus.client import Bus, command

bus, empty = Bus(), Bus()

@command("block.loop")
class BlockLoop(BaseModel): ...

@command("block.thread")
class BlockThread(BaseModel): ...

@bus.handler
async def block_loop(command: BlockLoop):
    print("blocking", flush=True)
    os.read(0, 1)

@bus.handler
def block_thread(command: BlockThread):
    print("blocking", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def tasks(tmp_path):
    (tmp_path / "blocking_tasks.py").write_text(TASKS)
    return tmp_path


async def test_blocking_handlers_keep_their_leases_and_sigterm_releases_a_stuck_one(service, client, tasks):
    program = "import sys, leasebus.client.worker as w; w.run('blocking_tasks:bus', url=sys.argv[1], %s)"
    arguments = "-c", program % "lease_seconds=0.6, grace_seconds=0.1", service.url
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=tasks, **pipes)

    async def lease_end(name):
        return (await client.get_message("messages", name)).lease_expires_at

    try:
        for name in "block.thread", "block.loop":
            await client.send("messages", envelope(name, operation_id=name))
            assert await soon(worker.stdout.readline()) == b"blocking\n"
            first = await until(lambda name=name: lease_end(name))

            async def extended(name=name, first=first):
                return (await lease_end(name) or first) > first

            await until(extended)

        worker.send_signal(signal.SIGTERM)
        worker.stdin.write(b"x")
        assert await soon(worker.wait()) == 0
    finally:
        if worker.returncode is None:
            worker.kill()
            await worker.wait()
    assert (await client.get_message("messages", "block.loop")).state is State.COMPLETED
    assert (await client.get_message("messages", "block.thread")).state is State.READY


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("blocking_tasks", "not module:object"),
        ("tasks/x.py:bus", "not module:object"),
        ("absent:bus", "No module named 'absent'"),
        ("blocking_tasks:absent", "no attribute 'absent'"),
        ("blocking_tasks:time", "not a leasebus.client.Bus"),
        ("blocking_tasks:empty", "no handlers"),
    ],
)
def test_a_target_that_cannot_work_is_explained(tasks, monkeypatch, target, complaint):
    monkeypatch.chdir(tasks)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(StartupError, match=complaint):
        work(target)
