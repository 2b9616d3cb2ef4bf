// The other end of kafka.lua: answers each JSON line on standard input with one on standard output,
// {"result": ...} or {"error": "..."}. Keys, values and header values are percent-encoded bytes.

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.net.URLDecoder;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.GroupState;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.GroupIdNotFoundException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.*;

public final class KafkaClient {
    private static final int TIMEOUT_MS = 30_000;

    private final String brokers;
    private final Admin admin;
    private Producer<byte[], byte[]> producer;
    private Producer<byte[], byte[]> undecided; // Its transaction is open.
    private Consumer<byte[], byte[]> consumer;

    private KafkaClient(String brokers) {
        this.brokers = brokers;
        this.admin = Admin.create(settings(Map.of("default.api.timeout.ms", TIMEOUT_MS)));
    }

    public static void main(String[] args) throws IOException {
        var client = new KafkaClient(args[0]);
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8);
        for (String line; (line = in.readLine()) != null; ) {
            Object reply;
            try {
                reply = Map.of("result", client.perform(json.readTree(line)));
            } catch (Exception e) {
                reply = Map.of("error", e.toString());
            }
            out.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    private Object perform(JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        String group = request.path("group").asText();
        return switch (request.get("operation").asText()) {
            case "create_topic" -> createTopic(topic, request);
            case "create_topics" -> createTopics(topic, request.get("first").asInt(), request.get("last").asInt());
            case "delete_topic" -> deleteTopic(topic);
            case "delete_topics" -> deleteTopics(topicsStartingWith(request.get("prefix").asText()));
            case "exists" -> topicsStartingWith(topic).contains(topic);
            case "describe" -> describe(topic);
            case "add_partitions" -> addPartitions(topic, request.get("partitions").asInt());
            case "configure" -> configure(topic, request);
            case "produce" -> produce(topic, request);
            case "end_transaction" -> endTransaction(undecided, request);
            case "fill" -> fill(topic, request);
            case "read" -> read(topic);
            case "end_offsets" -> endOffsets(topic);
            case "committed" -> committed(group, topic);
            case "commit" -> commit(group, topic, request);
            case "commit_metadata" -> lastCommit(group, topic).metadata();
            case "commit_epoch" -> lastCommit(group, topic).leaderEpoch().orElse(-1);
            case "delete_group" -> deleteGroup(group);
            case "members" -> members(group);
            case "member_count" -> describeGroup(group).members().size();
            case "coordinator" -> describeGroup(group).coordinator().id();
            case "delete_records" -> deleteRecords(topic, request);
            case "place" -> place(request);
            case "set_password" -> setPassword(request);
            case "allow" -> setRights(request, true);
            case "revoke" -> setRights(request, false);
            default -> throw new IllegalArgumentException("unknown operation");
        };
    }

    private Map<String, Object> settings(Map<String, Object> own) {
        var all = new HashMap<>(own);
        all.put("bootstrap.servers", brokers);
        all.put("retry.backoff.ms", 20);
        all.put("enable.metrics.push", false);
        return all;
    }

    // Topics

    private boolean createTopic(String topic, JsonNode request) throws Exception {
        var spec = new NewTopic(topic, Optional.of(request.get("partitions").asInt()), Optional.empty());
        if (request.has("brokers")) {
            var replicas = new HashMap<Integer, List<Integer>>();
            request.get("brokers").forEach(id -> replicas.put(replicas.size(), List.of(id.asInt())));
            spec = new NewTopic(topic, replicas);
        }
        admin.createTopics(List.of(spec.configs(config(request)))).all().get();
        endOffsets(topic); // Answers once every partition has its leader.
        return true;
    }

    private boolean createTopics(String prefix, int first, int last) throws Exception {
        var specs = new ArrayList<NewTopic>();
        for (int i = first; i <= last; i++) {
            specs.add(new NewTopic(prefix + i, Optional.of(1), Optional.empty()));
        }
        admin.createTopics(specs).all().get();
        endOffsets(prefix + last);
        return true;
    }

    private boolean addPartitions(String topic, int total) throws Exception {
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(total))).all().get();
        awaitMetadata();
        return true;
    }

    private boolean deleteGroup(String group) throws Exception {
        admin.deleteConsumerGroups(List.of(group)).all().get();
        return true;
    }

    private boolean deleteTopic(String topic) throws Exception {
        deleteTopics(List.of(topic));
        awaitMetadata();
        return true;
    }

    private boolean deleteTopics(List<String> topics) throws Exception {
        admin.deleteTopics(topics).all().get();
        return true;
    }

    private List<String> topicsStartingWith(String prefix) throws Exception {
        return admin.listTopics().names().get().stream().filter(t -> t.startsWith(prefix)).toList();
    }

    private List<TopicPartition> partitions(String topic) throws Exception {
        var topics = onceKnown(() -> admin.describeTopics(List.of(topic)).allTopicNames().get());
        return topics.get(topic).partitions().stream().map(p -> new TopicPartition(topic, p.partition())).toList();
    }

    // Each broker learns of a topic a moment after the controller has created it.
    private static <T> T onceKnown(Callable<T> question) throws Exception {
        for (long deadline = System.currentTimeMillis() + TIMEOUT_MS; ; Thread.sleep(10)) {
            try {
                return question.call();
            } catch (ExecutionException e) {
                boolean unknown = e.getCause() instanceof UnknownTopicOrPartitionException;
                if (!unknown || System.currentTimeMillis() > deadline) {
                    throw e;
                }
            }
        }
    }

    private Object describe(String topic) throws Exception {
        int partitions = partitions(topic).size();
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var config = new HashMap<String, String>();
        for (var entry : admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()) {
            config.put(entry.name(), entry.value());
        }
        var found = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        int replicas = found.partitions().get(0).replicas().size();
        return Map.of("partitions", partitions, "replicas", replicas, "config", config);
    }

    private boolean configure(String topic, JsonNode request) throws Exception {
        Collection<AlterConfigOp> changes = new ArrayList<>();
        config(request).forEach((name, value) ->
                changes.add(new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET)));
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
        awaitMetadata();
        return true;
    }

    private static Map<String, String> config(JsonNode request) {
        var config = new HashMap<String, String>();
        request.path("config").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
        return config;
    }

    // Users

    // One request may change a user only once.
    private boolean setPassword(JsonNode request) throws Exception {
        for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
            var change = new UserScramCredentialUpsertion(
                    request.get("user").asText(),
                    new ScramCredentialInfo(mechanism, 4096),
                    request.get("password").asText());
            admin.alterUserScramCredentials(List.of(change)).all().get();
        }
        awaitMetadata();
        return true;
    }

    private boolean setRights(JsonNode request, boolean isAllowed) throws Exception {
        var resource = new ResourcePattern(
                ResourceType.fromString(request.get("kind").asText()),
                request.get("name").asText(),
                PatternType.LITERAL);
        var bindings = new ArrayList<AclBinding>();
        for (JsonNode right : request.get("rights")) {
            bindings.add(new AclBinding(resource, new AccessControlEntry(
                    "User:" + request.get("user").asText(),
                    "*",
                    AclOperation.fromString(right.asText()),
                    AclPermissionType.ALLOW)));
        }
        if (isAllowed) {
            admin.createAcls(bindings).all().get();
        } else {
            admin.deleteAcls(bindings.stream().map(AclBinding::toFilter).toList()).all().get();
        }
        awaitMetadata();
        return true;
    }

    // The broker applies the controller's changes in order, so once it knows of a new topic, it
    // knows of all that came before.
    private void awaitMetadata() throws Exception {
        String marker = "marker-" + UUID.randomUUID();
        admin.createTopics(List.of(new NewTopic(marker, 1, (short) 1))).all().get();
        partitions(marker);
    }

    // Records

    private Producer<byte[], byte[]> newProducer(String transactionalId, String compression) {
        var settings = settings(Map.of(
                "max.request.size", 32 << 20,
                "buffer.memory", 64 << 20,
                "max.in.flight.requests.per.connection", 1,
                "max.block.ms", TIMEOUT_MS));
        settings.put("compression.type", compression);
        settings.put("transactional.id", transactionalId);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private Object produce(String topic, JsonNode request) throws Exception {
        if (request.has("compression")) {
            try (var compressing = newProducer(null, request.get("compression").asText())) {
                return send(compressing, topic, request.get("records"));
            }
        }
        if (!request.has("transaction")) {
            producer = producer != null ? producer : newProducer(null, "none");
            return send(producer, topic, request.get("records"));
        }
        var transactional = newProducer(topic, "none");
        transactional.initTransactions();
        transactional.beginTransaction();
        Object positions = send(transactional, topic, request.get("records"));
        if (request.get("transaction").asText().equals("open")) {
            undecided = transactional;
        } else {
            endTransaction(transactional, request);
        }
        return positions;
    }

    private static boolean endTransaction(Producer<byte[], byte[]> transactional, JsonNode request) {
        try (transactional) {
            if (request.get("transaction").asText().equals("commit")) {
                transactional.commitTransaction();
            } else {
                transactional.abortTransaction();
            }
        }
        return true;
    }

    private boolean fill(String topic, JsonNode request) throws Exception {
        int count = request.get("count").asInt();
        int perBatch = request.get("per_batch").asInt();
        byte[] filler = "x".repeat(request.get("bytes").asInt()).getBytes();
        var settings = settings(Map.of(
                "max.request.size", 1 << 30,
                "buffer.memory", 1 << 30,
                "batch.size", perBatch * (filler.length + 32) / 10 * 11 + 1024,
                "linger.ms", 60000,
                "compression.type", request.get("codec").asText()));
        boolean isKey = request.path("in_key").asBoolean();
        int partitions = partitions(topic).size();
        try (var filling = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int n = 0; n < count; n++) {
                var receipt = filling.send(new ProducerRecord<>(
                        topic, n / perBatch % partitions, isKey ? filler : null, isKey ? new byte[1] : filler));
                if ((n + 1) % perBatch == 0 || n + 1 == count) {
                    filling.flush();
                    receipt.get();
                }
            }
        }
        return true;
    }

    private static Object send(Producer<byte[], byte[]> producer, String topic, JsonNode records)
            throws Exception {
        var receipts = new ArrayList<Future<RecordMetadata>>();
        for (JsonNode fields : records) {
            var record = new ProducerRecord<>(
                    topic,
                    fields.has("partition") ? fields.get("partition").asInt() : null,
                    fields.has("timestamp") ? fields.get("timestamp").asLong() : null,
                    bytes(fields.get("key")),
                    bytes(fields.get("value")));
            for (JsonNode header : fields.path("headers")) {
                record.headers().add(header.get(0).asText(), bytes(header.get(1)));
            }
            receipts.add(producer.send(record));
        }
        producer.flush();
        var positions = new ArrayList<Object>();
        for (var receipt : receipts) {
            positions.add(Map.of("partition", receipt.get().partition(), "offset", receipt.get().offset()));
        }
        return positions;
    }

    private Object read(String topic) throws Exception {
        if (consumer == null) {
            var settings = settings(Map.of(
                    "isolation.level", "read_committed",
                    "auto.offset.reset", "earliest",
                    "allow.auto.create.topics", false,
                    "fetch.max.wait.ms", 10,
                    "max.poll.records", 10_000));
            consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        }
        var partitions = partitions(topic);
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        var ends = consumer.endOffsets(partitions);
        var records = new ArrayList<ConsumerRecord<byte[], byte[]>>();
        long deadline = System.currentTimeMillis() + TIMEOUT_MS;
        while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
            if (System.currentTimeMillis() > deadline) {
                throw new TimeoutException("did not reach " + ends);
            }
            consumer.poll(Duration.ofMillis(50)).forEach(records::add);
        }
        consumer.unsubscribe();
        records.sort(Comparator.comparingInt(ConsumerRecord::partition));
        return records.stream().map(KafkaClient::fields).toList();
    }

    private static Object fields(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<Object>();
        record.headers().forEach(h -> headers.add(Arrays.asList(h.key(), text(h.value()))));
        var fields = new HashMap<String, Object>();
        fields.put("partition", record.partition());
        fields.put("offset", record.offset());
        fields.put("timestamp", record.timestamp());
        fields.put("key", text(record.key()));
        fields.put("value", text(record.value()));
        fields.put("headers", headers);
        return fields;
    }

    private boolean deleteRecords(String topic, JsonNode request) throws Exception {
        var partition = new TopicPartition(topic, request.get("partition").asInt());
        var before = RecordsToDelete.beforeOffset(request.get("offset").asLong());
        admin.deleteRecords(Map.of(partition, before)).all().get();
        return true;
    }

    private static Object place(JsonNode request) {
        var placed = new ArrayList<Integer>();
        for (JsonNode key : request.get("keys")) {
            placed.add(BuiltInPartitioner.partitionForKey(bytes(key), request.get("partitions").asInt()));
        }
        return placed;
    }

    private static byte[] bytes(JsonNode text) {
        return text == null ? null : URLDecoder.decode(text.asText(), ISO_8859_1).getBytes(ISO_8859_1);
    }

    private static String text(byte[] bytes) {
        if (bytes == null) {
            return null;
        }
        var text = new StringBuilder();
        for (byte b : bytes) {
            if (b >= ' ' && b != '%') {
                text.append((char) b);
            } else {
                text.append('%').append(HexFormat.of().toHexDigits(b));
            }
        }
        return text.toString();
    }

    // Offsets and groups

    private Object endOffsets(String topic) throws Exception {
        var query = new HashMap<TopicPartition, OffsetSpec>();
        partitions(topic).forEach(p -> query.put(p, OffsetSpec.latest()));
        var offsets = new HashMap<Integer, Long>();
        onceKnown(() -> admin.listOffsets(query).all().get()).forEach((p, end) -> offsets.put(p.partition(), end.offset()));
        return offsets;
    }

    private Object committed(String group, String topic) throws Exception {
        var offsets = new HashMap<Integer, Long>();
        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().forEach((p, commit) -> {
            if (p.topic().equals(topic) && commit != null) {
                offsets.put(p.partition(), commit.offset());
            }
        });
        return offsets;
    }

    private boolean commit(String group, String topic, JsonNode request) throws Exception {
        var commit = new OffsetAndMetadata(request.get("offset").asLong(), request.get("metadata").asText());
        admin.alterConsumerGroupOffsets(group, Map.of(new TopicPartition(topic, 0), commit)).all().get();
        return true;
    }

    private OffsetAndMetadata lastCommit(String group, String topic) throws Exception {
        var commits = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        var commit = commits.get(new TopicPartition(topic, 0));
        return commit == null ? new OffsetAndMetadata(0) : commit;
    }

    private ConsumerGroupDescription describeGroup(String group) throws Exception {
        return admin.describeConsumerGroups(List.of(group)).all().get().get(group);
    }

    private Object members(String group) throws Exception {
        ConsumerGroupDescription description;
        try {
            description = describeGroup(group);
        } catch (ExecutionException e) {
            if (e.getCause() instanceof GroupIdNotFoundException) {
                return List.of();
            }
            throw e;
        }
        var members = new ArrayList<Object>();
        if (description.groupState() == GroupState.STABLE) {
            for (var member : description.members()) {
                var partitions = member.assignment().topicPartitions().stream()
                        .map(p -> Map.of("topic", p.topic(), "partition", p.partition()))
                        .toList();
                members.add(Map.of("id", member.consumerId(), "client", member.clientId(),
                        "partitions", partitions));
            }
        }
        return members;
    }
}
