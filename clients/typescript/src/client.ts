import { randomUUID } from "node:crypto";
import type { Answer, Arguments, Route, Schemas } from "./api.js";
import { Batcher } from "./batcher.js";
import {
  type AnyMessages,
  checkQueue,
  encode,
  type Envelope,
  ofKind,
  type Outgoing,
  type Sender,
} from "./envelopes.js";
import { expected, Http, segment } from "./http.js";
import { stringify } from "./json.js";
import { type Connection, outbox } from "./outbox.js";
import { type ClientOptions, type Target, targetOf } from "./target.js";

type Sent = Schemas["Sent"];
type SentItem = Schemas["SentItem"];
type Dispatched = Schemas["Dispatched"];

const QUERY_WAIT_SECONDS = 30;
// The API lets these calls leave out their id, but only with one is a repeat safe.
const OPTIONAL_IDS = new Map<string, "claim_id" | "operation_id">([
  ["POST /queues/{queue}/claim" satisfies Route, "claim_id"],
  ["POST /schedules/{schedule}/run" satisfies Route, "operation_id"],
]);

export interface WaitOptions {
  /** How long to wait for the outcome, up to 60. */
  waitSeconds?: number;
  /** Ends the wait. The message may have been stored. */
  signal?: AbortSignal;
}

interface AnyParts {
  path?: Record<string, string | number>;
  query?: Record<string, unknown> & { wait_seconds?: number };
  body?: Record<string, unknown> & { wait_seconds?: number };
  signal?: AbortSignal;
}

/**
 * Calls the service. A call whose outcome is unknown is repeated with the same bytes, so it takes effect once.
 * Concurrent sends share a request, and a refusal fails only its own caller. Every failure is a `LeasebusError`.
 *
 * `M` gives the payload's type for each message name.
 */
export class Client<M = AnyMessages> {
  readonly #target: Target; // private, so that logging a client shows no key
  readonly #http: Http;
  readonly #sends = new Batcher((path, bodies, since) => this.#post(path, bodies, since));

  constructor(options: ClientOptions = {}) {
    this.#target = targetOf(options);
    this.#http = new Http(this.#target);
  }

  /** @internal */
  get target(): Target {
    return this.#target;
  }

  /** Store a message in a queue. */
  async send(queue: string, envelope: Envelope<M>): Promise<Sent> {
    return { queue, ...(await this.#sends.share(messagesOf(queue), encode(envelope).text)) };
  }

  /** Store up to 1,000 messages in order, all or none. */
  async sendBatch(queue: string, envelopes: Iterable<Envelope<M>>): Promise<SentItem[]> {
    const bodies = Array.from(envelopes, (envelope) => encode(envelope).text);
    return this.#postBatch(messagesOf(queue), bodies);
  }

  /** Send a command. The answer has a `state`, and a `result` or an `error`, only if a wait saw it finish. */
  async dispatch(envelope: Envelope<M>, options: WaitOptions = {}): Promise<Dispatched> {
    return options.waitSeconds ? this.#wait("/commands", envelope, options) : this.#share("/commands", envelope);
  }

  /** Send an event to the queue of every route that matches. */
  async publish(envelope: Envelope<M>): Promise<Dispatched> {
    return this.#share("/events", ofKind("event", envelope));
  }

  /** Send a query and wait for its result, by default for 30 seconds. It expires when the wait ends. */
  async query(
    envelope: Envelope<M>,
    { waitSeconds = QUERY_WAIT_SECONDS, signal }: WaitOptions = {},
  ): Promise<Dispatched> {
    return this.#wait("/queries", ofKind("query", envelope), { waitSeconds, signal });
  }

  /**
   * Send inside a transaction: the message exists if and only if that commits. Each send writes a row on the
   * connection, gives the message's `operation_id`, and neither commits nor calls the service.
   */
  outbox(connection: Connection): Sender<M, Promise<string>> {
    return outbox(connection);
  }

  /** Any call of the API, such as `call("GET /queues/{queue}", { path: { queue: "orders" } })`. */
  call<R extends Route>(route: R, ...parts: Arguments<R>): Promise<Answer<R>>;
  async call(route: string, parts?: unknown): Promise<unknown> {
    const { path = {}, query = {}, body, signal } = (parts ?? {}) as AnyParts;
    const [method, template] = route.split(" ") as [string, string];
    const search = new URLSearchParams();
    for (const [name, values] of Object.entries(query)) {
      for (const value of [values ?? []].flat()) search.append(name, String(value));
    }
    const filled = template.replace(/\{(\w+)\}/g, (_, name: string) => segment(path[name], name));
    const waitSeconds = query.wait_seconds ?? body?.wait_seconds;
    const id = OPTIONAL_IDS.get(route);
    const sent = id ? { ...body, [id]: body?.[id] ?? randomUUID() } : body;
    return this.#http.call(method, search.size ? `${filled}?${search}` : filled, sent && stringify(sent), {
      waitSeconds,
      signal,
    });
  }

  #share(path: string, envelope: Outgoing): Promise<Dispatched> {
    return this.#sends.share(path, encode(envelope).text) as Promise<Dispatched>;
  }

  async #wait(path: string, envelope: Outgoing, options: WaitOptions): Promise<Dispatched> {
    const { text } = encode(envelope);
    return stored(
      await this.#http.call<Dispatched>("POST", `${path}?wait_seconds=${options.waitSeconds}`, text, options),
    );
  }

  async #post(path: string, bodies: string[], since: number): Promise<SentItem[]> {
    if (bodies.length > 1) return this.#postBatch(path, bodies, since);
    // Alone, so that a refusal names the caller's own field and not a place in a batch.
    return [stored(await this.#http.call<SentItem>("POST", path, bodies[0], { since }))];
  }

  async #postBatch(path: string, bodies: string[], since?: number): Promise<SentItem[]> {
    const body = `{"messages":[${bodies.join()}]}`;
    const batch = await this.#http.call<Schemas["SentBatch"]>("POST", `${path}/batch`, body, { since });
    return expected(batch, batch?.results?.length === bodies.length).results;
  }
}

function messagesOf(queue: string): string {
  return `/queues/${checkQueue(queue)}/messages`;
}

function stored<T extends SentItem>(answer: T): T {
  return expected(answer, typeof answer?.duplicate === "boolean");
}
