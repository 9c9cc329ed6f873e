// What passes between the main thread and the keeper's.

import type { Keeper, Notice, Setup } from "./keeper.js";

export interface ThreadData extends Setup {
  /** Set to 1 when `part` has ended. The main thread cannot take a reply by then. */
  parted: Int32Array;
}

/** Without an `id` it gets no reply. */
export interface Request {
  id?: number;
  method: keyof Keeper;
  parameters: unknown[];
}

export interface Reply {
  id: number;
  value?: unknown;
  refusal?: { code: string; detail: string; status?: number; field?: string };
}

export type Report = Reply | Notice;

/** Posts together what is added in one go, because each post costs as much as handling a message. */
export class Mail<T> {
  #items: T[] = [];

  constructor(private readonly port: { postMessage(items: T[]): void }) {}

  add(item: T): void {
    if (this.#items.push(item) === 1) process.nextTick(() => this.flush());
  }

  flush(): void {
    if (this.#items.length) this.port.postMessage(this.#items.splice(0));
  }
}
