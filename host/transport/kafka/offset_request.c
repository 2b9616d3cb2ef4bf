/* Asks where partitions begin and end. */
#include "base/memory.h"
#include "transport/kafka/internal.h"

struct offset_request {
    struct kafka_request request;
    rd_kafka_topic_partition_list_t *partitions; /* As asked for; the answer fills them in. */
    bool is_timed;                               /* No record may be so recent. */
    bool takes_part; /* `ends_done` is given the partitions that were answered, beside the error. */
    offsets_callback *done;
    end_offsets_callback *ends_done; /* In place of `done`, for the transport's own caller. */
    void *data;
};

static struct offset_request *offset_request_of(struct kafka_request *request)
{
    return CONTAINER_OF(request, struct offset_request, request);
}

static void offset_release(struct kafka_request *request)
{
    rd_kafka_topic_partition_list_destroy(offset_request_of(request)->partitions);
}

/* Records one partition's answer. */
static void offset_take(struct offset_request *offsets, const rd_kafka_topic_partition_t *answer)
{
    rd_kafka_topic_partition_t *asked =
        rd_kafka_topic_partition_list_find(offsets->partitions, answer->topic, answer->partition);
    if (asked) {
        asked->offset = answer->offset;
        asked->err = answer->err;
        rd_kafka_topic_partition_set_leader_epoch(
            asked, rd_kafka_topic_partition_get_leader_epoch(answer));
    }
}

bool offset_all_answered(const rd_kafka_topic_partition_list_t *partitions, struct error *err)
{
    for (int i = 0; i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        if (partition->err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            bool is_silent = partition->err == RD_KAFKA_RESP_ERR__PARTIAL;
            client_error(err, partition->err, is_silent ? "no answer from its leader" : NULL);
            error_wrap(err, "partition %d of %s", partition->partition, partition->topic);
            return false;
        }
    }
    return true;
}

static bool offset_answer(struct offset_request *offsets, bool succeeded, struct error *err)
{
    const rd_kafka_topic_partition_list_t *partitions = offsets->partitions;
    succeeded = succeeded && offset_all_answered(partitions, err);
    if (offsets->done) {
        offsets->done(offsets->data, partitions, succeeded ? NULL : err);
    } else if (succeeded || offsets->takes_part) {
        struct end_offset *ends = memory_zeroed((size_t)partitions->cnt, sizeof *ends);
        size_t count = 0;
        for (int i = 0; i < partitions->cnt; i++) {
            if (partitions->elems[i].err == RD_KAFKA_RESP_ERR_NO_ERROR) {
                ends[count++] =
                    (struct end_offset){partitions->elems[i].partition,
                                        position_of_number(partitions->elems[i].offset)};
            }
        }
        offsets->ends_done(offsets->data, ends, count, succeeded ? NULL : err);
        free(ends);
    } else {
        offsets->ends_done(offsets->data, NULL, 0, err);
    }
    return false;
}

static bool offset_on_ends(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct offset_request *offsets = offset_request_of(request);
    struct error err;
    bool succeeded = request_succeeded(result, &err);
    size_t count = 0;
    const rd_kafka_ListOffsetsResultInfo_t **infos =
        succeeded ? rd_kafka_ListOffsets_result_infos(result, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        const rd_kafka_topic_partition_t *end =
            rd_kafka_ListOffsetsResultInfo_topic_partition(infos[i]);
        /* Where a leader is silent, the library gives no error, and RD_KAFKA_OFFSET_INVALID. */
        if (end->offset >= 0 || end->err != RD_KAFKA_RESP_ERR_NO_ERROR ||
            (offsets->is_timed && end->offset == OFFSET_NONE)) {
            offset_take(offsets, end);
        }
    }
    return offset_answer(offsets, succeeded, &err);
}

rd_kafka_topic_partition_list_t *offset_list_like(const rd_kafka_topic_partition_list_t *partitions)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(partitions->cnt);
    for (int i = 0; i < partitions->cnt; i++) {
        rd_kafka_topic_partition_list_add(list, partitions->elems[i].topic,
                                          partitions->elems[i].partition);
    }
    return list;
}

void offset_mark_unanswered(rd_kafka_topic_partition_list_t *partitions)
{
    for (int i = 0; i < partitions->cnt; i++) {
        partitions->elems[i].err = RD_KAFKA_RESP_ERR__PARTIAL;
    }
}

static struct request *offset_request_edges(struct kafka *kafka,
                                            const rd_kafka_topic_partition_list_t *partitions,
                                            int64_t edge, int timeout_ms, offsets_callback *done,
                                            void *data)
{
    struct offset_request *offsets = request_new(kafka, sizeof *offsets, offset_on_ends);
    offsets->request.release = offset_release;
    offsets->partitions = offset_list_like(partitions);
    offsets->is_timed = edge > 0;
    offsets->done = done;
    offsets->data = data;
    for (int i = 0; i < partitions->cnt; i++) {
        offsets->partitions->elems[i].offset = edge;
    }
    rd_kafka_AdminOptions_t *options = request_options(&offsets->request, timeout_ms);
    rd_kafka_ListOffsets(kafka->producer.rk, offsets->partitions, options, kafka->producer.queue);
    rd_kafka_AdminOptions_destroy(options);
    offset_mark_unanswered(offsets->partitions);
    return &offsets->request.base;
}

struct request *offset_request_ends(struct kafka *kafka,
                                    const rd_kafka_topic_partition_list_t *partitions,
                                    int timeout_ms, offsets_callback *done, void *data)
{
    return offset_request_edges(kafka, partitions, RD_KAFKA_OFFSET_SPEC_LATEST, timeout_ms, done,
                                data);
}

static struct request *offset_request_topic_edges(struct transport *transport, const char *topic,
                                                  const int32_t *partitions, size_t count,
                                                  int64_t edge, end_offsets_callback *done,
                                                  void *data)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)count);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(list, topic, partitions[i]);
    }
    struct request *request =
        offset_request_edges(kafka_of(transport), list, edge, REQUEST_TIMEOUT_MS, NULL, data);
    offset_request_of(kafka_request_of(request))->ends_done = done;
    rd_kafka_topic_partition_list_destroy(list);
    return request;
}

struct request *offset_request_topic_ends(struct transport *transport, const char *topic,
                                          const int32_t *partitions, size_t count,
                                          end_offsets_callback *done, void *data)
{
    return offset_request_topic_edges(transport, topic, partitions, count,
                                      RD_KAFKA_OFFSET_SPEC_LATEST, done, data);
}

struct request *offset_request_topic_firsts(struct transport *transport, const char *topic,
                                            const int32_t *partitions, size_t count,
                                            int64_t since_ms, end_offsets_callback *done,
                                            void *data)
{
    bool is_timed = since_ms > 0 && kafka_of(transport)->cluster != CLUSTER_MOCK;
    return offset_request_topic_edges(transport, topic, partitions, count,
                                      is_timed ? since_ms : RD_KAFKA_OFFSET_SPEC_EARLIEST, done,
                                      data);
}

struct request *offset_request_known_edges(struct transport *transport, const char *topic,
                                           const int32_t *partitions, size_t count, bool wants_ends,
                                           end_offsets_callback *done, void *data)
{
    struct request *request = offset_request_topic_edges(
        transport, topic, partitions, count,
        wants_ends ? RD_KAFKA_OFFSET_SPEC_LATEST : RD_KAFKA_OFFSET_SPEC_EARLIEST, done, data);
    offset_request_of(kafka_request_of(request))->takes_part = true;
    return request;
}
