// Claiming as fast as handlers come free.

import { MAX_BATCH_ITEMS } from "../batcher.js";
import { hasCode } from "../errors.js";
import type { Job, Jobs } from "./jobs.js";
import type { Options } from "./options.js";
import { title } from "./outcomes.js";
import type { RemoteKeeper } from "./remote-keeper.js";
import type { Runner } from "./runner.js";
import { Suspects } from "./suspects.js";

const WAIT_SECONDS = 10; // under half the default lease, so that waiting alone does not make an answer late
const PAUSE_SECONDS = 1;
const AHEAD_MS = 1000; // how long a message that was claimed ahead waits for a handler
const CAUTION_MS = 60_000;

export class Claimer {
  readonly #suspects = new Suspects();
  #suspect?: Job; // held, and to be run once nothing else is
  #largestClaim = MAX_BATCH_ITEMS;
  #cutOffs = 0;
  #aheadFrom = 0; // a crash would fail a single-attempt message for good, so after one nothing is claimed ahead
  #wasAnswered = false;
  #isStopped = false;

  constructor(
    private readonly queues: string[],
    private readonly keeper: RemoteKeeper,
    private readonly jobs: Jobs,
    private readonly runner: Runner,
    private readonly options: Options,
  ) {}

  /** Whether claims that were cut off are still giving back what they took. */
  get isCuttingOff(): boolean {
    return this.#cutOffs > 0;
  }

  /** Claim until stopped. An outage is waited out; any other refusal of a claim is thrown. */
  async run(): Promise<void> {
    const releasing = setInterval(() => this.#releaseOverdue(), AHEAD_MS / 4);
    try {
      while (!this.#isStopped) {
        await Promise.all(this.queues.map((queue) => this.#claimFrom(queue)));
        await this.#runSuspect();
      }
    } finally {
      clearInterval(releasing);
    }
  }

  /** Claim until nothing is ready, follow-ups included. */
  async drain(): Promise<void> {
    for (let found = true; found;) {
      found = false;
      for (const queue of this.queues) {
        if (this.#isStopped) return;
        if (await this.#claim(queue, this.options.concurrency)) found = true;
        await this.#runSuspect();
        await this.jobs.until(() => this.#isStopped || !this.jobs.held.size);
      }
    }
  }

  /** Claim no more, and release what has not started. */
  stop(): void {
    if (this.#isStopped) return;
    this.#isStopped = true;
    void this.#cutOff();
    if (this.#suspect) this.jobs.release(this.#suspect);
    for (const job of this.jobs.waiting) this.jobs.release(job);
  }

  async #cutOff(): Promise<void> {
    this.#cutOffs++;
    this.jobs.notify();
    await this.keeper.ask("cutOff").catch(() => {}); // what it cannot give back is left to its lease
    this.#cutOffs--;
    this.jobs.notify();
  }

  async #claimFrom(queue: string): Promise<void> {
    const { concurrency, logger } = this.options;
    const isOver = () => this.#isStopped || this.#suspect;
    let hasBacklog = false; // whether the last claim found all that it asked for
    while (!isOver()) {
      const count: number = Math.min(this.#wanted(), hasBacklog ? Infinity : concurrency);
      if (!count) {
        await this.jobs.until(() => isOver() || this.#wanted());
        continue;
      }
      try {
        // By the end of a wait, the pace that a larger claim was sized for would be out of date.
        const found = await this.#claim(queue, count, count <= concurrency ? WAIT_SECONDS : undefined);
        hasBacklog = found >= Math.min(count, concurrency);
      } catch (error) {
        // Some proxies answer 404 while the service is away. From the start, that is a wrong URL.
        const isOutage = hasCode(error, "unavailable") || (this.#wasAnswered && hasCode(error, "unexpected_answer"));
        if (!isOutage) throw error;
        logger.warn(`Cannot claim from ${queue}, and will keep trying. ${error.message}`);
        await this.jobs.until(isOver, PAUSE_SECONDS);
      }
    }
  }

  /** A claim reserves no room, or an idle queue would sit on slots. Any excess waits its turn. */
  #wanted(): number {
    // Enough for a tenth of a second, fetched when half of it is gone.
    const ahead = performance.now() < this.#aheadFrom ? 0 : Math.min(this.runner.pace.count, this.options.prefetch);
    const count = this.runner.room + ahead - this.jobs.waiting.size;
    const acksKeepUp = this.jobs.held.size < 3 * (this.options.concurrency + ahead);
    return count > ahead / 2 && acksKeepUp ? count : 0;
  }

  /** Returns how many messages it found. */
  async #claim(queue: string, count: number, waitSeconds?: number): Promise<number> {
    const isAhead = count > this.runner.room;
    const deliveries = await this.keeper.ask("claim", queue, Math.min(count, this.#largestClaim), waitSeconds);
    this.#wasAnswered = true;
    this.#largestClaim = Math.min(2 * this.#largestClaim, MAX_BATCH_ITEMS);
    const startBy = isAhead ? performance.now() + AHEAD_MS : Infinity;
    for (const delivery of deliveries) this.#accept(this.jobs.hold(delivery), startBy);
    this.runner.fill();
    return deliveries.length;
  }

  #accept(job: Job, startBy: number): void {
    if (job.delivery.last_attempt && job.delivery.attempt === 1) this.#aheadFrom = performance.now() + CAUTION_MS;
    const isSuspect = this.#suspects.strikes(job.delivery) > 0;
    if (this.#isStopped || (isSuspect && this.#suspect)) {
      this.jobs.release(job);
    } else if (isSuspect) {
      this.#suspect = job;
      this.#largestClaim = 1; // suspects come in runs, and all but one of a claim's are released
      void this.#cutOff();
    } else {
      job.startBy = startBy;
      this.jobs.waiting.add(job);
    }
  }

  /** If it kills the process, every lease held here lapses and costs an attempt. So hold no other. */
  async #runSuspect(): Promise<void> {
    const job = this.#suspect;
    if (!job) return;
    const { jobs } = this;
    const seconds = this.#suspects.patience(job.delivery);
    await jobs.until(() => this.#isStopped || !this.isCuttingOff);
    await jobs.until(() => job.outcome || jobs.held.size <= 1, seconds);
    this.#suspect = undefined;
    if (job.outcome) return; // it was released, or lost, while it waited

    this.options.logger.warn(`${title(job.delivery)} may have brought down a worker, so it starts alone.`);
    jobs.waiting.add(job);
    this.runner.fill();
    void jobs.until(() => job.outcome).then(() => this.#suspects.forgive(job.delivery));
    await jobs.until(() => this.#isStopped || !jobs.held.has(job.delivery.receipt), seconds);
  }

  #releaseOverdue(): void {
    const now = performance.now();
    for (const job of this.jobs.waiting) if (job.startBy < now) this.jobs.release(job);
  }
}
