// One call to the service: repeated with the same bytes until its outcome is known.

import http from "node:http";
import https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import { urlToHttpOptions } from "node:url";
import type { Schemas } from "./api.js";
import { hasCode, invalid, LeasebusError } from "./errors.js";
import { parse } from "./json.js";
import type { Target } from "./target.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
const SLOWEST_UPLOAD = 32_000; // bytes a second
const SAFE_TO_REPEAT = "A write may have happened; repeating it is safe.";

export interface CallOptions {
  /** How long the service may hold the call. */
  waitSeconds?: number;
  /** When its caller began to wait, by `performance.now()`. */
  since?: number;
  signal?: AbortSignal;
}

interface Response {
  status: number;
  text: string;
}

export class Http {
  readonly #target: Target;
  readonly #address: URL;

  constructor(target: Target) {
    this.#target = target;
    this.#address = new URL(target.url);
  }

  async call<T>(method: string, path: string, body = "", options: CallOptions = {}): Promise<T> {
    const { signal, waitSeconds = 0 } = options;
    const bytes = Buffer.from(body);
    const seconds = this.#target.timeoutSeconds + waitSeconds + bytes.length / SLOWEST_UPLOAD;
    let since = options.since;
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      try {
        return this.#read(await this.#exchange(method, path, bytes, seconds, signal)) as T;
      } catch (error) {
        signal?.throwIfAborted();
        since ??= performance.now();
        const left = since + this.#target.retrySeconds * 1000 - performance.now();
        if (!hasCode(error, "unavailable") || left <= 0) throw error;
        await sleep(Math.min(left, pause * (1 - Math.random() / 2)), undefined, { signal }).catch(() =>
          signal?.throwIfAborted(),
        );
      }
    }
  }

  // Node's global agents keep connections alive without keeping the process alive, so a client needs no closing.
  #exchange(method: string, path: string, body: Buffer, seconds: number, signal?: AbortSignal): Promise<Response> {
    const { url, authorization } = this.#target;
    return new Promise((resolve, reject) => {
      const request = (this.#address.protocol === "https:" ? https : http).request({
        ...urlToHttpOptions(this.#address),
        method,
        path: url.slice(this.#address.origin.length) + path,
        headers: {
          "User-Agent": "leasebus-typescript",
          "Content-Type": "application/json",
          "Content-Length": body.length,
          ...(authorization && { Authorization: authorization }),
        },
        signal,
      });
      const fail = (cause: NodeJS.ErrnoException) => {
        clearTimeout(timer);
        request.destroy();
        const why = cause.message || cause.code;
        const detail = `No answer from ${url} (${why}). Check that the service is running there. ${SAFE_TO_REPEAT}`;
        reject(new LeasebusError("unavailable", detail, { cause }));
      };
      const timer = setTimeout(() => fail(new Error("timed out")), seconds * 1000);

      request.on("error", fail).on("response", (response) => {
        const chunks: Buffer[] = [];
        response.on("error", fail).on("data", (chunk: Buffer) => chunks.push(chunk));
        response.on("end", () => {
          clearTimeout(timer);
          resolve({ status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() });
        });
      });
      request.end(body);
    });
  }

  #read({ status, text }: Response): unknown {
    if (status === 204) return undefined;
    const answer = objectIn(text);
    if (answer && status < 300) return answer;

    const { code, detail, field } = (answer ?? {}) as Partial<Schemas["Problem"]>;
    if (typeof code === "string" && typeof detail === "string")
      throw new LeasebusError(code, detail, { status, field });
    const [ownCode, advice] = meaningOf(status);
    throw new LeasebusError(ownCode, `${this.#target.url} answered ${status}. ${advice}`, { status });
  }
}

function objectIn(text: string): object | undefined {
  try {
    const value = parse(text);
    return (typeof value === "object" && value) || undefined;
  } catch {
    return undefined;
  }
}

/** For an answer that is not the service's own: a proxy's, a CDN's or another server's. */
function meaningOf(status: number): [code: string, advice: string] {
  if ([408, 429, 500, 502, 503, 504].includes(status) || (status >= 520 && status <= 530)) {
    return ["unavailable", SAFE_TO_REPEAT];
  }
  if (status === 413) return ["too_large", "Raise the proxy's limit on bodies, or send less."];
  return ["unexpected_answer", "Check that this is the URL of a Leasebus service."];
}

/** Another server may answer 200 to anything, and must not pass for having stored a message. */
export function expected<T>(answer: T, hasItsShape: boolean): T {
  if (hasItsShape) return answer;
  throw new LeasebusError("unexpected_answer", "The answer is not Leasebus's. Check the URL.");
}

/** Any text as one step of a path. */
export function segment(value: string | number | undefined, name: string): string {
  const text = String(value ?? "");
  if (!text) throw invalid(name, "must not be empty.");
  return /^\.+$/.test(text) ? "%2E".repeat(text.length) : encodeURIComponent(text);
}
