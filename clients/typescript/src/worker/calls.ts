// The calls that a worker makes.

import type { Schemas } from "../api.js";
import { Batcher } from "../batcher.js";
import { LeasebusError } from "../errors.js";
import { expected, type Http } from "../http.js";

type Delivery = Schemas["Delivery"];
type SettledItem = Schemas["SettledItem"];

const PLACE_IN_BATCH = /items\[\d+\]\./; // of a request that the handler never saw

export class Calls {
  readonly #http: Http;
  readonly #settlements: Batcher<SettledItem>;

  constructor(http: Http) {
    this.#http = http;
    this.#settlements = new Batcher(async (path, bodies, since) => {
      const body = `{"items":[${bodies.join()}]}`;
      const batch = await http.call<Schemas["SettledBatch"]>("POST", path, body, { since });
      return expected(batch, batch?.results?.length === bodies.length).results;
    });
  }

  async claim(queue: string, request: Schemas["ClaimRequest"], signal?: AbortSignal): Promise<Delivery[]> {
    const options = { waitSeconds: request.wait_seconds, signal };
    const path = `/queues/${queue}/claim`;
    const claimed = await this.#http.call<Schemas["Claimed"]>("POST", path, JSON.stringify(request), options);
    return expected(claimed, Array.isArray(claimed?.deliveries)).deliveries;
  }

  /** Throws if the item is refused. Even a lone receipt goes in a body, because proxies log paths. */
  async settle(item: string): Promise<SettledItem> {
    const settled = await this.#settlements.share("/receipts/batch", item);
    const { code, status, detail = "", field } = settled;
    if (!code) return settled;
    throw new LeasebusError(code, detail.replace(PLACE_IN_BATCH, ""), {
      status,
      field: field?.replace(PLACE_IN_BATCH, ""),
    });
  }

  /** `progress` is encoded already. */
  extend(receipt: string, progress?: string): Promise<SettledItem> {
    return this.settle(
      `{"receipt":${JSON.stringify(receipt)},"action":"extend"${progress ? `,"progress":${progress}` : ""}}`,
    );
  }
}
