// Stopping workers on a signal, without taking from the signal its power to end the process.

type Stop = () => void;

const CLEAN_UP_MS = 3000;

const stops = new Map<string, Set<Stop>>();
let fatalSignal: string | undefined; // one that would have ended the process, had no worker been listening

function listener(signal: string): void {
  if (process.listenerCount(signal) === 1) fatalSignal = signal;
  for (const stop of stops.get(signal) ?? []) stop();
}

/** Call `stop` on each of the signals, until the function that this returns is called. */
export function onSignals(signals: readonly string[], stop: Stop): () => void {
  for (const signal of signals) {
    if (!stops.has(signal)) {
      stops.set(signal, new Set());
      // First in line, to count the application's `once` listeners before they are gone.
      process.prependListener(signal as NodeJS.Signals, listener);
    }
    stops.get(signal)!.add(stop);
  }
  return () => {
    for (const signal of signals) {
      const others = stops.get(signal);
      if (!others?.delete(stop) || others.size) continue;
      stops.delete(signal);
      process.off(signal, listener);
      // A server or a stuck handler would keep the process alive for ever. If nothing does, it has exited by then.
      if (signal === fatalSignal) setTimeout(() => process.kill(process.pid, signal), CLEAN_UP_MS).unref();
    }
  };
}
