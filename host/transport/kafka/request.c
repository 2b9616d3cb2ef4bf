/* The life of a question put to the cluster through librdkafka's admin API. The library cannot
 * withdraw one, so an abandoned request lives on until its result comes or the transport closes. */
#include "base/memory.h"
#include "transport/kafka/internal.h"

void *request_new(struct kafka *kafka, size_t bytes,
                  bool (*on_result)(struct request *request, rd_kafka_event_t *result))
{
    struct request *request = memory_zeroed(1, bytes);
    request->kafka = kafka;
    request->on_result = on_result;
    list_append(&kafka->requests, &request->link);
    return request;
}

static void request_free(struct request *request)
{
    list_remove(&request->link);
    if (request->release) {
        request->release(request);
    }
    free(request);
}

rd_kafka_AdminOptions_t *request_options(struct request *request, int timeout_ms)
{
    rd_kafka_AdminOptions_t *options =
        rd_kafka_AdminOptions_new(request->kafka->producer.rk, RD_KAFKA_ADMIN_OP_ANY);
    CHECK(rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, NULL, 0) == 0);
    rd_kafka_AdminOptions_set_opaque(options, request);
    return options;
}

rd_kafka_AdminOptions_t *request_metadata_options(struct request *request, int timeout_ms)
{
    rd_kafka_AdminOptions_t *options = request_options(request, timeout_ms);
    if (request->kafka->settings->embedded_broker) {
        /* These questions go to the controller, and the mock cluster names none. */
        CHECK(rd_kafka_AdminOptions_set_broker(options, 1, NULL, 0) == 0);
    }
    return options;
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
    struct request *request = rd_kafka_event_opaque(result);
    if (request && (request->abandoned || !request->on_result(request, result))) {
        request_free(request);
    }
}

void request_abandon(struct request *request)
{
    request->abandoned = true;
}

void request_free_all(struct kafka *kafka)
{
    LIST_EACH (link, &kafka->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        CHECK(request->abandoned);
        request_free(request);
    }
}
