package bench;

import acme.InvoiceOuterClass.Invoice;
import com.google.protobuf.InvalidProtocolBufferException;
import io.cloudevents.v1.Cloudevents.CloudEvent;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.PropertyNamingStrategies;
import tools.jackson.databind.json.JsonMapper;

/** Runs the workload that the system property {@code workload} names on Spring Kafka. */
@SpringBootApplication
public class Worker {
  private static final String LISTENER_TYPE = "spring.kafka.listener.type";
  private static final long WARM_AT = Long.parseLong(System.getenv("BENCH_WARMUP"));
  private static final long DONE_AT = Long.parseLong(System.getenv("BENCH_EVENTS"));
  private static final boolean IS_JSON = System.getProperty("workload").equals("json");

  private static long handled;
  private static long sum;

  /** A class of its own, so that the other workload runs without Jackson. */
  static class Json {
    public static class Event {
      public String id;
      public String type;
      public Data data;
    }

    public static class Data {
      public String invoiceId;
      public String customerId;
      public long amountCents;
      public String currency;
      public long issuedAtUs;
      public int number;
      public double taxRate;
      public boolean isRecurring;
      public String status;
      public String description;
    }

    private static final ObjectReader READER =
        JsonMapper.builder()
            .propertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
            .build()
            .readerFor(Event.class);

    static long read(byte[] value) {
      Event event = READER.readValue(value);
      return event.type.length() + event.id.length() + event.data.amountCents;
    }
  }

  static long readProtobuf(byte[] value) throws InvalidProtocolBufferException {
    CloudEvent event = CloudEvent.parseFrom(value);
    Invoice invoice = Invoice.parseFrom(event.getProtoData().getValue());
    return event.getType().length() + event.getId().length() + invoice.getAmountCents();
  }

  static void handle(byte[] value) throws InvalidProtocolBufferException {
    sum += IS_JSON ? Json.read(value) : readProtobuf(value);
    if (++handled == WARM_AT || handled == DONE_AT) {
      System.out.println(handled + " " + sum);
    }
  }

  @Component
  @ConditionalOnProperty(name = LISTENER_TYPE, havingValue = "single", matchIfMissing = true)
  static class RecordListener {
    @KafkaListener(topics = "${BENCH_TOPIC}")
    void on(ConsumerRecord<byte[], byte[]> record) throws InvalidProtocolBufferException {
      handle(record.value());
    }
  }

  @Component
  @ConditionalOnProperty(name = LISTENER_TYPE, havingValue = "batch")
  static class BatchListener {
    @KafkaListener(topics = "${BENCH_TOPIC}")
    void on(ConsumerRecords<byte[], byte[]> records) throws InvalidProtocolBufferException {
      for (ConsumerRecord<byte[], byte[]> record : records) {
        handle(record.value());
      }
    }
  }

  public static void main(String[] args) {
    SpringApplication.run(Worker.class, args);
  }
}
