/* Deletes the front of partitions: asks where their recent records begin, and then deletes up to
 * there or to the given offsets, whichever come first. */
#include "base/memory.h"
#include "transport/kafka/internal.h"

struct trim_request {
    struct kafka_request request;
    rd_kafka_topic_partition_list_t *cuts;
    end_offsets_callback *done;
    void *data;
};

static struct trim_request *trim_request_of(struct kafka_request *request)
{
    return CONTAINER_OF(request, struct trim_request, request);
}

static bool trim_fail(const struct trim_request *trim, const struct error *err)
{
    trim->done(trim->data, NULL, 0, err);
    return false;
}

static bool trim_on_deleted(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct trim_request *trim = trim_request_of(request);
    struct error err;
    if (!request_succeeded(result, &err) ||
        !offset_all_answered(rd_kafka_DeleteRecords_result_offsets(result), &err)) {
        return trim_fail(trim, &err);
    }
    size_t count = (size_t)trim->cuts->cnt;
    struct end_offset *cuts = memory_zeroed(count, sizeof *cuts);
    for (size_t i = 0; i < count; i++) {
        cuts[i] = (struct end_offset){trim->cuts->elems[i].partition,
                                      position_of_number(trim->cuts->elems[i].offset)};
    }
    trim->done(trim->data, cuts, count, NULL);
    free(cuts);
    return false;
}

static bool trim_on_listed(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct trim_request *trim = trim_request_of(request);
    struct error err;
    if (!request_succeeded(result, &err)) {
        return trim_fail(trim, &err);
    }
    size_t count = 0;
    const rd_kafka_ListOffsetsResultInfo_t **infos =
        rd_kafka_ListOffsets_result_infos(result, &count);
    for (size_t i = 0; i < count; i++) {
        const rd_kafka_topic_partition_t *recent =
            rd_kafka_ListOffsetsResultInfo_topic_partition(infos[i]);
        rd_kafka_topic_partition_t *cut =
            rd_kafka_topic_partition_list_find(trim->cuts, recent->topic, recent->partition);
        if (cut) {
            cut->err = recent->err;
            /* The offset is negative when no record is recent. */
            if (recent->offset >= 0 && recent->offset < cut->offset) {
                cut->offset = recent->offset;
            }
        }
    }
    if (!offset_all_answered(trim->cuts, &err)) {
        return trim_fail(trim, &err);
    }
    struct client *client = &request->kafka->producer;
    rd_kafka_DeleteRecords_t *deletion = rd_kafka_DeleteRecords_new(trim->cuts);
    rd_kafka_AdminOptions_t *options = request_options(request, REQUEST_TIMEOUT_MS);
    request->on_result = trim_on_deleted;
    rd_kafka_DeleteRecords(client->rk, &deletion, 1, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_DeleteRecords_destroy(deletion);
    return true;
}

static void trim_release(struct kafka_request *request)
{
    rd_kafka_topic_partition_list_destroy(trim_request_of(request)->cuts);
}

struct request *trim_request(struct transport *transport, const struct partition_offset *positions,
                             size_t count, int64_t before_ms, end_offsets_callback *done,
                             void *data)
{
    struct kafka *kafka = kafka_of(transport);
    struct trim_request *trim = request_new(kafka, sizeof *trim, trim_on_listed);
    trim->request.release = trim_release;
    trim->cuts = admin_list_new(positions, count);
    trim->done = done;
    trim->data = data;

    rd_kafka_topic_partition_list_t *times = offset_list_like(trim->cuts);
    for (int i = 0; i < times->cnt; i++) {
        times->elems[i].offset = before_ms;
    }
    offset_mark_unanswered(trim->cuts);
    rd_kafka_AdminOptions_t *options = request_options(&trim->request, REQUEST_TIMEOUT_MS);
    rd_kafka_ListOffsets(kafka->producer.rk, times, options, kafka->producer.queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_topic_partition_list_destroy(times);
    return &trim->request.base;
}
