import type { Client } from "../client.js";
import { type AnyMessages, checkQueue } from "../envelopes.js";
import { invalid } from "../errors.js";
import type { Target } from "../target.js";
import type { Handlers } from "./handlers.js";
import { type Options, withDefaults, type WorkerOptions } from "./options.js";
import { RemoteKeeper } from "./remote-keeper.js";
import { Session } from "./session.js";
import { onSignals } from "./signals.js";

/** Runs handlers on the messages of some queues. Delivery is at least once, so handlers must be idempotent. */
export class Worker<M = AnyMessages> {
  readonly #target: Target;
  readonly #queues: string[];
  readonly #handlers: Handlers;
  readonly #options: Options;
  #working?: Promise<void>;
  #session?: Session;
  #isStopping = false;

  constructor(client: Client<M>, queues: readonly string[], handlers: Handlers<M>, options: WorkerOptions = {}) {
    if (!Array.isArray(queues) || !queues.length) throw invalid("queues", "must be a list of one or more names.");
    const functions = typeof handlers === "function" ? [handlers] : Object.values(handlers ?? {});
    if (!functions.length || functions.some((handler) => typeof handler !== "function")) {
      throw invalid("handlers", "must be a function, or an object with a function for each message name.");
    }
    this.#target = client.target;
    this.#queues = [...new Set(queues)].map(checkQueue);
    this.#handlers = handlers as Handlers;
    this.#options = withDefaults(options);
  }

  /** Work until `stop()` or a signal. An outage is waited out; any other refusal of a claim is thrown. */
  run(): Promise<void> {
    return this.#start("run");
  }

  /** Work until nothing is ready, follow-ups included. */
  drain(): Promise<void> {
    return this.#start("drain");
  }

  /**
   * Claim no more, give running handlers their grace, and release the rest. A second call ends the grace.
   * It resolves once the worker has stopped.
   */
  async stop(): Promise<void> {
    if (this.#isStopping) this.#session?.endGrace();
    this.#isStopping = true;
    this.#session?.stop();
    await this.#working?.catch(() => {}); // the caller of `run` gets the error
  }

  async #start(how: "run" | "drain"): Promise<void> {
    if (this.#working) throw new Error("This worker is already running.");
    this.#isStopping = false;
    const ignoreSignals = onSignals(this.#options.signals, () => void this.stop());
    this.#working = this.#work(how).finally(() => {
      ignoreSignals();
      this.#working = this.#session = undefined;
    });
    await this.#working;
  }

  async #work(how: "run" | "drain"): Promise<void> {
    const { name, leaseSeconds, maxBlockedSeconds } = this.#options;
    const keeper = await RemoteKeeper.start({ target: this.#target, name, leaseSeconds, maxBlockedSeconds });
    try {
      if (this.#isStopping) return;
      this.#session = new Session(this.#queues, this.#handlers, keeper, this.#options);
      await this.#session.work(how);
    } finally {
      await keeper.close();
    }
  }
}
