"""The decode workload on confluent-kafka: consume a batch, handle it, then store its offsets."""

import os
import signal
import threading

from cloudevents_pb2 import CloudEvent
from confluent_kafka import Consumer, KafkaException, Message
from invoice_pb2 import Invoice

BATCH_SIZE = 1000


def handle(record: Message) -> int:
    """Returns what it read, for the sum in the marks."""
    event = CloudEvent.FromString(record.value())
    invoice = Invoice.FromString(event.proto_data.value)
    return len(event.type) + len(event.id) + invoice.amount_cents


def main() -> None:
    marks = (int(os.environ["BENCH_WARMUP"]), int(os.environ["BENCH_EVENTS"]))
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["BENCH_BROKERS"],
            "group.id": os.environ["BENCH_GROUP"],
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
            "queued.min.messages": 20000,  # These three are as the bare loop has them.
            "queued.max.messages.kbytes": 16384,
            "fetch.queue.backoff.ms": 3,
        }
    )
    consumer.subscribe([os.environ["BENCH_TOPIC"]])

    handled = total = 0
    while not stopping.is_set():
        last: dict[int, Message] = {}
        for record in consumer.consume(BATCH_SIZE, timeout=0.1):
            if record.error():
                raise KafkaException(record.error())
            total += handle(record)
            handled += 1
            last[record.partition()] = record
            if handled in marks:
                print(handled, total, flush=True)
        for record in last.values():
            consumer.store_offsets(record)
    consumer.close()


if __name__ == "__main__":
    main()
