/* Opens and closes librdkafka's consumer, and reads records from it. */
#include <inttypes.h>

#include "base/memory.h"
#include "transport/kafka/header_reader.h"
#include "transport/kafka/member.h"
#include "transport/kafka/property.h"

enum {
    /* An idle consumer has no events to wake it, yet must poll within max.poll.interval.ms. */
    MEMBER_TICK_MS = 500,
    MEMBER_CLOSE_TICK_MS = 2,
};

static struct member *member_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct member, consumer);
}

static struct holding *holding_of(struct partition *partition)
{
    return CONTAINER_OF(partition, struct holding, partition);
}

void member_complain(struct member *member, rd_kafka_resp_err_t code, const char *message,
                     const char *cause)
{
    bool is_news = code != member->last_complaint && !member->kafka->unreachable;
    member->last_complaint = code;
    if (code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED) {
        is_news = is_news && member->spec.group; /* A reader has one only in name. */
        message = "the cluster's ACLs deny the group; grant this user Read on it";
    } else if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        message = "the cluster's ACLs deny a topic; grant this user Read on the group's topics";
    } else if (code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID && !member_joins_group(member)) {
        message = "commits are refused while the group has ordinary members; stop those, or give "
                  "the subscription with `partitions` a group of its own";
    }
    LOG(is_news ? LOG_WARN : LOG_DEBUG, message, log_text("group", member->spec.group),
        log_text("cause", cause));
}

static void member_note_error(struct member *member, rd_kafka_resp_err_t code, const char *reason)
{
    member->consumer.is_broken |= code == RD_KAFKA_RESP_ERR__FATAL;
    kafka_note_error(member->kafka, member->client.rk, code, reason);
}

/* ---- Reading ---- */

/* The library follows a truncation, and resets an offset that is out of range, by itself. Either
 * shows as a step back, or as a step forward over the start of the log. */
static void member_check_step(struct member *member, struct holding *holding, int64_t offset)
{
    int64_t expected = holding->expected;
    if (offset == expected || expected == OFFSET_NONE || member->spec.start != START_COMMITTED) {
        return;
    }
    struct partition *partition = &holding->partition;
    int64_t low = 0;
    int64_t high = 0;
    rd_kafka_get_watermark_offsets(member->client.rk, partition->topic, partition->index, &low,
                                   &high);
    if (offset < expected || (expected < low && low <= offset)) {
        member->spec.callbacks->on_reset(member->spec.data, partition, expected, offset);
    }
}

/* The library fetches such a batch again and again, and reports it each time. */
static void member_on_unreadable(struct member *member, struct holding *holding,
                                 const rd_kafka_message_t *message)
{
    struct partition *partition = &holding->partition;
    if (partition->unreadable) {
        return;
    }
    bool is_corrupt = message->err != RD_KAFKA_RESP_ERR__BAD_COMPRESSION;
    partition->unreadable_since_ms = loop_now_ms(member->kafka->loop);
    partition->unreadable = memory_printf(
        "the batch at offset %" PRId64 " %s (%s); %s, or give up its records by moving past it",
        message->offset, is_corrupt ? "is corrupt" : "cannot be decompressed",
        rd_kafka_message_errstr(message),
        is_corrupt ? "have an intact replica lead the partition"
                   : "raise receive.message.max.bytes if it expands to more than that");
    if (member->spec.callbacks->on_unreadable) {
        member->spec.callbacks->on_unreadable(member->spec.data, partition);
        return;
    }
    LOG(LOG_ERROR, "a partition is held at a batch that cannot be read",
        log_text("group", member->spec.group), log_text("topic", partition->topic),
        log_integer("partition", partition->index), log_integer("offset", message->offset),
        log_text("cause", partition->unreadable));
}

/* NULL unless the message is from a partition that is being read. */
static struct holding *member_holding_for(struct member *member, const rd_kafka_message_t *message)
{
    struct holding *holding =
        message->rkt
            ? assignment_find(member, rd_kafka_topic_name(message->rkt), message->partition)
            : NULL;
    return holding && !holding->revoked ? holding : NULL;
}

