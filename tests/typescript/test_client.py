"""Sending, and the rest of the API."""

import json
import random

import pytest

from tests.client.relay import BAD_GATEWAY, LOSE_ANSWER, NEVER_ANSWER
from tests.support.api import Queue, ids
from tests.support.ports import free_port
from tests.support.process import run
from tests.support.programs import need
from tests.typescript.faults import INTERNAL_ERROR, answered

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(600)]  # the first test installs and compiles


async def test_a_send_is_stored_once_and_a_conflict_is_named(script, queue):
    await script("""
        const order = { name: "charge", operation_id: "7", payload: new RawJson('{"amount": 19.90}'), priority: 9 };
        assert.deepEqual(await client.send("orders", order), { queue: "orders", operation_id: "7", duplicate: false });
        assert.equal((await client.send("orders", order)).duplicate, true);
        const other = { ...order, payload: 1 };
        await assert.rejects(client.send("orders", other), { code: "operation_conflict", status: 409 });
        await assert.rejects(client.sendBatch("orders", [{ name: "a" }, other]), LeasebusError);
        await client.sendBatch("orders", [{ name: "a", operation_id: "later", available_at: new Date("2030-01-01") }]);
    """)

    assert '{"amount": 19.90}' in (await queue.read("7")).text
    assert await queue.counts() == {"ready": 1, "delayed": 1}


async def test_tenants_debounce_and_flows_reach_the_service(script):
    await script("""
        const debounce = { key: "index", seconds: 0 };
        await client.send("orders", { name: "index", payload: "superseded", debounce });
        await client.send("orders", { name: "index", payload: "latest", debounce, tenant: "acme" });
        const steps = [0, 1].map((step) => ({ name: "step", payload: step, flow: { id: "f", step } }));
        await client.sendBatch("flow", steps);

        const seen = [];
        await new Worker(client, ["orders", "flow"], ({ payload, tenant, flow }, { send }) => {
          seen.push([payload, tenant]);
          if (payload === 0) send("flow", { name: "step", payload: "widened", flow });
        }).drain();

        assert.deepEqual(seen.map(([payload]) => payload), ["latest", 0, "widened", 1]);
        assert.equal(seen[0][1], "acme");
        assert.equal((await client.call("GET /flows/{id}", { path: { id: "f" } })).finished, true);
    """)


async def test_concurrent_sends_share_requests_in_order_and_a_refusal_fails_only_its_own(script, queue, relay):
    await script(
        """
        const send = (_, n) => client.send("orders", { name: "a", operation_id: `${n}`, priority: n === 700 ? 10 : 4 });
        const outcomes = await Promise.allSettled(Array.from({ length: 1500 }, send));
        const refused = outcomes.flatMap(({ reason }, n) => (reason ? [[n, reason.code, reason.field]] : []));
        assert.deepEqual(refused, [[700, "invalid_request", "priority"]]);

        const twice = await Promise.all([1, 2].map(() => client.send("other", { name: "a", operation_id: "same" })));
        assert.deepEqual(twice.map((sent) => sent.duplicate), [false, true]);
        await Promise.all([1, 2, 3].map(() => client.send("large", { name: "a", payload: "é".repeat(150_000) })));
        """,
        LEASEBUS_URL=relay.url,
    )

    assert ids(await queue.messages(limit=1000)) == [str(n) for n in range(1500) if n != 700]
    assert len(relay.requests) < 30
    assert max(len(request.body) for request in relay.requests) < 510_000


async def test_a_send_is_repeated_with_the_same_bytes_until_it_is_answered(script, queue, relay):
    relay.fail_next(LOSE_ANSWER, BAD_GATEWAY, NEVER_ANSWER)

    await script("await new Client({ timeoutSeconds: 0.3 }).send('orders', { name: 'a' });", LEASEBUS_URL=relay.url)

    assert len(relay.requests) >= 4 and len({request.body for request in relay.requests}) == 1
    assert await queue.counts() == {"ready": 1}


async def test_answers_that_a_repeat_would_not_change_are_thrown_at_once(script, relay):
    faults = INTERNAL_ERROR, answered(200, b'{"ok":true}'), answered(200, b"<html>"), answered(404), answered(413)
    relay.fail_next(*faults)

    await script(
        """
        for (const code of ["internal_error", ...Array(3).fill("unexpected_answer"), "too_large"]) {
          await assert.rejects(client.send("orders", { name: "a" }), { code });
        }
        """,
        LEASEBUS_URL=relay.url,
    )

    assert len(relay.requests) == len(faults)


