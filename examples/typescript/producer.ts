// node dist/producer.js QUEUE OPERATION_ID PAYLOAD
import { Client, LeasebusError, RawJson } from "leasebus-client";

const [queue, operation_id, payload] = process.argv.slice(2);

try {
  const sent = await new Client().send(queue, {
    name: "shop.order.charge",
    operation_id,
    payload: new RawJson(payload),
  });
  console.log(sent.duplicate ? "duplicate" : "sent", sent.operation_id);
} catch (error) {
  if (!(error instanceof LeasebusError)) throw error;
  console.error(`${error.code}: ${error.message}`);
  process.exitCode = 1;
}