static void member_on_consume_error(struct member *member, const rd_kafka_message_t *message)
{
    struct holding *holding = member_holding_for(member, message);
    rd_kafka_resp_err_t code = message->err;
    if (code == RD_KAFKA_RESP_ERR__FATAL) {
        member_note_error(member, code, "");
    } else if (holding && (code == RD_KAFKA_RESP_ERR__BAD_MSG || /* Its checksum is wrong. */
                           code == RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED || /* Its magic byte is. */
                           code == RD_KAFKA_RESP_ERR_INVALID_MSG || /* The broker has noticed. */
                           code == RD_KAFKA_RESP_ERR__BAD_COMPRESSION)) {
        member_on_unreadable(member, holding, message);
    } else {
        member_complain(member, code, "trouble consuming", rd_kafka_message_errstr(message));
    }
}

static void member_on_message(struct member *member, const rd_kafka_message_t *message)
{
    bool at_end = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR && !at_end) {
        member_on_consume_error(member, message);
        return;
    }
    struct holding *holding = member_holding_for(member, message);
    if (holding == NULL) {
        return;
    }
    int32_t epoch = at_end ? holding->epoch : rd_kafka_message_leader_epoch(message);
    bool is_repeat = holding->may_repeat && !at_end && message->offset == holding->expected - 1 &&
                     epoch == holding->epoch;
    holding->may_repeat = false;
    if (is_repeat) {
        return;
    }
    if (holding->partition.unreadable) {
        free(holding->partition.unreadable);
        holding->partition.unreadable = NULL;
    }
    bool went_back = message->offset < holding->expected;
    if (epoch != holding->epoch || went_back) {
        /* A hole before the record counts as the record's, since a commit may land after it. */
        leader_epochs_note(&holding->epochs, went_back ? message->offset : holding->expected,
                           epoch);
        holding->epoch = epoch;
    }
    member_check_step(member, holding, message->offset);
    if (member->closed) {
        return;
    }
    const struct consumer_callbacks *callbacks = member->spec.callbacks;
    if (at_end) {
        holding->expected = message->offset;
        callbacks->on_end(member->spec.data, &holding->partition, message->offset);
        return;
    }
    holding->expected = message->offset + 1;
    struct record record = {
        .topic = holding->partition.topic,
        .partition = message->partition,
        .offset = message->offset,
        .timestamp_ms = rd_kafka_message_timestamp(message, NULL),
        .key = {message->key, message->key_len},
        .value = {message->payload, message->len},
        .headers = header_reader_read(&member->headers, message),
    };
    callbacks->on_record(member->spec.data, &holding->partition, &record);
}

/* In a backlog, records wait long enough to leave the cache. The next ones follow this one in the
 * fetch buffer, and their messages mostly follow its message in the heap. A wrong guess is
 * harmless, for a prefetch cannot fault. Unless this is inlined, GCC drops it as having no effect.
 */
static inline __attribute__((always_inline)) void member_prefetch(const rd_kafka_message_t *message)
{
    enum { LINE_BYTES = 64, AHEAD_BYTES = 512, SPAN_BYTES = 640 };
    for (uintptr_t at = AHEAD_BYTES; at < AHEAD_BYTES + SPAN_BYTES; at += LINE_BYTES) {
        /* NOLINTBEGIN(performance-no-int-to-ptr): the addresses may be outside either object. */
        __builtin_prefetch((const void *)((uintptr_t)message->payload + message->len + at), 0, 0);
        __builtin_prefetch((const void *)((uintptr_t)message + at), 1, 0);
        /* NOLINTEND(performance-no-int-to-ptr) */
    }
}

/* One message at a time: the library's batch call has lost offsets in several versions. */
static void member_serve(void *data)
{
    struct member *member = data;
    while (member->closed == NULL) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(member->client.rk, 0);
        if (message == NULL) {
            break;
        }
        member_prefetch(message);
        member_on_message(member, message);
        rd_kafka_message_destroy(message);
        if (loop_turn_is_over(member->kafka->loop)) {
            timer_soon(&member->client.serve);
            break;
        }
    }
}

static void member_on_error(rd_kafka_t *rk, int code, const char *reason, void *opaque)
{
    (void)rk;
    struct member *member = member_of_opaque(opaque);
    if (member->closed == NULL) {
        member_note_error(member, (rd_kafka_resp_err_t)code, reason);
    }
}

