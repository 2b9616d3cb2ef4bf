// Runs the workload that its argument names on KafkaJS, which commits a batch once its handler has
// returned. KafkaJS cannot verify checksums.
import { fileURLToPath } from "node:url";
import { Kafka, logLevel } from "kafkajs";
import protobuf from "protobufjs";

const { env } = process;
const [warmAt, doneAt] = [Number(env.BENCH_WARMUP), Number(env.BENCH_EVENTS)];

const schemas = protobuf.loadSync(
  ["cloudevents.proto", "invoice.proto"].map((name) => fileURLToPath(new URL(name, import.meta.url))),
);
const CloudEvent = schemas.lookupType("io.cloudevents.v1.CloudEvent");
const Invoice = schemas.lookupType("acme.Invoice");

/**
 * @param {Buffer} value
 * @returns {number} What it read, for the sum in the marks.
 */
function handleProtobuf(value) {
  const event = CloudEvent.decode(value);
  const invoice = Invoice.decode(event.protoData.value);
  return event.type.length + event.id.length + invoice.amountCents.toNumber();
}

/**
 * @param {Buffer} value
 * @returns {number} What it read, for the sum in the marks.
 */
function handleJson(value) {
  const event = JSON.parse(value.toString());
  return event.type.length + event.id.length + event.data.amount_cents;
}

const handle = { decode: handleProtobuf, json: handleJson }[process.argv[2]];
const kafka = new Kafka({ brokers: [env.BENCH_BROKERS], logLevel: logLevel.NOTHING });
const consumer = kafka.consumer({ groupId: env.BENCH_GROUP, maxWaitTimeInMs: 200 });
process.once("SIGTERM", () => consumer.disconnect());

let handled = 0;
let sum = 0;
await consumer.connect();
await consumer.subscribe({ topics: [env.BENCH_TOPIC], fromBeginning: true });
await consumer.run({
  eachBatch: async ({ batch }) => {
    for (const record of batch.messages) {
      sum += handle(record.value);
      handled += 1;
      if (handled === warmAt || handled === doneAt) {
        console.log(`${handled} ${sum}`);
      }
    }
  },
});
