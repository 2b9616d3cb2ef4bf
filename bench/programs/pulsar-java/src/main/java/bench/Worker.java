package bench;

import acme.InvoiceOuterClass.Invoice;
import io.cloudevents.v1.Cloudevents.CloudEvent;
import java.util.HashMap;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/**
 * Runs the workload that its argument names on Pulsar's Java client. It receives a batch, handles
 * it, and acknowledges each partition's last message.
 */
public final class Worker {
  private static final int BATCH_SIZE = 5000;
  private static final long WARM_AT = Long.parseLong(System.getenv("BENCH_WARMUP"));
  private static final long DONE_AT = Long.parseLong(System.getenv("BENCH_EVENTS"));

  private static volatile boolean isStopping;
  private static long handled;
  private static long sum;

  private static void handle(Message<byte[]> message, Producer<byte[]> producer) throws Exception {
    byte[] value = message.getData();
    CloudEvent event = CloudEvent.parseFrom(value);
    Invoice invoice = Invoice.parseFrom(event.getProtoData().getValue());
    sum += event.getType().length() + event.getId().length() + invoice.getAmountCents();
    if (producer != null) {
      producer.newMessage().key(message.getKey()).properties(message.getProperties()).value(value)
          .sendAsync();
    }
    if (++handled == WARM_AT || handled == DONE_AT) {
      System.out.println(handled + " " + sum);
    }
  }

  private static void drain(Consumer<byte[]> consumer, Producer<byte[]> producer) throws Exception {
    while (!isStopping) {
      var last = new HashMap<String, Message<byte[]>>();
      for (Message<byte[]> message : consumer.batchReceive()) {
        handle(message, producer);
        last.put(message.getTopicName(), message);
      }
      if (producer != null) {
        producer.flush();
      }
      for (Message<byte[]> message : last.values()) {
        consumer.acknowledgeCumulative(message);
      }
    }
  }

  public static void main(String[] args) throws Exception {
    Thread main = Thread.currentThread();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      isStopping = true;
      try {
        main.join(TimeUnit.SECONDS.toMillis(30));
      } catch (InterruptedException e) {
        throw new IllegalStateException(e);
      }
    }));
    try (var client = PulsarClient.builder().serviceUrl(System.getenv("BENCH_BROKERS")).build();
        var producer = !args[0].equals("forward") ? null
            : client.newProducer().topic(System.getenv("BENCH_TARGET")).blockIfQueueFull(true).create();
        var consumer = client.newConsumer()
            .topic(System.getenv("BENCH_TOPIC"))
            .subscriptionName(System.getenv("BENCH_GROUP"))
            .subscriptionType(SubscriptionType.Failover)
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
            .receiverQueueSize(2 * BATCH_SIZE)
            .batchReceivePolicy(BatchReceivePolicy.builder()
                .maxNumMessages(BATCH_SIZE).timeout(100, TimeUnit.MILLISECONDS).build())
            .subscribe()) {
      drain(consumer, producer);
    }
  }
}
