// Sending inside the application's own transaction, by writing a row that the service collects.

import { checkQueue, encode, ofKind, type Outgoing, type Sender } from "./envelopes.js";
import { invalid } from "./errors.js";

/** A row of the table `leasebus_outbox`. A null queue means the bus. */
export interface OutboxRow {
  queue: string | null;
  envelope: string;
}

interface PgClient {
  escapeLiteral(text: string): string;
  query(sql: string, values: (string | null)[]): Promise<unknown>;
}

interface MysqlConnection {
  commit(): Promise<unknown>;
  execute(sql: string, values: (string | Buffer | null)[]): Promise<unknown>;
}

interface MysqlCallbackConnection {
  promise(): MysqlConnection;
}

type Insert = (row: OutboxRow) => unknown;

/** A connection of `pg` or `mysql2`, or for any other library a function that inserts the row. */
export type Connection = PgClient | MysqlConnection | MysqlCallbackConnection | Insert;

const INSERT = "INSERT INTO leasebus_outbox (queue, envelope) VALUES";

export function outbox<M>(connection: Connection): Sender<M, Promise<string>> {
  const insert = inserter(connection);
  async function write(queue: string | null, envelope: Outgoing): Promise<string> {
    const { operation_id, text } = encode(envelope);
    await insert({ queue, envelope: text });
    return operation_id;
  }
  return {
    send: async (queue, envelope) => write(checkQueue(queue), envelope),
    dispatch: (envelope) => write(null, ofKind("command", envelope)),
    publish: (envelope) => write(null, ofKind("event", envelope)),
  };
}

function inserter(connection: Connection): Insert {
  // Some libraries' handles are functions too, such as Knex's. Calling one with the row would insert nothing.
  if (typeof connection === "function" && !Object.keys(connection).length) return connection;
  if (connection && typeof connection === "object" && !("getConnection" in connection)) {
    if ("escapeLiteral" in connection)
      return (row) => connection.query(`${INSERT} ($1, $2)`, [row.queue, row.envelope]);
    if ("promise" in connection) return inserter(connection.promise());
    if ("commit" in connection && "execute" in connection && "threadId" in connection) {
      // As bytes, which the connection's character set cannot garble.
      return (row) => connection.execute(`${INSERT} (?, ?)`, [row.queue, Buffer.from(row.envelope)]);
    }
  }
  throw invalid(
    "connection",
    "must be the pg or mysql2 connection that holds your transaction, or a function that inserts the row. " +
      "A pool would write outside the transaction.",
  );
}
