import { hostname } from "node:os";
import { invalid } from "../errors.js";

export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

export interface WorkerOptions {
  /** Handlers running at once. The default is 16. */
  concurrency?: number;
  /** By how long a killed worker delays a message. It replaces the queue's setting. The default is 30. */
  leaseSeconds?: number;
  /** How long running handlers get once the worker is stopped. The default is 25. */
  graceSeconds?: number;
  /** When a handler's signal is aborted, and its attempt fails. There is none by default. */
  timeoutSeconds?: number;
  /** How long the event loop may be blocked before the worker's leases are left to lapse. The default is 60. */
  maxBlockedSeconds?: number;
  /** The most to claim ahead of free handlers. The default is 1000. */
  prefetch?: number;
  /** What stops the worker. The default is SIGTERM and SIGINT. */
  signals?: readonly ("SIGTERM" | "SIGINT" | "SIGHUP" | "SIGQUIT" | "SIGUSR2")[];
  /** Shown on the messages that it holds. The default is the host's name and the process's id. */
  name?: string;
  /** The default is `console`. */
  logger?: Logger;
}

export type Options = Required<Omit<WorkerOptions, "timeoutSeconds">> & Pick<WorkerOptions, "timeoutSeconds">;

const LONGEST_TIMER_SECONDS = 24 * 86_400;
const RANGES = {
  concurrency: [1, 1_000_000],
  prefetch: [0, 1_000_000],
  leaseSeconds: [0.1, 12 * 3600],
  graceSeconds: [0, LONGEST_TIMER_SECONDS],
  timeoutSeconds: [0.001, LONGEST_TIMER_SECONDS],
  maxBlockedSeconds: [1, Infinity],
} as const;

export function withDefaults(given: WorkerOptions): Options {
  for (const [name, [least, most]] of Object.entries(RANGES)) {
    const value = given[name as keyof typeof RANGES] ?? least;
    const isWellFormed = name.endsWith("Seconds") ? typeof value === "number" : Number.isInteger(value);
    if (!(isWellFormed && value >= least && value <= most)) {
      throw invalid(name, `must be a ${name.endsWith("Seconds") ? "" : "whole "}number from ${least} to ${most}.`);
    }
  }
  return {
    concurrency: given.concurrency ?? 16,
    leaseSeconds: given.leaseSeconds ?? 30,
    graceSeconds: given.graceSeconds ?? 25,
    timeoutSeconds: given.timeoutSeconds,
    maxBlockedSeconds: given.maxBlockedSeconds ?? 60,
    prefetch: given.prefetch ?? 1000,
    signals: given.signals ?? ["SIGTERM", "SIGINT"],
    name: given.name ?? `${hostname()}:${process.pid}`,
    logger: given.logger ?? console,
  };
}
