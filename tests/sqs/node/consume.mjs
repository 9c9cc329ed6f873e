// The SDK takes its endpoint and credentials from the environment, and checks the MD5 of each body.
import { QueueDoesNotExist, SQS } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const sqs = new SQS();
const { QueueUrl } = await sqs.createQueue({ QueueName: "orders" });
const MessageAttributes = { colour: { DataType: "String", StringValue: "red" } };
await sqs.sendMessage({ QueueUrl, MessageBody: "é😀", MessageAttributes });
const Entries = ['{"order": 7}', "fails once"].map((MessageBody, index) => ({ Id: `${index}`, MessageBody }));
await sqs.sendMessageBatch({ QueueUrl, Entries });

const seen = { handled: [] };
const consumer = Consumer.create({
  sqs,
  queueUrl: QueueUrl,
  terminateVisibilityTimeout: true,
  messageAttributeNames: ["All"],
  messageSystemAttributeNames: ["ApproximateReceiveCount"],
  async handleMessage(message) {
    const count = message.Attributes.ApproximateReceiveCount;
    if (message.Body === "fails once" && count === "1") throw new Error("not yet");
    seen.colour ??= message.MessageAttributes?.colour.StringValue;
    seen.handled.push(`${count} ${message.Body}`);
    return message;
  },
});
await new Promise((resolve, reject) => {
  consumer.on("error", reject);
  consumer.on("processing_error", () => {});
  consumer.on("message_processed", () => seen.handled.length === 3 && resolve());
  consumer.start();
});
consumer.stop({ abort: true });

const AttributeNames = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
seen.left = (await sqs.getQueueAttributes({ QueueUrl, AttributeNames })).Attributes;
await sqs.getQueueUrl({ QueueName: "missing" }).catch((error) => {
  if (error instanceof QueueDoesNotExist) seen.missing = [error.name, error.Code];
});
console.log(JSON.stringify(seen));
