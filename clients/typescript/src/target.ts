import { unescape } from "node:querystring";
import { invalid } from "./errors.js";

const DEFAULT_URL = "http://127.0.0.1:8470";

export interface ClientOptions {
  /** The default is `LEASEBUS_URL`, or else the local service. */
  url?: string;
  /** The default is `LEASEBUS_API_KEY`. */
  key?: string;
  /** How long one attempt may take, beyond any wait. The default is 15. */
  timeoutSeconds?: number;
  /** How long a call whose outcome is unknown is repeated before it throws `unavailable`. The default is 30. */
  retrySeconds?: number;
}

/** Where the service is, and how patient to be with it. It is plain data, so that another thread can have a copy. */
export interface Target {
  /** Without credentials, so that it may be shown. */
  url: string;
  authorization?: string;
  timeoutSeconds: number;
  retrySeconds: number;
}

export function targetOf({ url, key, timeoutSeconds = 15, retrySeconds = 30 }: ClientOptions): Target {
  url = url?.trim() || process.env.LEASEBUS_URL?.trim() || DEFAULT_URL;
  key = (key || process.env.LEASEBUS_API_KEY)?.trim();

  const address = URL.canParse(url) ? new URL(url) : undefined;
  if (!address || !/^https?:$/.test(address.protocol) || address.search || address.hash) {
    throw invalid("url", `must be the service's address, such as ${DEFAULT_URL}.`);
  }
  const hasCredentials = address.username || address.password;
  if (key && hasCredentials)
    throw invalid("url", "cannot hold a user and password beside a key: they share one header.");
  if (key && !/^[ -~]+$/.test(key)) throw invalid("key", "must be one line of ASCII text.");
  if (!(timeoutSeconds > 0 && timeoutSeconds <= 86_400)) throw invalid("timeoutSeconds", "must be from 0 to 86400.");
  if (!(retrySeconds >= 0)) throw invalid("retrySeconds", "must be 0 or more.");

  const credentials = Buffer.from(unescape(`${address.username}:${address.password}`)).toString("base64");
  return {
    url: address.origin + address.pathname.replace(/\/+$/, ""),
    authorization: key ? `Bearer ${key}` : hasCredentials ? `Basic ${credentials}` : undefined,
    timeoutSeconds,
    retrySeconds,
  };
}
