// The other end of pulsar.lua: Pulsar's own Java client. It answers each JSON line on standard input
// with one on standard output, {"result": ...} or {"error": "..."}. Keys and values are
// percent-encoded bytes. Its arguments are a URL and a token. Given a topic too, it instead writes
// each line "KEY<tab>VALUE" there.

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.*;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.net.URLDecoder;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;

public final class PulsarPeer {
    private final PulsarClient client;
    private final Map<String, Queue<Object>> received = new HashMap<>();

    private PulsarPeer(String url, String token) throws IOException {
        var builder = PulsarClient.builder().serviceUrl(url).maxBackoffInterval(1, SECONDS);
        client = (token.isEmpty() ? builder : builder.authentication(AuthenticationFactory.token(token))).build();
    }

    public static void main(String[] args) throws Exception {
        var peer = new PulsarPeer(args[0], args[1]);
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8);
        if (args.length > 2) {
            peer.feed(args[2], in);
        }
        for (String line; (line = in.readLine()) != null; ) {
            Object reply;
            try {
                reply = Map.of("result", peer.perform(json.readTree(line)));
            } catch (Exception e) {
                reply = Map.of("error", e.toString());
            }
            out.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    private Object perform(JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        return switch (request.get("operation").asText()) {
            case "produce" -> produce(topic, request.get("records"), request.path("options"));
            case "read" -> read(topic);
            case "subscribe" -> subscribe(topic, request);
            case "received" -> new ArrayList<>(received.get(topic));
            default -> throw new IllegalArgumentException("unknown operation");
        };
    }

    // It outlasts any outage.
    private void feed(String topic, BufferedReader in) throws IOException {
        String line = in.readLine();
        if (line == null) {
            return;
        }
        try (var producer = client.newProducer().topic(topic).sendTimeout(0, SECONDS).blockIfQueueFull(true).create()) {
            for (; line != null; line = in.readLine()) {
                String[] parts = line.split("\t", 2);
                producer.newMessage().key(parts[0]).value(parts[1].getBytes(UTF_8)).sendAsync();
            }
            producer.flush();
        }
    }

    private static byte[] bytes(JsonNode text) {
        return text == null ? null : URLDecoder.decode(text.asText(), ISO_8859_1).getBytes(ISO_8859_1);
    }

    private static String text(byte[] bytes) {
        var text = new StringBuilder();
        for (byte each : bytes) {
            boolean isPlain = each >= ' ' && each != '%' && each != 0x7f;
            text.append(isPlain ? String.valueOf((char) each) : "%" + HexFormat.of().toHexDigits(each));
        }
        return text.toString();
    }

    private static Map<String, Object> place(MessageId id) {
        var parts = (MessageIdAdv) id;
        String offset = parts.getLedgerId() + ":" + parts.getEntryId() + ":" + Math.max(parts.getBatchIndex(), 0);
        return new HashMap<>(Map.of("partition", Math.max(parts.getPartitionIndex(), 0), "offset", offset));
    }

    private Object produce(String topic, JsonNode records, JsonNode options) throws Exception {
        int chunkBytes = options.path("chunk_bytes").asInt();
        var builder = client.newProducer().topic(topic).blockIfQueueFull(true)
            .compressionType(CompressionType.valueOf(options.path("codec").asText("NONE")))
            .enableBatching(options.path("batching").asBoolean(chunkBytes == 0))
            .batchingMaxPublishDelay(1, MINUTES)
            .batchingMaxMessages(options.path("per_batch").asInt(1000));
        if (chunkBytes > 0) {
            builder.enableChunking(true).chunkMaxMessageSize(chunkBytes);
        }
        if (options.has("public_key")) {
            builder.addEncryptionKey("key").defaultCryptoKeyReader("file:" + options.get("public_key").asText());
        }
        var sends = new ArrayList<CompletableFuture<MessageId>>();
        try (var producer = builder.create()) {
            for (JsonNode record : records) {
                byte[] value = bytes(record.get("value"));
                var message = producer.newMessage().value(value);
                if (record.path("is_binary_key").asBoolean()) {
                    message.keyBytes(bytes(record.get("key")));
                } else if (record.has("key")) {
                    message.key(new String(bytes(record.get("key")), UTF_8));
                }
                for (JsonNode header : record.path("headers")) {
                    message.property(header.get(0).asText(), new String(bytes(header.get(1)), UTF_8));
                }
                if (record.has("timestamp")) {
                    message.eventTime(record.get("timestamp").asLong());
                }
                if (record.has("deliver_at")) {
                    message.deliverAt(record.get("deliver_at").asLong());
                }
                sends.add(message.sendAsync());
            }
            producer.flush();
        }
        return sends.stream().map(send -> place(send.join())).toList();
    }

    private static Map<String, Object> describe(Message<byte[]> message, int partition) {
        var record = place(message.getMessageId());
        record.put("partition", partition);
        if (message.hasKey()) {
            record.put("key", text(message.getKeyBytes()));
        }
        if (message.getValue() != null) {
            record.put("value", text(message.getValue()));
        }
        record.put("headers", message.getProperties().entrySet().stream()
            .map(entry -> List.of(entry.getKey(), text(entry.getValue().getBytes(UTF_8)))).toList());
        record.put("timestamp", message.getBrokerPublishTime().orElse(message.getPublishTime()));
        record.put("arrived", System.currentTimeMillis());
        return record;
    }

    private Object read(String topic) throws Exception {
        var records = new ArrayList<Object>();
        List<String> partitions = client.getPartitionsForTopic(topic, false).get();
        for (int index = 0; index < partitions.size(); index++) {
            try (var reader = client.newReader().topic(partitions.get(index)).startMessageId(MessageId.earliest).create()) {
                while (reader.hasMessageAvailable()) {
                    records.add(describe(Objects.requireNonNull(reader.readNext(30, SECONDS)), index));
                }
            }
        }
        return records;
    }

    private Object subscribe(String topic, JsonNode request) throws Exception {
        var queue = new ConcurrentLinkedQueue<Object>();
        received.put(topic, queue);
        for (int number = 1; number <= request.get("count").asInt(); number++) {
            int own = number;
            client.newConsumer().topic(topic).subscriptionName("java")
                .subscriptionType(SubscriptionType.valueOf(request.get("type").asText()))
                .messageListener((consumer, message) -> {
                    var record = describe(message, 0);
                    record.put("consumer", own);
                    queue.add(record);
                    consumer.acknowledgeAsync(message);
                })
                .subscribe();
        }
        return true;
    }
}
