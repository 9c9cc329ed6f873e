// The main thread's way to the `Keeper`.

import { once } from "node:events";
import { join } from "node:path";
import { Worker as Thread } from "node:worker_threads";
import { LeasebusError } from "../errors.js";
import type { Keeper, Notice, Setup } from "./keeper.js";
import { Mail, type Report, type Request, type ThreadData } from "./mail.js";

const BEAT_MS = 250;

type Asked = "claim" | "cutOff" | "settle";

export class RemoteKeeper {
  onNotice?: (notice: Notice) => void;
  readonly #mail: Mail<Request>;
  readonly #pending = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  readonly #beating = setInterval(() => this.#tell("beat"), BEAT_MS);
  #lastId = 0;
  #ending?: Error;

  private constructor(
    private readonly thread: Thread,
    private readonly parted: Int32Array,
  ) {
    this.#mail = new Mail(thread);
    thread.on("message", (reports: Report[]) => reports.forEach((report) => this.#read(report)));
    thread.on("error", (error: Error) => this.#end(error));
  }

  static async start(setup: Setup): Promise<RemoteKeeper> {
    const workerData: ThreadData = { ...setup, parted: new Int32Array(new SharedArrayBuffer(4)) };
    try {
      // Without the application's flags, which would load its loaders and instrumentation a second time.
      const thread = new Thread(join(__dirname, "keeper-thread.js"), { workerData, execArgv: [] });
      await once(thread, "message");
      return new RemoteKeeper(thread, workerData.parted);
    } catch (cause) {
      const advice = "If this program is bundled, mark leasebus-client as external.";
      throw new Error(`The worker's thread did not start. ${advice}`, { cause });
    }
  }

  ask<M extends Asked>(method: M, ...parameters: Parameters<Keeper[M]>): ReturnType<Keeper[M]> {
    return new Promise((resolve, reject) => {
      if (this.#ending) return reject(this.#ending);
      this.#pending.set(++this.#lastId, { resolve, reject });
      this.#mail.add({ id: this.#lastId, method, parameters });
    }) as ReturnType<Keeper[M]>;
  }

  report(receipt: string, progress: string): void {
    this.#tell("report", receipt, progress);
  }

  /** Blocks until it is done, or for that long. It works when the event loop will never run again. */
  part(running: string[], seconds: number): void {
    this.#tell("part", running);
    Atomics.wait(this.parted, 0, 0, seconds * 1000);
  }

  /** Gives up on whatever is under way. */
  async close(): Promise<void> {
    this.#end(new Error("The worker stopped before the service answered."));
    await this.thread.terminate();
  }

  /** At once, for the caller may be about to block the event loop. */
  #tell<M extends Exclude<keyof Keeper, Asked>>(method: M, ...parameters: Parameters<Keeper[M]>): void {
    this.#mail.add({ method, parameters });
    this.#mail.flush();
  }

  #read(report: Report): void {
    if (!("id" in report)) return this.onNotice?.(report);
    const { id, value, refusal } = report;
    const caller = this.#pending.get(id);
    this.#pending.delete(id);
    if (refusal) caller?.reject(new LeasebusError(refusal.code, refusal.detail, refusal));
    else caller?.resolve(value);
  }

  #end(error: Error): void {
    this.#ending ??= error;
    clearInterval(this.#beating);
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
  }
}
