// Running handlers on the jobs that wait, up to the concurrency.

import { handle, type Handlers } from "./handlers.js";
import type { Job, Jobs } from "./jobs.js";
import type { Options } from "./options.js";
import { completed, type Outcome, Reject, Retry, Snooze, thrown, title } from "./outcomes.js";
import type { RemoteKeeper } from "./remote-keeper.js";

const PACE_MS = 100;
const TURN_MS = 10; // how long handlers may keep the event loop before timers and signals get a turn

export class Runner {
  readonly running = new Set<Job>();
  readonly pace = new Pace();
  #isScheduled = false;

  constructor(
    private readonly handlers: Handlers,
    private readonly jobs: Jobs,
    private readonly keeper: RemoteKeeper,
    private readonly options: Options,
  ) {}

  /** How many more handlers could start now. */
  get room(): number {
    return this.options.concurrency - this.running.size;
  }

  /** Start waiting jobs, in the event loop's next turn. Handlers that never wait would otherwise never give it up. */
  fill(): void {
    if (this.#isScheduled || !this.room || !this.jobs.waiting.size) return;
    this.#isScheduled = true;
    setImmediate(() => {
      const end = performance.now() + TURN_MS;
      for (const job of this.jobs.waiting) {
        if (!this.room || performance.now() > end) break;
        void this.#run(job);
      }
      this.#isScheduled = false;
      this.fill();
    });
  }

  async #run(job: Job): Promise<void> {
    const { timeoutSeconds } = this.options;
    const timer = timeoutSeconds && setTimeout(() => this.#timeOut(job), timeoutSeconds * 1000).unref();
    const startedAt = performance.now();
    this.jobs.waiting.delete(job);
    this.running.add(job);

    const outcome = await this.#outcomeOf(job);

    clearTimeout(timer);
    this.running.delete(job);
    this.pace.add(startedAt);
    this.jobs.finish(job, outcome);
    this.fill();
  }

  /** Nothing can end a handler from outside, and a retry must not run beside it. So one that goes on keeps its message. */
  #timeOut(job: Job): void {
    job.interrupt("timeout");
    this.options.logger.warn(
      `${title(job.delivery)} timed out. It keeps its lease and its slot until its handler ends.`,
    );
  }

  async #outcomeOf(job: Job): Promise<Outcome> {
    const sends: string[] = [];
    try {
      const result = await handle(this.handlers, job, this.keeper, sends);
      // A handler that saw its signal may have returned with the work half done.
      if (job.interruption && job.isListening) throw job.interruption;
      return completed(job.delivery, result, sends);
    } catch (error) {
      // Libraries turn an abort into errors of their own.
      const isMeant = error instanceof Reject || error instanceof Retry || error instanceof Snooze;
      return thrown(job.delivery, isMeant ? error : (job.interruption ?? error), this.options.logger);
    } finally {
      Object.freeze(sends);
    }
  }
}

/** How many quick handlers end in a tenth of a second. Slow ones that end together say nothing of the next. */
class Pace {
  #period = 0;
  #current = 0;
  #previous = 0;

  get count(): number {
    this.#advance(performance.now());
    return Math.max(this.#current, this.#previous);
  }

  add(startedAt: number): void {
    const now = performance.now();
    this.#advance(now);
    if (now - startedAt < PACE_MS) this.#current++;
  }

  #advance(now: number): void {
    const period = Math.floor(now / PACE_MS);
    if (period === this.#period) return;
    this.#previous = period === this.#period + 1 ? this.#current : 0;
    this.#period = period;
    this.#current = 0;
  }
}
