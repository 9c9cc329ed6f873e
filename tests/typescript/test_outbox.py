"""Sending in a transaction of pg or mysql2, and the manual's examples."""

import asyncio
import re

import pytest

from tests.support import sql
from tests.support.api import Queue, ids
from tests.support.waiting import until
from tests.typescript.faults import answered

pytestmark = pytest.mark.timeout(600)

CONNECT = {
    "postgresql": """
        import pg from "pg";
        const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
        const db = await pool.connect();
        const [pools, other] = [[pool], ({ queue, envelope }) =>
          db.query("INSERT INTO leasebus_outbox (queue, envelope) VALUES ($1, $2)", [queue, envelope])];
    """,
    "mysql": """
        import mysql from "mysql2/promise";
        const pool = mysql.createPool({ uri: process.env.DATABASE_URL, charset: "latin1" });
        const db = await pool.getConnection();
        const [pools, other] = [[pool, pool.pool], db.connection]; // the last two take callbacks
    """,
}


@pytest.mark.databases("postgresql", "mysql")
async def test_a_message_exists_if_its_transaction_commits(script, database, database_url, queue, http):
    await script(
        CONNECT[database]
        + """
        const offline = new Client({ url: "http://127.0.0.1:1" });
        const outbox = offline.outbox(db);
        await db.query("BEGIN");
        await outbox.send("orders", { name: "a" });
        await offline.outbox(other).send("orders", { name: "a" });
        await db.query("ROLLBACK");

        await db.query("BEGIN");
        const payload = ["🦊 '? \\\\", 2n ** 64n];
        assert.equal(await outbox.send("orders", { name: "a", operation_id: "1", payload }), "1");
        await offline.outbox(other).send("orders", { name: "a", operation_id: "2" });
        await outbox.dispatch({ name: "do" });
        await outbox.publish({ name: "did" });
        await assert.rejects(outbox.send("no queue", { name: "a" }), { field: "queue" });
        await db.query("COMMIT");

        for (const each of [...pools, {}, null]) assert.throws(() => offline.outbox(each), { field: "connection" });
        db.release();
        await pool.end();
        """,
        DATABASE_URL=database_url,
    )

    bus = Queue(http, "messages")
    assert [(await bus.claim_one(wait_seconds=30))["kind"] for _ in range(2)] == ["command", "event"]
    deliveries = await queue.claim(10)
    assert ids(deliveries) == ["1", "2"]
    assert deliveries[0]["payload"] == ["🦊 '? \\", 2**64]


@pytest.mark.databases("postgresql")
async def test_the_manuals_examples_work_together(node, database_url, queue, http):
    async def bank(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        amount = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head, re.IGNORECASE)[1]))
        writer.write(answered(200 if amount == b"19.90" else 402))
        writer.close()

    async def have_finished():
        return await queue.counts() == {"completed": 1, "failed": 1}

    await sql.execute(database_url, "CREATE TABLE orders (id integer)")
    assert await (await node("dist/checkout.js")).succeeds() == "1\n"
    await (await node("dist/order.js", DATABASE_URL=database_url)).succeeds()
    await queue.configure(backoff_seconds=0)
    async with await asyncio.start_server(bank, "127.0.0.1") as server:
        await node("dist/billing.js", BANK_URL=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await until(have_finished)

    assert (await queue.message("order-7"))["result"] == {"charged": "19.90"}
    event = await Queue(http, "messages").claim_one()
    assert (event["name"], event["payload"]) == ("shop.order.charged", {"order": 7})
