/* Asks the broker for end offsets, and gives the answers to the shards' barriers. */
#include "base/log.h"
#include "base/memory.h"
#include "scheduler/internal.h"

enum {
    /* Timers are monotonic and due times are not. This bounds how long a step goes unnoticed. */
    CLOCK_CHECK_MS = 1000,
    ASK_AGAIN_MS = 250,
};

/* A request for the end offsets of the shards that point to it. */
struct end_request {
    struct scheduler *scheduler;
    struct request *request;
    struct list link;
};

static void end_request_on_answer(void *data, const struct end_offset *ends, size_t count,
                                  const struct error *err)
{
    struct end_request *end_request = data;
    struct scheduler *scheduler = end_request->scheduler;
    size_t at = 0;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (shard->end_request != end_request) {
            continue;
        }
        if (ends) {
            /* Both are in order of partition, but some shards may have gone. */
            while (at < count && ends[at].partition != shard->partition->index) {
                at++;
            }
            CHECK(at < count);
            barrier_on_answer(&shard->barrier, ends[at].offset);
        } else {
            LOG(shard->unanswered ? LOG_DEBUG : LOG_WARN,
                "schedules are waiting for the end offset of their partition",
                log_integer("partition", shard->partition->index), log_text("error", err->message));
            barrier_on_no_answer(&shard->barrier);
            shard->ask_at_ms = loop_now_ms(scheduler->runtime->loop) + ASK_AGAIN_MS;
        }
        shard->unanswered = ends == NULL;
        shard->end_request = NULL;
    }
    list_remove(&end_request->link);
    free(end_request);
    timer_soon(&scheduler->wake);
}

static struct end_request *end_request_new(struct scheduler *scheduler)
{
    struct end_request *end_request = memory_zeroed(1, sizeof *end_request);
    end_request->scheduler = scheduler;
    list_append(&scheduler->end_requests, &end_request->link);
    return end_request;
}

static void end_request_send(struct end_request *end_request, const int32_t *partitions,
                             size_t count)
{
    const struct runtime *runtime = end_request->scheduler->runtime;
    end_request->request =
        transport_end_offsets(runtime->transport, runtime->settings->schedules_topic, partitions,
                              count, end_request_on_answer, end_request);
}

int64_t scheduler_ask(struct scheduler *scheduler, int64_t clock_ms)
{
    int64_t now_ms = loop_now_ms(scheduler->runtime->loop);
    int64_t wait_ms = loop_wall_can_step(scheduler->runtime->loop) ? CLOCK_CHECK_MS : NEVER;
    struct end_request *shared = NULL;
    struct buffer partitions = {0};
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        int64_t due_ms = shard_next_due_ms(shard);
        if (shard_is_leaving(shard)) {
            continue;
        }
        if (!barrier_should_ask(&shard->barrier, due_ms, clock_ms)) {
            if (due_ms > clock_ms && due_ms != DUE_NEVER) {
                wait_ms = lesser(wait_ms, due_ms - clock_ms);
            }
            continue;
        }
        if (now_ms < shard->ask_at_ms) {
            wait_ms = lesser(wait_ms, shard->ask_at_ms - now_ms);
            continue;
        }
        const int32_t *index = &shard->partition->index;
        barrier_on_asked(&shard->barrier, clock_ms);
        if (shard->unanswered) {
            shard->end_request = end_request_new(scheduler);
            end_request_send(shard->end_request, index, 1);
        } else {
            shard->end_request = shared = shared ? shared : end_request_new(scheduler);
            buffer_append(&partitions, (struct slice){(const char *)index, sizeof *index});
        }
    }
    if (shared) {
        end_request_send(shared, (const int32_t *)(void *)partitions.data,
                         partitions.size / sizeof(int32_t));
    }
    buffer_free(&partitions);
    return wait_ms;
}

void scheduler_abandon_end_requests(struct scheduler *scheduler)
{
    LIST_EACH (link, &scheduler->end_requests) {
        struct end_request *end_request = CONTAINER_OF(link, struct end_request, link);
        transport_abandon(scheduler->runtime->transport, end_request->request);
        free(end_request);
    }
}
