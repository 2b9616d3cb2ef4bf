"""Runs the workload that its argument names on Pulsar's Python client.

It receives a batch, handles it, and acknowledges each partition's last message.
"""

import os
import signal
import sys
import threading

import pulsar
from cloudevents_pb2 import CloudEvent
from invoice_pb2 import Invoice

BATCH_SIZE = 5000


def check_sent(result: pulsar.Result, _: pulsar.MessageId) -> None:
    if result != pulsar.Result.Ok:
        os._exit(1)


def main() -> None:
    marks = (int(os.environ["BENCH_WARMUP"]), int(os.environ["BENCH_EVENTS"]))
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    logger = pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr")
    client = pulsar.Client(os.environ["BENCH_BROKERS"], logger=logger)
    producer = None
    if sys.argv[1] == "forward":
        producer = client.create_producer(
            os.environ["BENCH_TARGET"],
            batching_enabled=True,
            block_if_queue_full=True,
            max_pending_messages=2 * BATCH_SIZE,
        )
    consumer = client.subscribe(
        os.environ["BENCH_TOPIC"],
        os.environ["BENCH_GROUP"],
        consumer_type=pulsar.ConsumerType.Failover,
        initial_position=pulsar.InitialPosition.Earliest,
        receiver_queue_size=2 * BATCH_SIZE,
        batch_receive_policy=pulsar.ConsumerBatchReceivePolicy(BATCH_SIZE, -1, 100),
    )

    handled = total = 0
    while not stopping.is_set():
        last: dict[str, pulsar.Message] = {}
        for message in consumer.batch_receive():
            value = message.data()
            event = CloudEvent.FromString(value)
            invoice = Invoice.FromString(event.proto_data.value)
            total += len(event.type) + len(event.id) + invoice.amount_cents
            if producer:
                producer.send_async(
                    value, check_sent, message.properties(), message.partition_key()
                )
            handled += 1
            last[message.topic_name()] = message
            if handled in marks:
                print(handled, total, flush=True)
        if producer:
            producer.flush()
        for message in last.values():
            consumer.acknowledge_cumulative(message)
    client.close()


if __name__ == "__main__":
    main()
