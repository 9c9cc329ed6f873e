// Compiled and never run. The compiler fails on each `@ts-expect-error` whose line has no error.

import { Client, type Handler, RawJson, type Schemas, Worker } from "leasebus-client";
import mysqlCallbacks from "mysql2";
import mysql from "mysql2/promise";
import pg from "pg";

interface Messages {
  charge: { amount: string };
  ping: undefined;
}
const client = new Client<Messages>();

await client.send("q", { name: "ping", available_at: new Date(), priority: 9, metadata: { user: 1 } });
await client.send("q", { name: "ping", tenant: "t", debounce: { key: "k", seconds: 1 }, flow: { id: "f", step: 1 } });
await client.send("q", { name: "charge", payload: new RawJson("{}") });
await new Client().send("q", { name: "anything", payload: [1n] });
// @ts-expect-error an unknown name
await client.send("q", { name: "refund" });
// @ts-expect-error no payload
await client.send("q", { name: "charge" });
// @ts-expect-error another payload
await client.dispatch({ name: "charge", payload: { amount: 1 } });
// @ts-expect-error an unknown field
await client.publish({ name: "ping", delay: 5 });

const message: Schemas["Message"] = await client.call("GET /queues/{queue}/messages/{operation_id}", {
  path: { queue: "q", operation_id: "1" },
  query: { wait_seconds: 1 },
});
await client.call("GET /queues");
await client.call("PUT /queues/{queue}", { path: { queue: message.queue }, body: { max_attempts: 1 } });
// @ts-expect-error an unknown route
await client.call("DELETE /queues");
// @ts-expect-error no path
await client.call("GET /queues/{queue}");
// @ts-expect-error a field of another type
await client.call("PUT /queues/{queue}", { path: { queue: "q" }, body: { max_attempts: "1" } });
// @ts-expect-error a field that the answer lacks
(await client.call("GET /queues")).messages;

client.outbox(await new pg.Pool().connect());
client.outbox(await mysql.createPool({}).getConnection());
client.outbox(mysqlCallbacks.createConnection({}));
client.outbox(async ({ queue, envelope }) => [queue, envelope.length]);
// @ts-expect-error a pool
client.outbox(new pg.Pool());

const charge: Handler<Messages, "charge"> = ({ payload }) => payload.amount.length;
new Worker(client, ["q"], { charge, ping: (_, { send }) => send("q", { name: "ping" }) });
new Worker(client, ["q"], (message) => message.name === "charge" && message.payload.amount);
new Worker(new Client(), ["q"], { anything: ({ attempt }) => attempt + 1 });
// @ts-expect-error an unknown name
new Worker(client, ["q"], { refund() {} });
// @ts-expect-error a field that the payload lacks
new Worker(client, ["q"], { charge: ({ payload }) => payload.total });