async def test_a_service_that_stays_away_is_reported_without_credentials(script):
    output = await script(f"""
        const away = new Client({{ url: "http://me:s3cret%@127.0.0.1:{free_port()}/", retrySeconds: 0.1 }});
        console.log(away, await away.send("orders", {{ name: "a" }}).catch((error) => error));
    """)

    assert "unavailable" in output and "ECONNREFUSED" in output
    assert "s3cret" not in output and "Basic" not in output


async def test_mistakes_are_refused_by_name_before_anything_is_sent(script, relay):
    await script(
        """
        const cycle = {};
        cycle.self = cycle;
        const unwritable = [NaN, -Infinity, new Map(), new Set(), new Date(NaN), undefined, () => {}, Buffer.from("")];
        for (const value of unwritable) {
          const payload = { lines: [1, value] };
          await assert.rejects(client.send("orders", { name: "a", payload }), { field: "payload.lines[1]" });
        }
        await assert.rejects(client.send("orders", { name: "a", metadata: cycle }), { field: "metadata.self.self" });
        await assert.rejects(client.send("orders", { name: "a", operation_id: 7 }), { field: "operation_id" });
        await assert.rejects(client.send("../keys", { name: "a" }), { field: "queue" });
        await assert.rejects(client.call("GET /keys/{name}", { path: { name: "" } }), { field: "name" });
        assert.throws(() => new RawJson('1,"priority":9'), SyntaxError);
        assert.throws(() => new Client({ url: "localhost:8470" }), { field: "url" });
        assert.throws(() => new Client({ key: "a\\nb" }), { field: "key" });
        assert.throws(() => new Worker(client, "orders", () => {}), { field: "queues" });
        assert.throws(() => new Worker(client, ["orders"], { a: undefined }), { field: "handlers" });
        assert.throws(() => new Worker(client, ["orders"], () => {}, { concurrency: NaN }), { field: "concurrency" });
        """,
        LEASEBUS_URL=relay.url,
    )

    assert relay.requests == []


def random_json(dice, depth=0):
    digits = dice.randrange(-(10 ** dice.randrange(1, 40)), 10 ** dice.randrange(1, 40))
    text = "".join(dice.choices(['"', "\\", ":", ", ", "[", "é", "🦊", "\n", "\0", str(digits)], k=4))
    leaves = [None, True, digits, 2**53 + dice.randrange(-2, 3), dice.random(), dice.uniform(-1e30, 1e30), text]
    if depth == 3 or dice.random() < 0.3:
        return dice.choice(leaves)
    items = [random_json(dice, depth + 1) for _ in range(dice.randrange(4))]
    return items if dice.random() < 0.5 else dict(zip([text, "__proto__", "toJSON"], items, strict=False))


async def test_any_payload_passes_through_a_handler_unchanged(script, queue, http):
    dice = random.Random(18)
    payloads = [random_json(dice) for _ in range(300)] + [['"\\' * 200_000, 2**64]]
    await queue.send_batch({"name": "a", "operation_id": str(n), "payload": each} for n, each in enumerate(payloads))
    await queue.send("bytes", payload_base64="AP8=")

    await script("""
        await new Worker(client, ["orders"], ({ operation_id, payload }, { send }) => {
          send("copies", { name: "a", operation_id, payload });
        }).drain();

        const payload = [2n ** 53n - 1n, 2n ** 53n, 2 ** 60, new Date(0), { gone: undefined }];
        await client.send("own", { name: "a", operation_id: "1", payload });
        const path = { queue: "own", operation_id: "1" };
        const read = await client.call("GET /queues/{queue}/messages/{operation_id}", { path });
        assert.deepEqual(read.payload, [2 ** 53 - 1, 2n ** 53n, 2 ** 60, "1970-01-01T00:00:00.000Z", {}]);
    """)

    copies = {each["operation_id"]: each for each in await Queue(http, "copies").claim(1000)}
    assert [copies[str(n)]["payload"] for n in range(len(payloads))] == payloads
    assert copies["bytes"]["payload_base64"] == "AP8="


