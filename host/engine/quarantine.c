/* A gate in front of every handler but a broadcast's, which is open unless a suspect is about. */
#include "engine/quarantine.h"

#include "base/memory.h"
#include "engine/job.h"

/* The next record may end the worker too, which would repeat a dead letter that is not yet
 * committed. So the gate stays shut for that commit, but no longer than this. */
enum { QUARANTINE_COMMIT_WAIT_MS = 1000 };

static struct {
    struct suspects suspects;
    size_t running_count;
    bool is_shut;     /* Until no handler is under way, or `commit_wait` ends. */
    struct list held; /* Jobs that came to it while it was shut. */
    struct timer commit_wait;
    void (*on_passed)(void *data, const struct place *committed);
    void *data;
} gate;

static struct engine *engine_of(struct list *link)
{
    return CONTAINER_OF(link, struct job, link)->engine;
}

/* Held jobs go back to the front of their queues. A suspect that was waiting for quiet is the first
 * of them, and its engine gets the first turn. */
static void quarantine_release(void *data)
{
    (void)data;
    gate.is_shut = false;
    timer_stop(&gate.commit_wait);
    LIST_EACH (link, &gate.held) {
        timer_soon(&engine_of(link)->pump);
    }
    while (!list_is_empty(&gate.held)) {
        struct list *last = gate.held.prev;
        list_remove(last);
        list_append(engine_of(last)->runnable.next, last);
    }
}

void quarantine_open(struct loop *loop,
                     void (*on_passed)(void *data, const struct place *committed), void *data)
{
    gate.on_passed = on_passed;
    gate.data = data;
    list_init(&gate.held);
    timer_init(&gate.commit_wait, loop, quarantine_release, NULL);
}

void quarantine_close(void)
{
    CHECK(list_is_empty(&gate.held));
    timer_stop(&gate.commit_wait);
    suspects_clear(&gate.suspects);
}

void quarantine_set_suspects(yyjson_val *array)
{
    suspects_from_json(&gate.suspects, array);
}

static const struct suspect *quarantine_find(const struct job *job)
{
    if (gate.suspects.count == 0) {
        return NULL;
    }
    const struct record *record = &job->received.record;
    struct place place =
        place_make(job->engine->group, record->topic, record->partition, record->offset);
    return suspects_find(&gate.suspects, &place);
}

/* A suspect may be waiting for a broadcast's event, and so may the handlers that it waits for. Nor
 * can such an event end a worker twice, since its replacement starts beyond it. */
static bool quarantine_exempts(const struct engine *engine)
{
    return engine->is_broadcast;
}

bool quarantine_concerns(const struct job *job)
{
    return !quarantine_exempts(job->engine) && (gate.is_shut || quarantine_find(job) != NULL);
}

bool quarantine_admit(struct job *job, const struct suspect **suspect)
{
    if (quarantine_exempts(job->engine)) {
        return true;
    }
    *suspect = gate.is_shut ? NULL : quarantine_find(job);
    if (*suspect && (*suspect)->verdict) {
        gate.is_shut = true;
        timer_start(&gate.commit_wait, QUARANTINE_COMMIT_WAIT_MS);
    } else if (gate.is_shut || (*suspect && gate.running_count > 0)) {
        gate.is_shut = true;
        list_append(&gate.held, &job->link);
        return false;
    }
    return true;
}

void quarantine_on_start(const struct engine *engine, bool is_alone)
{
    if (!quarantine_exempts(engine)) {
        gate.running_count++;
        gate.is_shut = is_alone;
    }
}

void quarantine_on_stop(const struct engine *engine)
{
    if (!quarantine_exempts(engine) && --gate.running_count == 0 && gate.is_shut &&
        !timer_is_running(&gate.commit_wait)) {
        quarantine_release(NULL);
    }
}

/* Settling is not enough to forget a suspect: until the commit, another death brings it back. */
void quarantine_on_committed(const struct engine *engine, const struct partition *partition)
{
    if (gate.suspects.count == 0) {
        return;
    }
    struct place committed =
        place_make(engine->group, partition->topic, partition->index, partition->committed);
    if (suspects_forget_before(&gate.suspects, &committed)) {
        gate.on_passed(gate.data, &committed);
        if (timer_is_running(&gate.commit_wait)) {
            quarantine_release(NULL);
        }
    }
}

/* Partitions beyond the last range go unsuspected. If the culprit is among them, the next death has
 * fewer to choose from. */
struct record_range *quarantine_ranges_new(struct job *const *jobs, size_t job_count, size_t *count)
{
    const struct engine *engine = jobs[0]->engine;
    const struct partition_state *owners[WATCHDOG_PAGE_RANGES_MAX];
    size_t count_max =
        engine->partition_count < COUNT_OF(owners) ? engine->partition_count : COUNT_OF(owners);
    struct record_range *ranges = memory_alloc(count_max * sizeof *ranges);
    *count = 0;
    for (size_t i = 0; i < job_count; i++) {
        const struct record *record = &jobs[i]->received.record;
        size_t at = 0;
        while (at < *count && owners[at] != jobs[i]->owner) {
            at++;
        }
        if (at == *count && *count < count_max) {
            owners[(*count)++] = jobs[i]->owner;
            ranges[at].first =
                place_make(engine->group, record->topic, record->partition, record->offset);
        }
        if (at < *count) {
            ranges[at].last_offset = record->offset;
        }
    }
    return ranges;
}
