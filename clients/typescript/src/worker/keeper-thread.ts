// The keeper's thread: it runs the methods that `RemoteKeeper` asks for.

import { parentPort, workerData } from "node:worker_threads";
import { LeasebusError } from "../errors.js";
import { Keeper } from "./keeper.js";
import { Mail, type Report, type Request, type ThreadData } from "./mail.js";

const data = workerData as ThreadData;
const port = parentPort!;
const mail = new Mail<Report>(port);
const keeper = new Keeper(data, (notice) => mail.add(notice));

async function serve({ id, method, parameters }: Request): Promise<void> {
  try {
    const value: unknown = await Reflect.apply(keeper[method], keeper, parameters);
    if (id) mail.add({ id, value });
  } catch (error) {
    if (!id || !(error instanceof LeasebusError)) throw error;
    mail.add({ id, refusal: { code: error.code, detail: error.message, status: error.status, field: error.field } });
  }
  if (method === "part") {
    Atomics.store(data.parted, 0, 1);
    Atomics.notify(data.parted, 0);
  }
}

port.on("message", (requests: Request[]) => requests.forEach(serve));
port.postMessage([]); // ready
