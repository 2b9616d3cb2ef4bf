/* A side producer has the main one's settings, and a few properties of its own. */
#include "transport/kafka/side_producer.h"

#include "transport/kafka/internal.h"

enum { SIDE_IDLE_MS = 10000 };

static void side_set_properties(struct properties *own, const struct properties *host,
                                enum side_job job)
{
    const char *auto_create = "allow.auto.create.topics";
    if (job == SIDE_AUTO_CREATE) {
        const char *chosen = properties_get(host, auto_create);
        properties_set(own, auto_create, chosen ? chosen : "true");
        properties_set(own, "enable.idempotence", "false"); /* It writes nothing. */
        return;
    }
    properties_set(own, "compression.type", job == SIDE_GZIP ? "gzip" : "zstd");
    properties_set(own, "compression.level", job == SIDE_GZIP ? "6" : "12");
    properties_set(own, "queue.buffering.max.kbytes", "2147483647");
    if (properties_get(host, "message.max.bytes") == NULL) {
        /* A librdkafka consumer triples its buffer until a zstd batch fits, and gives up beyond
         * 100 MB. So it is sure to read only a third of that. */
        properties_set(own, "message.max.bytes", job == SIDE_GZIP ? "1000000000" : "33000000");
    }
}

static void side_on_closed(void *data)
{
    struct side_producer *side = data;
    side->closing_count--;
    timer_soon(&side->parent->producer.serve);
}

static void side_close(struct side_producer *side)
{
    timer_stop(&side->idle);
    side->closing_count++;
    transport_close(&side->kafka->transport, side_on_closed, side);
    side->kafka = NULL;
}

static void side_on_idle(void *data)
{
    struct side_producer *side = data;
    if (rd_kafka_outq_len(side->kafka->producer.rk) > 0) {
        timer_start(&side->idle, SIDE_IDLE_MS);
    } else {
        side_close(side);
    }
}

static void side_on_failure(void *data, const struct error *err)
{
    struct kafka *parent = ((struct side_producer *)data)->parent;
    if (parent->closed == NULL) {
        parent->transport.on_failure(parent->transport.data, err);
    }
}

static void side_on_outage(void *data, const struct outage *outage)
{
    (void)data, (void)outage; /* The main producer has the same brokers, and reports it. */
}

struct kafka *side_producer_get(struct kafka *parent, enum side_job job, struct error *err)
{
    struct side_producer *side = &parent->sides[job];
    if (side->kafka == NULL) {
        struct properties own = {0};
        side_set_properties(&own, &parent->settings->properties, job);
        struct transport *transport = parent->open_side(parent->loop, parent->settings, &own, err);
        properties_free(&own);
        if (transport == NULL) {
            err->code = ERROR_FAILED; /* It is no fault of the record or the topic. */
            return NULL;
        }
        transport->on_failure = side_on_failure;
        transport->data = side;
        transport->on_outage = side_on_outage;
        side->parent = parent;
        side->kafka = kafka_of(transport);
        timer_init(&side->idle, parent->loop, side_on_idle, side);
    }
    timer_start(&side->idle, SIDE_IDLE_MS);
    return side->kafka;
}

bool side_producers_close(struct kafka *parent)
{
    bool are_closed = true;
    for (enum side_job job = 0; job < SIDE_COUNT; job++) {
        struct side_producer *side = &parent->sides[job];
        if (side->kafka) {
            side_close(side);
        }
        are_closed = are_closed && side->closing_count == 0;
    }
    return are_closed;
}
