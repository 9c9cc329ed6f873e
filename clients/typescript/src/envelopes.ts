import { randomUUID } from "node:crypto";
import { isUint8Array } from "node:util/types";
import type { Schemas } from "./api.js";
import { invalid } from "./errors.js";
import { type RawJson, stringify } from "./json.js";

/** Payload types by message name, for a client that has not been given its own. */
export type AnyMessages = Record<string, unknown>;

type Payload<P> = undefined extends P ? { payload?: P | RawJson } : { payload: P | RawJson };

interface Fields extends Omit<
  Schemas["Envelope"],
  "name" | "operation_id" | "payload" | "payload_base64" | "available_at"
> {
  /** Names one message. The default is random: give your own to make a repeat safe across restarts too. */
  operation_id?: string;
  /** Instead of `delay_seconds`: not delivered before then. */
  available_at?: Date | string;
}

/** A message to send, whose payload is a JSON value or bytes. `M` gives the payload's type for each name. */
export type Envelope<M = AnyMessages> = { [N in keyof M & string]: Fields & { name: N } & Payload<M[N]> }[keyof M &
  string];

/** An envelope as a function sees it that takes messages of any name. */
export type Outgoing = Fields & { name: string; payload?: unknown };

/** Sends that are stored as part of something else: a transaction, or an ack. */
export interface Sender<M, R> {
  /** Send to a queue. */
  send(queue: string, envelope: Envelope<M>): R;
  /** Send a command on the bus. */
  dispatch(envelope: Envelope<M>): R;
  /** Send an event on the bus. */
  publish(envelope: Envelope<M>): R;
}

export interface Encoded {
  operation_id: string;
  text: string;
}

/** Written once, so that every repeat has the same id and the same bytes. */
export function encode(envelope: Outgoing, extra?: { queue?: string }): Encoded {
  const operation_id = envelope.operation_id ?? randomUUID();
  checkText(operation_id, "operation_id", 128);
  checkText(envelope.name, "name", 255);
  const { payload } = envelope;
  const binary = isUint8Array(payload) && {
    payload: undefined,
    payload_base64: Buffer.from(payload).toString("base64"),
  };
  return { operation_id, text: stringify({ ...envelope, ...extra, ...binary, operation_id }) };
}

/** `kind` is only a default: the service refuses an envelope that names another. */
export function ofKind(kind: Schemas["Kind"], envelope: Outgoing): Outgoing {
  return { ...envelope, kind: envelope.kind ?? kind };
}

export function checkQueue(queue: string): string {
  if (typeof queue === "string" && /^[A-Za-z0-9][\w.:-]{0,63}$/.test(queue)) return queue;
  throw invalid("queue", "must be 1 to 64 of A-Z a-z 0-9 _ . : - and start with a letter or digit.");
}

function checkText(text: unknown, field: string, maxBytes: number): void {
  if (typeof text !== "string" || !text || Buffer.byteLength(text) > maxBytes) {
    throw invalid(field, `must be a string of 1 to ${maxBytes} bytes.`);
  }
}
