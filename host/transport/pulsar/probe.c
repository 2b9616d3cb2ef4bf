/* A question has a part for each partition, and ends with the last answer or the first failure. */
#include "transport/pulsar/probe.h"

#include "transport/pulsar/handle.h"
#include "transport/pulsar/question.h"

enum { PROBE_IDLE_MS = 60000 };

struct probe {
    struct handle handle;
    struct list waiting; /* For it to open. */
    struct timer idle;
};

struct ends_part {
    struct ends_question *question;
    struct probe *probe;
    struct list member;
    struct link_listener request;
};

struct ends_question {
    struct question base;
    struct pulsar_topic *topic;
    end_offsets_callback *done;
    void *data;
    size_t count;
    size_t answered_count;
    struct end_offset *ends;
    struct ends_part parts[];
};

static void ends_release(struct question *base)
{
    struct ends_question *question = CONTAINER_OF(base, struct ends_question, base);
    for (size_t i = 0; i < question->count; i++) {
        list_remove(&question->parts[i].member);
        link_stop(&question->parts[i].request);
    }
    free(question->ends);
}

static void ends_answer(struct ends_question *question, const struct error *err)
{
    question->done(question->data, err ? NULL : question->ends, question->count, err);
    question_free(&question->base.request);
}

static void part_on_extent(struct link_listener *listener, const struct frame *frame,
                           const struct error *cause)
{
    struct ends_part *part = CONTAINER_OF(listener, struct ends_part, request);
    struct ends_question *question = part->question;
    struct handle *handle = &part->probe->handle;
    struct handle_extent extent;
    struct error err;
    if (!handle_read_extent(frame, cause, &extent, &err)) {
        if (handle->is_open) {
            handle_close(handle);
        }
        ends_answer(question, &err);
        return;
    }
    if (handle->is_open && position_less(extent.cursor, extent.end)) {
        /* Or the broker would show operators a backlog. */
        handle_acknowledge(handle, position_ceiling(extent.end), NULL, NULL, NULL);
    }
    question->ends[part - question->parts].offset = extent.end;
    if (++question->answered_count == question->count) {
        ends_answer(question, NULL);
    }
}

static void probe_on_open(struct handle *handle)
{
    struct probe *probe = CONTAINER_OF(handle, struct probe, handle);
    for (struct list *member; (member = list_shift(&probe->waiting));) {
        handle_ask_extent(handle, &CONTAINER_OF(member, struct ends_part, member)->request,
                          part_on_extent);
    }
}

static void probe_on_failure(struct handle *handle, const struct error *err)
{
    struct probe *probe = CONTAINER_OF(handle, struct probe, handle);
    for (struct list *member; (member = list_shift(&probe->waiting));) {
        ends_answer(CONTAINER_OF(member, struct ends_part, member)->question, err);
    }
}

static void probe_describe(struct handle *handle, Pulsar__Subscribe *subscribe,
                           Pulsar__MessageId *start)
{
    (void)handle, (void)subscribe, (void)start; /* By default, it is a reader at the end. */
}

static void probe_on_idle(void *data)
{
    struct probe *probe = data;
    handle_fail(&probe->handle, &(struct error){ERROR_UNAVAILABLE, "its probe was idle"});
}

static struct probe *topic_probe(struct pulsar_topic *topic, int32_t partition)
{
    static const struct handle_ops ops = {
        .traffic = LINK_REQUESTS,
        .describe = probe_describe,
        .on_open = probe_on_open,
        .on_failure = probe_on_failure,
    };
    void **slot = topic_slot(&topic->probes, partition);
    if (*slot == NULL) {
        struct probe *probe = *slot = memory_alloc(sizeof *probe);
        handle_init(&probe->handle, topic, partition, &ops);
        list_init(&probe->waiting);
        timer_init(&probe->idle, topic->pulsar->loop, probe_on_idle, probe);
    }
    return *slot;
}

static void ends_start(void *data)
{
    struct ends_question *question = data;
    if (question->count == 0) {
        ends_answer(question, NULL);
        return;
    }
    for (size_t i = 0; i < question->count; i++) {
        struct probe *probe = topic_probe(question->topic, question->ends[i].partition);
        question->parts[i].probe = probe;
        list_append(&probe->waiting, &question->parts[i].member);
        timer_start(&probe->idle, PROBE_IDLE_MS);
        handle_open(&probe->handle);
        if (probe->handle.is_open) {
            probe_on_open(&probe->handle);
        }
    }
}

struct request *probe_ask_ends(struct transport *transport, const char *topic,
                               const int32_t *partitions, size_t count, end_offsets_callback *done,
                               void *data)
{
    struct ends_question *question =
        question_new(transport, sizeof *question + count * sizeof(struct ends_part), ends_start);
    question->base.release = ends_release;
    question->topic = topic_get(question->base.pulsar, topic);
    question->done = done;
    question->data = data;
    question->count = count;
    question->ends = memory_zeroed(count + 1, sizeof *question->ends);
    for (size_t i = 0; i < count; i++) {
        question->ends[i].partition = partitions[i];
        question->parts[i].question = question;
        list_init(&question->parts[i].member);
    }
    return &question->base.request;
}

void probes_close(struct pulsar_topic *topic)
{
    for (size_t i = 0; i < topic->probes.size / sizeof(void *); i++) {
        struct probe *probe = *topic_slot(&topic->probes, (int32_t)i);
        if (probe) {
            handle_close(&probe->handle);
            timer_stop(&probe->idle);
            free(probe);
        }
    }
    buffer_free(&topic->probes);
}
