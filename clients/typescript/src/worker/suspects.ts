// Telling which messages may take their worker down with them.

import type { Schemas } from "../api.js";

type Delivery = Schemas["Delivery"];

const REMEMBERED = 10_000;

/** A lapsed lease is a strike against a message: it is the only trace that a killed worker leaves. */
export class Suspects {
  readonly #forgiven = new Map<string, number>();

  strikes(delivery: Delivery): number {
    return delivery.lapses ? Math.max(delivery.lapses - (this.#forgiven.get(keyOf(delivery)) ?? 0), 0) : 0;
  }

  /** It has run here and done no harm, so a retry or a snooze of it need not run alone again. */
  forgive(delivery: Delivery): void {
    this.#forgiven.set(keyOf(delivery), delivery.lapses ?? 0);
    if (this.#forgiven.size > REMEMBERED) this.#forgiven.delete(this.#forgiven.keys().next().value!);
  }

  /**
   * How long other work waits for it, in seconds. Workers die for many reasons, so a first strike buys only a short
   * time alone: long jobs would otherwise run one by one after every lost machine.
   */
  patience(delivery: Delivery): number {
    return this.strikes(delivery) > 1 ? 900 : 5;
  }
}

function keyOf({ queue, operation_id }: Delivery): string {
  return `${queue} ${operation_id}`;
}
