"""Django's migration, connection, tasks and inbox."""

import asyncio
import sys

from tests.support.api import Queue, ids
from tests.support.process import ROOT, run
from tests.support.sql import execute


async def test_sends_and_tasks_follow_atomic_blocks_and_a_handler_writes_once(outbox, served):
    await execute(outbox.url, "DROP TABLE leasebus_outbox", "DROP TABLE leasebus_inbox", "CREATE TABLE ledger (n int)")
    program = "from tests.outbox.django_project import main; main()"
    env = {"DATABASE_URL": outbox.url, "LEASEBUS_URL": served.url}

    await asyncio.to_thread(run, sys.executable, "-c", program, cwd=ROOT, env=env)

    await outbox.emptied()
    sent, tasks = await served.orders.claim(9), await Queue(served.http, "default").claim(9)
    assert (ids(sent), sent[0]["payload"]) == (["first", "last"], "é😀 %s")
    assert [task["payload"]["args"] for task in tasks] == [["first"], ["last"]]
    assert await execute(outbox.url, "SELECT n FROM ledger") == [(2,)]
