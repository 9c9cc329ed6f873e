// Sends with each database's usual Node.js driver: node send.mjs URL PAYLOAD
const [url, payload] = process.argv.slice(2);

async function connect() {
  if (url.startsWith("postgresql")) {
    const client = new (await import("pg")).default.Client(url);
    await client.connect();
    return [(sql, values) => client.query(sql.replace("?", "$$1"), values), () => client.end()];
  }
  if (url.startsWith("mysql")) {
    const connection = await (await import("mysql2/promise")).createConnection(url);
    return [(sql, values) => connection.query(sql, values), () => connection.end()];
  }
  const database = new (await import("node-sqlite3-wasm")).default.Database(url.slice("sqlite:///".length));
  return [(sql, values) => database.run(sql, values), () => database.close()];
}

const [run, close] = await connect();
const send = (id) =>
  run("INSERT INTO leasebus_outbox (queue, envelope) VALUES ('orders', ?)", [
    `{"name": "a", "operation_id": "${id}", "payload": ${payload}}`,
  ]);

await run("BEGIN");
await send("rolled back");
await run("ROLLBACK");

await run("BEGIN");
await send("first");
await run("SAVEPOINT part");
await send("rolled back to a savepoint");
await run("ROLLBACK TO SAVEPOINT part");
await send("last");
await run("COMMIT");
await close();