void member_set_paused(struct member *member, struct holding *holding, bool paused)
{
    if (holding->paused == paused) {
        return;
    }
    holding->paused = paused;
    rd_kafka_t *rk = member->client.rk;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    holding_add_to(list, holding)->offset = RD_KAFKA_OFFSET_SPEC_LATEST;
    if (paused) {
        rd_kafka_pause_partitions(rk, list);
    } else {
        rd_kafka_resume_partitions(rk, list);
    }
    if (!paused && !holding->revoked) {
        /* A broker thread with nothing to fetch sleeps for a second. Any request wakes it. */
        rd_kafka_ListOffsets(rk, list, NULL, member->side_queue);
    }
    rd_kafka_topic_partition_list_destroy(list);
}

static void member_pause(struct consumer *consumer, struct partition *partition, bool paused)
{
    member_set_paused(member_of(consumer), holding_of(partition), paused);
}

static void member_store(struct consumer *consumer, struct partition *partition, int64_t offset)
{
    struct member *member = member_of(consumer);
    struct holding *holding = holding_of(partition);
    CHECK(member->spec.start == START_COMMITTED && offset >= 0);
    holding->stored = offset;
    commit_restate(member, holding);
}

static void member_release(struct consumer *consumer)
{
    assignment_release(member_of(consumer));
}

/* ---- Opening and closing ---- */

static void member_free(void *data)
{
    struct member *member = data;
    for (size_t i = 0; i < member->spec.topic_count; i++) {
        free((void *)member->spec.topics[i]);
    }
    free((void *)member->spec.topics);
    free((void *)member->spec.group);
    free(member->identities);
    buffer_free(&member->headers);
    free(member);
}

static void member_on_client_closed(void *data)
{
    struct member *member = data;
    void (*closed)(void *data) = member->closed;
    void *closed_data = member->closed_data;
    member_free(member);
    closed(closed_data);
}

static void member_on_client_abandoned(void *data)
{
    struct member *member = data;
    member->closed(member->closed_data);
}

static void member_serve_side_queue(struct member *member)
{
    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(member->side_queue, 0));) {
        /* These come here only while it is closing. */
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE && !member->has_let_go) {
            assignment_on_rebalance(member->client.rk, rd_kafka_event_error(event),
                                    rd_kafka_event_topic_partition_list(event), &member->client);
        }
        rd_kafka_event_destroy(event);
    }
}

static void member_continue_closing(struct member *member)
{
    struct client *client = &member->client;
    int64_t now_ms = loop_now_ms(member->kafka->loop);
    if (member->close_by_ms == 0) {
        member->close_by_ms = now_ms + MEMBER_CLOSE_PATIENCE_MS;
        assignment_close(member);
        client_drop_queue(client);
        rd_kafka_error_destroy(rd_kafka_consumer_close_queue(client->rk, member->side_queue));
        if (member->owes_answer) {
            /* Once it is closing, the library takes this for the answer to any rebalance. */
            rd_kafka_assign(client->rk, NULL);
            member->has_let_go = true;
        }
    }
    member_serve_side_queue(member);
    bool has_left = rd_kafka_consumer_closed(client->rk);
    if ((!has_left && now_ms < member->close_by_ms) || commit_is_asking(member)) {
        timer_start(&member->tick, MEMBER_CLOSE_TICK_MS);
        return;
    }
    rd_kafka_queue_destroy(member->side_queue);
    if (has_left) {
        client_close(client, member_on_client_closed);
    } else {
        /* The library keeps a commit that it cannot send for a whole session timeout. */
        client_abandon(client, member_on_client_abandoned, member_free);
    }
}

static void member_on_tick(void *data)
{
    struct member *member = data;
    atomic_store(&member->client.hushed, member->kafka->unreachable);
    if (member->closed) {
        member_continue_closing(member);
        return;
    }
    password_apply(member->kafka, &member->client);
    member_serve_side_queue(member);
    timer_soon(&member->client.serve);
    timer_start(&member->tick, MEMBER_TICK_MS);
    commit_renew(member);
    consumer_protocol_on_tick(member);
}

static void member_close(struct consumer *consumer, void (*closed)(void *data), void *data)
{
    struct member *member = member_of(consumer);
    member->closed = closed;
    member->closed_data = data;
    transport_abandon(&member->kafka->transport, member->request);
    timer_stop(&member->retry);
    identity_stop_watching(member);
    timer_soon(&member->tick); /* This may be inside one of the library's callbacks. */
}

