// node dist/worker.js QUEUE [NEXT_QUEUE]
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Reject, Worker } from "leasebus-client";

const [queue, nextQueue] = process.argv.slice(2);
const client = new Client<{ "shop.order.charge": { amount?: string; seconds?: number } }>();

await new Worker(client, [queue], {
  async "shop.order.charge"({ name, operation_id, payload }, { send, signal }) {
    if (!payload.amount) throw new Reject("The order has no amount.");
    await sleep((payload.seconds ?? 0) * 1000, undefined, { signal }); // stands for the work
    if (nextQueue) send(nextQueue, { name, operation_id, payload }); // stored with the ack, or not at all
    console.log("charged", operation_id);
    return { charged: payload.amount };
  },
}).run();
