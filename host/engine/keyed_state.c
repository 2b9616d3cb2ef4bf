/* State that has expired is unseen at once, and is removed by a slow sweep over all keys. An index
 * by expiry would double the cost of every save. */
#include "engine/keyed_state.h"

#include <zlib.h>

#include "engine/changes.h"
#include "transport/placement.h"

enum {
    SWEEP_KEYS = 1000,
    SWEEP_PAUSE_MS = 50,
    SWEEPS_PER_TTL = 8,
    PLACED_BY_JAVA = 1,
    PLACED_BY_LIBRDKAFKA = 2,
};

static bool state_has_expired(const struct keyspace *keyspace, const struct state_record *state,
                              int64_t now_ms)
{
    int64_t ttl_ms = keyspace->engine->spec->state_ttl_ms;
    return ttl_ms > 0 && state->ttl_ms > 0 && state->time_ms + ttl_ms <= now_ms;
}

/* A key that two producers place differently has two states. Neither owner can see the other's, but
 * each sees keys that only one of the usual partitioners would have sent it. */
static void keyed_state_check_placement(struct keyspace *keyspace, struct slice key)
{
    const struct engine *engine = keyspace->engine;
    int32_t count = engine->source_partition_count;
    unsigned before = keyspace->placements_seen;
    bool fits_java = placement_of_key(key, count) == keyspace->log.index;
    if (before == PLACED_BY_JAVA && fits_java) {
        return;
    }
    bool fits_librdkafka =
        crc32_z(0, (const unsigned char *)key.data, key.size) % (uint32_t)count ==
        (uint32_t)keyspace->log.index;
    if (fits_java != fits_librdkafka) {
        keyspace->placements_seen |= fits_java ? PLACED_BY_JAVA : PLACED_BY_LIBRDKAFKA;
    }
    if (before != keyspace->placements_seen && before != 0) {
        LOG(LOG_ERROR,
            "producers place keys in more than one way, so a key's state may be split between "
            "partitions; give them all one partitioner, such as murmur2_random in librdkafka",
            log_text("group", engine->group), log_integer("partition", keyspace->log.index));
    }
}

/* `data` is null if there is none. The log's key is left in the keyspace's scratch. */
static struct state_record keyed_state_find(const struct job *job)
{
    struct keyspace *keyspace = job->owner->keyspace;
    state_key_of(&keyspace->key, STATE_VALUE, job->received.record.key);
    struct slice key = buffer_slice(&keyspace->key);
    return state_record_of(key, changes_get(keyspace, key));
}

bool keyed_state_load(const struct attempt *attempt, struct slice *json, struct error *err)
{
    const struct job *job = attempt->jobs[0];
    struct keyspace *keyspace = job->owner->keyspace;
    struct state_record state = keyed_state_find(job);
    if (state.data.data == NULL) {
        keyed_state_check_placement(keyspace, job->received.record.key);
    } else if (job->engine->spec->state_ttl_ms > 0 &&
               state_has_expired(keyspace, &state, loop_wall_ms(job->timer.loop))) {
        state.data = SLICE_NULL;
    }
    *json = state.data;
    return state_partition_is_sound(&keyspace->log) ||
           FAIL(err, ERROR_UNAVAILABLE, "the local copy of the state has failed");
}

void keyed_state_save(struct attempt *attempt, struct slice json)
{
    struct job *job = attempt->jobs[0];
    struct keyspace *keyspace = job->owner->keyspace;
    int64_t ttl_ms = job->engine->spec->state_ttl_ms;
    struct state_record old = keyed_state_find(job);
    if (slice_equal(old.data, json) && (json.data == NULL || (ttl_ms == 0 && old.ttl_ms == 0))) {
        return;
    }
    const struct state_record state = {
        .time_ms = loop_wall_ms(job->timer.loop), .ttl_ms = ttl_ms, .data = json};
    changes_add(&attempt->effects, keyspace, job, EFFECT_STATE, buffer_slice(&keyspace->key),
                json.data ? &state : NULL);
}

int64_t keyed_state_sweep(struct list *effects, struct keyspace *keyspace, int64_t now_ms)
{
    int64_t ttl_ms = keyspace->engine->spec->state_ttl_ms;
    if (ttl_ms == 0 || state_copy_progress(keyspace->log.copy)->key_count == 0) {
        return INT64_MAX;
    }
    if (now_ms < keyspace->sweep_at_ms) {
        return keyspace->sweep_at_ms;
    }
    keyspace->sweep_at_ms = now_ms + SWEEP_PAUSE_MS;
    if (keyspace->sweep_cursor.size == 0) {
        keyspace->oldest_saved_ms = now_ms;
    }
    for (int i = 0; i < SWEEP_KEYS && budget_has_room(BUDGET_READ_AHEAD); i++) {
        struct state_entry entry =
            state_copy_next_value(keyspace->log.copy, &keyspace->sweep_cursor);
        if (entry.value.data == NULL) {
            int64_t rested_ms = now_ms + (ttl_ms / SWEEPS_PER_TTL) + 1;
            int64_t expires_ms = keyspace->oldest_saved_ms + ttl_ms;
            keyspace->sweep_cursor.size = 0;
            keyspace->sweep_at_ms = expires_ms > rested_ms ? expires_ms : rested_ms;
            break;
        }
        struct state_record state = state_record_of(entry.key, entry.value);
        if (state.ttl_ms == 0 && changes_find(keyspace, entry.key) == NULL) {
            /* With no ttl its time was of its last change, and events may have come since. */
            state.time_ms = now_ms;
            state.ttl_ms = ttl_ms;
            changes_add(effects, keyspace, NULL, EFFECT_CHANGE, entry.key, &state);
        } else if (!state_has_expired(keyspace, &state, now_ms)) {
            keyspace->oldest_saved_ms = state.time_ms < keyspace->oldest_saved_ms
                                            ? state.time_ms
                                            : keyspace->oldest_saved_ms;
        } else if (changes_find(keyspace, entry.key) == NULL) {
            changes_add(effects, keyspace, NULL, EFFECT_CHANGE, entry.key, NULL);
        }
    }
    return keyspace->sweep_at_ms;
}
