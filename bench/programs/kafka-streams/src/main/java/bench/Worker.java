package bench;

import com.google.protobuf.InvalidProtocolBufferException;
import io.cloudevents.v1.Cloudevents.CloudEvent;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** The count workload, with the defaults of Kafka Streams but for exactly_once_v2. */
public final class Worker {
  private static final long WARM_AT = Long.parseLong(System.getenv("BENCH_WARMUP"));
  private static final long DONE_AT = Long.parseLong(System.getenv("BENCH_EVENTS"));
  private static long handled;
  private static long sum;

  private static void read(byte[] key, byte[] value) {
    try {
      CloudEvent event = CloudEvent.parseFrom(value);
      sum += event.getType().length() + event.getId().length();
    } catch (InvalidProtocolBufferException e) {
      throw new IllegalArgumentException(e);
    }
    if (++handled == WARM_AT || handled == DONE_AT) {
      System.out.println(handled + " " + sum);
    }
  }

  public static void main(String[] args) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(
            System.getenv("BENCH_TOPIC"), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .peek(Worker::read)
        .groupByKey()
        .count()
        .toStream()
        .mapValues(count -> "{\"count\":" + count + "}")
        .to(System.getenv("BENCH_TARGET"), Produced.with(Serdes.ByteArray(), Serdes.String()));

    Properties settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, System.getenv("BENCH_BROKERS"));
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, System.getenv("BENCH_GROUP"));
    settings.put(StreamsConfig.STATE_DIR_CONFIG, System.getenv("NEAP_STATE_DIR"));
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