static const struct consumer_ops member_ops = {
    .pause = member_pause,
    .store = member_store,
    .release = member_release,
    .close = member_close,
};

/* Static members with one name would fence each other. */
static void member_conf_number_instance(rd_kafka_conf_t *conf, const struct settings *settings)
{
    char name[KAFKA_INSTANCE_ID_BYTES_MAX + 2] = "";
    size_t size = sizeof name - 1;
    if (settings->worker_index > 0 &&
        rd_kafka_conf_get(conf, "group.instance.id", name, &size) == RD_KAFKA_CONF_OK && *name) {
        char *numbered = memory_printf("%s.%d", name, (int)settings->worker_index);
        client_conf_set(conf, "group.instance.id", numbered);
        free(numbered);
    }
}

static rd_kafka_conf_t *member_conf_new(const struct settings *settings,
                                        const struct consumer_spec *spec, struct error *err)
{
    rd_kafka_conf_t *conf = client_conf_new(RD_KAFKA_CONSUMER, settings->brokers, &settings->kafka,
                                            spec->properties, err);
    if (conf == NULL) {
        return NULL;
    }
    client_conf_set(conf, "group.id", spec->group ? spec->group : GROUP_IN_NAME_ONLY);
    /* We store what is settled. The library commits it, for it alone knows when that can work. */
    client_conf_set(conf, "enable.auto.offset.store", "false");
    client_conf_set(conf, "enable.auto.commit",
                    spec->group && spec->start == START_COMMITTED ? "true" : "false");
    client_conf_set(conf, "auto.offset.reset", "earliest");
    client_conf_set(conf, "enable.partition.eof", "true");
    client_conf_set(conf, "allow.auto.create.topics", "false");
    member_conf_number_instance(conf, settings);
    rd_kafka_conf_set_rebalance_cb(conf, assignment_on_rebalance);
    rd_kafka_conf_set_offset_commit_cb(conf, commit_on_result);
    rd_kafka_conf_set_error_cb(conf, member_on_error);
    return conf;
}

static void member_subscribe(struct member *member)
{
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(0);
    for (size_t i = 0; i < member->spec.topic_count; i++) {
        rd_kafka_topic_partition_list_add(topics, member->spec.topics[i], RD_KAFKA_PARTITION_UA);
    }
    /* It refuses only empty, repeated and malformed names. */
    CHECK(rd_kafka_subscribe(member->client.rk, topics) == RD_KAFKA_RESP_ERR_NO_ERROR);
    rd_kafka_topic_partition_list_destroy(topics);
}

struct consumer *kafka_consume(struct transport *transport, const struct consumer_spec *spec,
                               struct error *err)
{
    struct kafka *kafka = kafka_of(transport);
    rd_kafka_conf_t *conf = member_conf_new(kafka->settings, spec, err);
    if (conf == NULL) {
        return NULL;
    }
    password_configure(kafka, conf);
    struct member *member = memory_zeroed(1, sizeof *member);
    if (!client_open(&member->client, kafka->loop, RD_KAFKA_CONSUMER, conf, member_serve, member,
                     err)) {
        member_free(member);
        return NULL;
    }
    const char **topics = memory_zeroed(spec->topic_count, sizeof(const char *));
    for (size_t i = 0; i < spec->topic_count; i++) {
        topics[i] = memory_strdup(spec->topics[i]);
    }
    member->consumer.ops = &member_ops;
    member->kafka = kafka;
    member->spec = *spec;
    member->spec.group = spec->group ? memory_strdup(spec->group) : NULL;
    member->spec.topics = topics;
    member->spec.positions = NULL;
    member->spec.properties = NULL;
    member->spec.replaced = NULL;
    member->side_queue = rd_kafka_queue_new(member->client.rk);
    timer_init(&member->tick, kafka->loop, member_on_tick, member);
    timer_start(&member->tick, MEMBER_TICK_MS);
    commit_init(member);
    assignment_init(member);
    identity_init(member, spec->replaced);
    if (member_joins_group(member)) {
        member_subscribe(member);
    } else {
        assignment_take_all(member, spec->positions, spec->position_count);
    }
    return &member->consumer;
}