async def test_the_bus_takes_commands_events_and_queries(script):
    await script("""
        const worker = new Worker(client, ["messages"], ({ kind, payload }) => [kind, payload]);
        const working = worker.run();
        assert.deepEqual((await client.query({ name: "ask", payload: 1 })).result, ["query", 1]);
        const done = await client.dispatch({ name: "do", payload: 2 }, { waitSeconds: 30 });
        assert.deepEqual(done.result, ["command", 2]);
        await worker.stop();
        await working;

        const sent = await Promise.all([client.publish({ name: "did" }), client.publish({ name: "did" })]);
        assert.deepEqual(sent.map(({ queues }) => queues), [["messages"], ["messages"]]);
        assert.equal((await client.dispatch({ name: "do" })).state, undefined);
        const signal = AbortSignal.timeout(50);
        await assert.rejects(client.query({ name: "ask" }, { signal }), { name: "TimeoutError" });
    """)


@pytest.mark.settings(admin_key="an-admin-key-long-enough")
async def test_any_call_takes_any_text_and_the_key(script, queue, settings):
    awkward = ["a/b?c=d#e", "..", "é 100%", "a+b"]
    for operation_id in *awkward, "other":
        await queue.send(operation_id)

    await script(
        f"const operation_ids = {json.dumps(awkward)};"
        """
        const queue = "orders";
        for (const operation_id of operation_ids) {
          const path = { queue, operation_id };
          const read = await client.call("GET /queues/{queue}/messages/{operation_id}", { path });
          assert.equal(read.operation_id, operation_id);
        }
        const query = { operation_ids, limit: undefined };
        const page = await client.call("GET /queues/{queue}/messages", { path: { queue }, query });
        assert.equal(page.messages.length, 4);
        const { settings } = await client.call("PUT /queues/{queue}", { path: { queue }, body: { max_attempts: 3 } });
        assert.equal(settings.max_attempts, 3);
        const stranger = new Worker(new Client({ key: "wrong" }), [queue], () => {});
        await assert.rejects(stranger.run(), { code: "unauthorized" });
        """,
        LEASEBUS_API_KEY=f"{settings['admin_key']}\r\n",
    )


async def test_a_service_behind_tls_and_a_prefix_serves_the_client_and_the_worker(script, queue, tmp_path):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=proxy -keyout -"
    certificate = tmp_path / "proxy.pem"
    certificate.write_text(run(need("openssl"), *options.split(), "-addext", "subjectAltName=IP:127.0.0.1").stdout)

    await script(
        """
        import { once } from "node:events";
        import { readFileSync } from "node:fs";
        import http from "node:http";
        import https from "node:https";

        const pem = readFileSync(process.env.NODE_EXTRA_CA_CERTS);
        const proxy = https.createServer({ key: pem, cert: pem }, (request, response) => {
          assert.match(request.url, /^.bus.[a-z]/);
          const url = process.env.LEASEBUS_URL + request.url.slice("/bus".length);
          request.pipe(http.request(url, { method: request.method }, (answer) => {
            answer.pipe(response.writeHead(answer.statusCode));
          }));
        });
        await once(proxy.listen(0, "127.0.0.1").unref(), "listening");

        const behind = new Client({ url: `https://127.0.0.1:${proxy.address().port}/bus/` });
        await behind.send("orders", { name: "a" });
        await new Worker(behind, ["orders"], () => {}).drain();
        process.exit();
        """,
        NODE_EXTRA_CA_CERTS=str(certificate),
    )

    assert await queue.counts() == {"completed": 1}


async def test_require_gives_the_public_names_and_no_dependency_comes_with_them(node, app):
    program = await node("--print", "Object.keys(require('leasebus-client')).sort().join(' ')")

    assert await program.succeeds() == "Client Interrupted LeasebusError RawJson Reject Retry Snooze Worker\n"
    assert [each.name for each in (app / "node_modules").glob("[!.]*")] == ["leasebus-client"]


async def test_a_call_whose_id_is_optional_takes_effect_once(script, queue, http, relay):
    await http.put("/schedules/yearly", json={"cron": "0 0 1 1 *", "queue": "orders", "message": {"name": "a"}})
    await queue.send()
    calls = (
        """await client.call("POST /schedules/{schedule}/run", { path: { schedule: "yearly" }, body: {} });""",
        """await client.call("POST /queues/{queue}/claim", { path: { queue: "orders" }, body: {} });""",
    )

    for call in calls:
        relay.fail_next(LOSE_ANSWER)
        await script(call, LEASEBUS_URL=relay.url)

    assert await queue.counts() == {"ready": 1, "leased": 1}
