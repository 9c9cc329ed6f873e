import asyncio
import re
import signal
from datetime import datetime

import pytest

from leasebus.client import Bus
from leasebus.client.worker.options import Options
from tests.support.api import Queue
from tests.support.process import LEASEBUS

from .running import leasebus, leasebus_json, words

HANDLERS = """
from dataclasses import dataclass
from leasebus.client import Bus, command

bus = Bus()

@command("double")
@dataclass
class Double:
    number: int

@bus.handler
def double(command: Double) -> int:
    return 2 * command.number
"""


@pytest.mark.parametrize(
    ("action", "state", "attempt"),
    [
        (["ack"], "completed", 1),
        (["reject", "--reason", "Declined"], "failed", 1),
        (["retry", "--reason", "Declined", "--delay", 600], "delayed", 1),
        (["release", "--delay", 600], "delayed", 0),
        (["extend"], "leased", 1),
    ],
)
async def test_each_action_on_a_printed_receipt(queue, action, state, attempt):
    await queue.send("a")
    receipt = dict(line[:2] for line in words((await leasebus("claim", "orders")).stdout))["receipt"]

    await leasebus(*action, receipt)

    message = await queue.message("a")
    assert (message["state"], message["attempt"]) == (state, attempt)
    assert [error["reason"] for error in message["errors"]] == ["Declined"] * ("--reason" in action)


async def test_a_claim_takes_its_options_and_says_when_there_is_nothing(queue):
    await queue.fill(3)

    first, second = (await leasebus_json("claim", "orders", "--max", 2, "--lease", 7))["deliveries"]
    extended = await leasebus_json("extend", second["receipt"], "--lease", 3600)

    assert first["lease_seconds"] == 7
    end, later = (datetime.fromisoformat(each["lease_expires_at"]) for each in (first, extended))
    assert (later - end).total_seconds() >= 3593
    assert await leasebus_json("claim", "empty", "--wait", 0.01, status=4) == {"deliveries": []}


async def test_an_ack_sends_and_a_stale_one_fails(queue, clock):
    stale = await queue.deliver("a")
    clock.advance(301)
    held = await queue.claim_one()
    follow_up = "--send", '{"queue": "mail", "name": "thank", "operation_id": "t"}'

    assert "[lease_lost]" in (await leasebus("ack", stale["receipt"], *follow_up, status=1)).stderr
    await leasebus("ack", held["receipt"], "--result", "[1.10]", *follow_up)

    assert '"result":[1.10]' in (await queue.read("a")).text
    assert await Queue(queue.http, "mail").state("t") == "ready"


async def test_work_runs_handlers_on_each_queue_until_it_is_signalled(http, tmp_path):
    (tmp_path / "tasks.py").write_text(HANDLERS)
    command = "work", "tasks:bus", "--queue", "a", "--queue", "b"
    worker = await asyncio.create_subprocess_exec(*LEASEBUS, *command, cwd=tmp_path, stderr=asyncio.subprocess.PIPE)
    try:
        for queue in Queue(http, "a"), Queue(http, "b"):
            await queue.send("id", name="double", payload={"number": 21})
            assert (await queue.message("id", wait_seconds=60))["result"] == 42
    finally:
        worker.send_signal(signal.SIGTERM)
        _, log = await worker.communicate()

    assert worker.returncode == 0
    assert b"Working on a, b" in log and b"HTTP Request" not in log


async def test_the_help_of_work_shows_the_workers_own_defaults():
    shown = re.findall(r"default: \((\w+)\)", " ".join((await leasebus("work", "--help")).output.split()))
    default = Options()
    numbers = "concurrency", "processes", "lease_seconds", "grace_seconds", "max_blocked_seconds", "prefetch"
    assert shown == [*Bus().queues, *(str(getattr(default, name)) for name in numbers)]
