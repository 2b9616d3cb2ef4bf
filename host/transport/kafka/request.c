/* The life of a question put to the cluster through librdkafka's admin API. The library cannot
 * withdraw one, so an abandoned request lives on until its result comes or the transport closes. */
#include "base/memory.h"
#include "transport/kafka/internal.h"

enum { REQUEST_HOLD_MS = 5, REQUEST_HOLDS_MAX = 100 };

void *request_new(struct kafka *kafka, size_t bytes,
                  bool (*on_result)(struct kafka_request *request, rd_kafka_event_t *result))
{
    struct kafka_request *request = memory_zeroed(1, bytes);
    request->kafka = kafka;
    request->on_result = on_result;
    list_append(&kafka->requests, &request->base.link);
    return request;
}

void request_free(struct kafka_request *request)
{
    list_remove(&request->base.link);
    timer_stop(&request->hold);
    if (request->release) {
        request->release(request);
    }
    free(request);
}

rd_kafka_AdminOptions_t *request_options(struct kafka_request *request, int timeout_ms)
{
    rd_kafka_AdminOptions_t *options =
        rd_kafka_AdminOptions_new(request->kafka->producer.rk, RD_KAFKA_ADMIN_OP_ANY);
    CHECK(rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, NULL, 0) == 0);
    rd_kafka_AdminOptions_set_opaque(options, request);
    return options;
}

rd_kafka_AdminOptions_t *request_metadata_options(struct kafka_request *request, int32_t broker,
                                                  int timeout_ms)
{
    rd_kafka_AdminOptions_t *options = request_options(request, timeout_ms);
    if (broker == BROKER_DEFAULT && request->kafka->cluster == CLUSTER_MOCK) {
        broker = 1; /* The mock cluster names no controller. */
    }
    if (broker != BROKER_DEFAULT) {
        CHECK(rd_kafka_AdminOptions_set_broker(options, broker, NULL, 0) == 0);
    }
    return options;
}

static void request_identify_cluster(struct kafka *kafka)
{
    char *id = kafka->cluster == CLUSTER_UNKNOWN ? rd_kafka_clusterid(kafka->producer.rk, 0) : NULL;
    if (id) {
        bool is_mock = slice_starts_with(slice_of(id), SLICE("mockCluster"));
        kafka->cluster = is_mock ? CLUSTER_MOCK : CLUSTER_REAL;
        rd_kafka_mem_free(kafka->producer.rk, id);
    }
}

/* The library learns the cluster's id when it connects, and has no event for that. */
static void request_on_hold(void *data)
{
    struct kafka_request *request = data;
    if (request->abandoned) { /* The client may be half destroyed by now. */
        request_free(request);
        return;
    }
    request_identify_cluster(request->kafka);
    if (request->kafka->cluster == CLUSTER_UNKNOWN && request->holds_left-- > 0) {
        timer_start(&request->hold, REQUEST_HOLD_MS);
    } else {
        request->ask(request);
    }
}

void request_ask_when_connected(struct kafka_request *request,
                                void (*ask)(struct kafka_request *request))
{
    request->ask = ask;
    request->holds_left = REQUEST_HOLDS_MAX;
    timer_init(&request->hold, request->kafka->loop, request_on_hold, request);
    request_on_hold(request);
}

static void request_on_given_up(void *data)
{
    struct kafka_request *request = data;
    if (!request->abandoned) {
        request->on_result(request, NULL);
    }
    request_free(request);
}

void request_give_up(struct kafka_request *request)
{
    timer_init(&request->hold, request->kafka->loop, request_on_given_up, request);
    timer_soon(&request->hold);
}

bool request_succeeded(rd_kafka_event_t *result, struct error *err)
{
    rd_kafka_resp_err_t code = rd_kafka_event_error(result);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        client_error(err, code, rd_kafka_event_error_string(result));
    }
    return code == RD_KAFKA_RESP_ERR_NO_ERROR;
}

void request_on_result(rd_kafka_event_t *result)
{
    struct kafka_request *request = rd_kafka_event_opaque(result);
    if (request && (request->abandoned || !request->on_result(request, result))) {
        request_free(request);
    }
}

void request_abandon(struct request *request)
{
    kafka_request_of(request)->abandoned = true;
}

void request_free_all(struct kafka *kafka)
{
    LIST_EACH (link, &kafka->requests) {
        struct kafka_request *request = CONTAINER_OF(link, struct kafka_request, base.link);
        CHECK(request->abandoned || request->is_internal);
        request_free(request);
    }
}
