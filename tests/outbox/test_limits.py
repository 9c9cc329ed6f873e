"""A long transaction, a flood of rows and a huge row hold up nobody, and memory stays flat.

LEASEBUS_TEST_FULL_LIMITS=1 runs these at full size.
"""

import asyncio
import hashlib
import json
import os
import time
from base64 import b64decode
from itertools import count

import psutil
import pytest

from leasebus.model.limits import MIB
from tests.support.api import Queue, client, ids
from tests.support.sql import connect, execute
from tests.support.waiting import until

from .conftest import Served, insert, row

FULL = bool(os.environ.get("LEASEBUS_TEST_FULL_LIMITS"))
ROWS = 1_000_000 if FULL else 25_000  # more than are listed at once
ROW_MIB = 200 if FULL else 17
OPEN_SECONDS = 130 if FULL else 0
PATIENCE = 600 if FULL else 60
GROWTH = 120 * MIB  # a fraction of what the rows hold at full size

pytestmark = pytest.mark.timeout(2 * PATIENCE)


class Instance(Served):
    """A real process, whose memory is its own."""

    def __init__(self, server, http):
        super().__init__(server, http)
        self._process = psutil.Process(server.process.pid)
        self._before = self._peak = self._process.memory_info().rss

    async def until(self, condition):
        async def reached():
            self._peak = max(self._peak, self._process.memory_info().rss)
            await asyncio.sleep(0.05)
            return condition([*(await self.http.get("/transports")).json()["transports"], {}][0])

        await until(reached, PATIENCE)

    def assert_flat(self):
        print(f"memory grew by {(self._peak - self._before) / MIB:.0f} MiB")
        assert self._peak - self._before < GROWTH


@pytest.fixture
async def instance(database, outbox, serve):
    """The servers hold Leasebus's tables beside the application's. SQLite has a file for each."""
    if database == "sqlite":
        env = {"LEASEBUS_TRANSPORTS": json.dumps(outbox.settings["transports"])}
        await execute(outbox.url, "PRAGMA journal_mode = WAL")
    else:
        env = {"LEASEBUS_DATABASE_URL": outbox.url}
    server = serve(env=env)
    async with client(server.url) as http:
        yield Instance(server, http)


def flood(database, total):
    """One statement that inserts so many rows of 300 bytes."""
    hundred = f"({' UNION ALL '.join(f'SELECT {n} AS n' for n in range(100))})"
    numbers = f"SELECT a.n * 10000 + b.n * 100 + c.n AS n FROM {hundred} a, {hundred} b, {hundred} c"
    numbers += f" WHERE a.n <= {total // 10000}"
    parts = ["""'{"name": "a", "operation_id": "m'""", "n", f"""'", "payload": "{"x" * 256}"}}'"""]
    text = f"concat({', '.join(parts)})" if database == "mysql" else " || ".join(parts)
    rows = f"SELECT 'orders', {text} FROM ({numbers}) numbers WHERE n < {total} ORDER BY n"
    return f"INSERT INTO leasebus_outbox (queue, envelope) {rows}"


async def test_a_flood_of_rows_drains_in_order_while_the_api_answers(outbox, instance, database):
    other = Queue(instance.http, "other")
    await execute(outbox.url, flood(database, ROWS))
    began = time.monotonic()

    await instance.until(lambda health: health.get("relayed"))
    await other.ack(await other.deliver())
    await instance.until(lambda health: health["relayed"] == ROWS)

    print(f"{ROWS:,} rows in {time.monotonic() - began:.1f} s")
    instance.assert_flat()
    await outbox.emptied()
    assert ids(await instance.orders.claim(1000)) == [f"m{n}" for n in range(1000)]
    assert await instance.orders.state(f"m{ROWS - 1}") == "ready"


@pytest.mark.databases("postgresql", "mysql")  # SQLite has one writer; test_set_up.py has its case
async def test_rows_flow_past_a_transaction_that_stays_open(outbox, instance, database):
    other, waits = Queue(instance.http, "other"), []
    async with connect(outbox.url, "REPEATABLE READ") as slow:
        await slow.exec_driver_sql("SELECT count(*) FROM leasebus_outbox")  # so that no deleted row is cleaned up
        await slow.execute(insert(row("slow", "other")))
        commit_at = time.monotonic() + OPEN_SECONDS
        await execute(outbox.url, flood(database, ROWS // 5))
        await instance.until(lambda health: health.get("relayed") == ROWS // 5)

        for number in count():
            await outbox.insert(row(f"quick-{number}", "other"))
            began = time.monotonic()
            delivery = await other.claim_one(wait_seconds=30)
            waits.append(time.monotonic() - began)
            assert delivery["operation_id"] == f"quick-{number}"
            await other.ack(delivery)
            if time.monotonic() > commit_at:
                break
        await slow.commit()

    assert ids(await other.claim(wait_seconds=30)) == ["slow"]
    print(f"behind {ROWS // 5:,} deleted rows, the median wait was {sorted(waits)[len(waits) // 2] * 1000:.0f} ms")
    instance.assert_flat()


async def test_a_row_too_large_to_read_whole_is_kept_whole(outbox, instance, database):
    unit = "0123456789é"  # parts end in the middle of its characters
    times = ROW_MIB * MIB // len(unit.encode())
    text = f"replace(hex(zeroblob({times})), '00', '{unit}')" if database == "sqlite" else f"repeat('{unit}', {times})"
    if database == "mysql":
        await execute(outbox.url, f"SET GLOBAL max_allowed_packet = {(ROW_MIB + 1) * MIB}")
    try:
        await execute(outbox.url, f"INSERT INTO leasebus_outbox (envelope) VALUES ({text})", insert(row("behind")))
    finally:
        if database == "mysql":
            await execute(outbox.url, "SET GLOBAL max_allowed_packet = DEFAULT")
    began = time.monotonic()

    behind = await instance.orders.claim_one(wait_seconds=60)
    await instance.until(lambda health: health.get("failures"))

    print(f"{ROW_MIB} MiB in {time.monotonic() - began:.1f} s")
    instance.assert_flat()
    await outbox.emptied()
    kept = hashlib.sha256()
    while parts := await instance.refused.claim(5, lease_seconds=PATIENCE):
        for part in parts:
            kept.update(b64decode(part["payload_base64"]))
            last_sent_at = part["sent_at"]
    assert kept.digest() == hashlib.sha256(unit.encode() * times).digest()
    assert behind["sent_at"] < last_sent_at
