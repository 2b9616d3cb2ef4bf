/* Explores every interleaving of clients, owners, crashes and trimming on one schedule id, with the
 * real rules and cleaner making each decision. At every moment, a replay from any start up to the
 * cursor must agree with one of the whole log. Then takes each guard out, to see the check fail. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/table.h"
#include "scheduler/cleaner.h"
#include "support/at.h"
#include "transport/transport.h"

enum { CLIENT_WRITES = 3, OWNER_WRITES = 3, CRASHES = 1, SEEN_SLOTS = 1 << 22 };
enum { LOG_MAX = CLIENT_WRITES + OWNER_WRITES };

/* A record is a byte: the offset of the client's write that it is or is about, and these flags. */
enum { VERSION = 0x0f, HAS_VALUE = 0x10, IS_CORRECTION = 0x20, IN_FLIGHT = 0x80 };

enum flaw { FLAW_NONE, FLAW_NO_COPIES, FLAW_NO_SETTLING, FLAW_YOUNG_CUT, FLAW_NO_BARRIER };

struct sent_record {
    uint8_t record;
    uint8_t
        read; /* How far its sender had. Only what lies before that may be old while it flies. */
    bool is_orphan;
};

/* Compared as bytes, so it is always zeroed first and copied whole. */
struct world {
    uint8_t log[LOG_MAX];
    uint8_t size;
    uint8_t cursor;
    struct sent_record flight[OWNER_WRITES];
    uint8_t client_writes;
    uint8_t owner_writes;
    uint8_t crashes;

    struct model_owner {
        uint8_t read;
        uint8_t phase;
        uint8_t version;
        bool must_correct;
        uint8_t correction_count;
        uint8_t cleaner_phase;
        uint8_t cut;
        uint8_t counted;     /* The cleaner's `correction_count`. */
        uint8_t barrier_end; /* Plus one. 0 until it is asked for. */
    } owner;
};

struct search {
    enum flaw flaw;
    bool has_failed;
    bool has_trimmed_pending;
    uint64_t *seen;
    size_t count;
};

static void explore(struct search *search, const struct world *world);

static enum verdict read_at(const struct world *world, struct held *held, size_t at)
{
    uint8_t record = world->log[at];
    return rules_read(held,
                      (struct sighting){AT((int64_t)at), AT(record & VERSION), record & HAS_VALUE});
}

/* The version that a replay from `start` finds pending, or -1. */
static int64_t replay(const struct world *world, size_t start)
{
    struct held held = {POSITION_NONE, PHASE_UNKNOWN};
    for (size_t at = start; at < world->size; at++) {
        read_at(world, &held, at);
    }
    return held.phase == PHASE_PENDING ? held.version.index : -1;
}

/* ---- The owner's moves. Each is false when it cannot be made. ---- */

static bool owner_is_pending(const struct world *world)
{
    return world->owner.phase == PHASE_PENDING || world->owner.phase == PHASE_FIRING;
}

static bool owner_send(struct world *world, unsigned flags)
{
    if (world->owner_writes == OWNER_WRITES) {
        return false;
    }
    world->flight[world->owner_writes++] = (struct sent_record){
        (uint8_t)(IN_FLIGHT | flags | world->owner.version), world->owner.read, false};
    return true;
}

static bool owner_read(struct search *search, struct world *world)
{
    (void)search;
    struct model_owner *owner = &world->owner;
    if (owner->read == world->size) {
        return false;
    }
    struct held held = {AT(owner->version), owner->phase};
    enum verdict verdict = read_at(world, &held, owner->read++);
    owner->phase = (uint8_t)held.phase;
    owner->version = (uint8_t)held.version.index;
    owner->must_correct = verdict == VERDICT_NEEDS_REPAIR || verdict == VERDICT_NEEDS_TOMBSTONE;
    owner->correction_count += owner->must_correct;
    return true;
}

static bool owner_fire(struct search *search, struct world *world)
{
    (void)search;
    if (world->owner.phase != PHASE_PENDING) {
        return false;
    }
    world->owner.phase = PHASE_FIRING;
    return owner_send(world, 0);
}

static bool owner_correct(struct search *search, struct world *world)
{
    (void)search;
    bool must_correct = world->owner.must_correct;
    world->owner.must_correct = false;
    return must_correct &&
           owner_send(world, IS_CORRECTION | (owner_is_pending(world) ? HAS_VALUE : 0));
}

/* It cuts as late as it may. A replay from any earlier start is checked as well. */
static bool owner_cut(struct search *search, struct world *world)
{
    struct model_owner *owner = &world->owner;
    uint8_t cut = owner->read;
    for (size_t i = 0; search->flaw != FLAW_YOUNG_CUT && i < OWNER_WRITES; i++) {
        const struct sent_record *sent = &world->flight[i];
        cut = sent->record && sent->read < cut ? sent->read : cut;
    }
    if (owner->cleaner_phase != CLEANER_IDLE || cut <= world->cursor) {
        return false;
    }
    owner->cleaner_phase = CLEANER_COPYING;
    owner->cut = cut;
    return true;
}

static bool owner_copy(struct search *search, struct world *world)
{
    struct model_owner *owner = &world->owner;
    if (owner->cleaner_phase != CLEANER_COPYING) {
        return false;
    }
    owner->cleaner_phase = CLEANER_SETTLING;
    return search->flaw == FLAW_NO_COPIES || !owner_is_pending(world) ||
           owner->version >= owner->cut || owner_send(world, IS_CORRECTION | HAS_VALUE);
}

static bool owner_ask(struct search *search, struct world *world)
{
    struct model_owner *owner = &world->owner;
    if (owner->cleaner_phase != CLEANER_CONFIRMING || owner->barrier_end != 0) {
        return false;
    }
    owner->barrier_end = 1 + (search->flaw == FLAW_NO_BARRIER ? 0 : world->size);
    return true;
}

static struct corrections owner_corrections(const struct search *search, const struct world *world)
{
    bool is_blind = search->flaw == FLAW_NO_SETTLING; /* It still waits for its copies. */
    struct corrections corrections = {is_blind ? 0 : world->owner.correction_count,
                                      is_blind || !world->owner.must_correct};
    for (size_t i = 0; i < OWNER_WRITES; i++) {
        const struct sent_record *sent = &world->flight[i];
        corrections.are_landed &= sent->is_orphan || !(sent->record & IS_CORRECTION) ||
                                  (is_blind && !(sent->record & HAS_VALUE));
    }
    return corrections;
}

/* Time moves on only between barriers: the last was asked for at 1, and the cleaner now sees 1. */
static bool owner_confirm(struct search *search, struct world *world)
{
    struct model_owner *owner = &world->owner;
    struct cleaner cleaner = {
        .phase = owner->cleaner_phase, .barrier_ms = 1, .correction_count = owner->counted};
    struct barrier barrier;
    barrier_init(&barrier);
    barrier_on_read(&barrier, AT(owner->read));
    if (owner->barrier_end != 0) {
        barrier_on_asked(&barrier, 1);
        barrier_on_answer(&barrier, AT(owner->barrier_end - 1));
    }
    if (cleaner_confirm(&cleaner, owner_corrections(search, world), &barrier, 1)) {
        search->has_trimmed_pending |= owner_is_pending(world) && owner->version < owner->cut;
        world->cursor = owner->cut;
    }
    if (cleaner.phase != CLEANER_CONFIRMING || cleaner.barrier_ms != 1) {
        owner->barrier_end = 0;
    }
    owner->cut = cleaner.phase == CLEANER_IDLE ? 0 : owner->cut;
    owner->cleaner_phase = (uint8_t)cleaner.phase;
    owner->counted = cleaner.phase == CLEANER_CONFIRMING ? (uint8_t)cleaner.correction_count : 0;
    return true;
}

/* ---- Everybody else's ---- */

static bool client_write(struct world *world, unsigned flags)
{
    if (world->client_writes == CLIENT_WRITES) {
        return false;
    }
    world->client_writes++;
    world->log[world->size] = (uint8_t)(flags | world->size);
    world->size++;
    return true;
}

static bool client_put(struct search *search, struct world *world)
{
    (void)search;
    return client_write(world, HAS_VALUE);
}

static bool client_cancel(struct search *search, struct world *world)
{
    (void)search;
    return world->size > 0 && client_write(world, 0);
}

/* What the owner had sent may land at any later time, or never. The next one has recovered. */
static void try_crashes(struct search *search, const struct world *world)
{
    for (size_t start = 0; world->crashes < CRASHES && start <= world->cursor; start++) {
        struct world next;
        memcpy(&next, world, sizeof next);
        next.crashes++;
        for (size_t i = 0; i < OWNER_WRITES; i++) {
            next.flight[i].is_orphan = next.flight[i].record != 0;
        }
        next.owner = (struct model_owner){.read = (uint8_t)start};
        while (owner_read(search, &next)) {
        }
        explore(search, &next);
    }
}

static void try_landings(struct search *search, const struct world *world)
{
    for (size_t i = 0; i < OWNER_WRITES; i++) {
        if (world->flight[i].record == 0) {
            continue;
        }
        struct world next;
        memcpy(&next, world, sizeof next);
        next.flight[i] = (struct sent_record){0};
        if (world->flight[i].is_orphan) {
            explore(search, &next);
        }
        next.log[next.size++] = world->flight[i].record & (VERSION | HAS_VALUE);
        explore(search, &next);
    }
}

/* ---- The search ---- */

static bool search_is_new(struct search *search, const struct world *world)
{
    uint64_t hash = table_hash((struct slice){(const char *)world, sizeof *world}) | 1;
    size_t slot = (hash >> 1) % SEEN_SLOTS;
    for (; search->seen[slot] != 0; slot = (slot + 1) % SEEN_SLOTS) {
        if (search->seen[slot] == hash) {
            return false;
        }
    }
    CHECK(++search->count < SEEN_SLOTS / 4 * 3);
    search->seen[slot] = hash;
    return true;
}

static void explore(struct search *search, const struct world *world)
{
    static bool (*const moves[])(struct search *search, struct world *world) = {
        owner_read, owner_fire,    owner_correct, owner_cut,     owner_copy,
        owner_ask,  owner_confirm, client_put,    client_cancel,
    };
    if (search->has_failed || !search_is_new(search, world)) {
        return;
    }
    for (size_t start = 1; start <= world->cursor; start++) {
        search->has_failed |= replay(world, start) != replay(world, 0);
    }
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct world next;
        memcpy(&next, world, sizeof next);
        if (moves[i](search, &next)) {
            explore(search, &next);
        }
    }
    try_landings(search, world);
    try_crashes(search, world);
}

static bool fails_with(enum flaw flaw)
{
    struct search search = {.flaw = flaw, .seen = memory_zeroed(SEEN_SLOTS, sizeof(uint64_t))};
    struct world world;
    memset(&world, 0, sizeof world);
    explore(&search, &world);
    print_message("%zu states\n", search.count);
    free(search.seen);
    assert_true(search.has_trimmed_pending || search.has_failed);
    return search.has_failed;
}

static void test_no_interleaving_lets_a_trim_change_what_is_pending(void **state)
{
    (void)state;
    assert_false(fails_with(FLAW_NONE));
}

static void test_each_of_the_four_guards_is_needed(void **state)
{
    (void)state;
    assert_true(fails_with(FLAW_NO_COPIES));
    assert_true(fails_with(FLAW_NO_SETTLING));
    assert_true(fails_with(FLAW_YOUNG_CUT));
    assert_true(fails_with(FLAW_NO_BARRIER));
}

static void test_a_cut_is_old_worth_its_copies_and_never_far_behind(void **state)
{
    (void)state;
    enum { STEP_MS = 10000, LAG_STEPS = SCHEDULES_COMPACTION_LAG_MS / STEP_MS, PENDING = 100 };
    struct log_ages ages = {0};
    int64_t last_cut = 0;
    for (int64_t i = 1; i <= 10 * LAG_STEPS; i++) {
        /* A record from the far future must not stop the trimming. */
        log_ages_read(&ages, AT(i), i == 7 ? INT64_MAX : i * STEP_MS, i * STEP_MS);
        struct position cut = log_ages_take_cut(&ages, PENDING, i * STEP_MS);
        if (position_is_known(cut)) {
            assert_true(cut.index - 1 <= i - LAG_STEPS);
            assert_true(cut.index - last_cut > 2 * PENDING);
            last_cut = cut.index;
        }
        assert_true(last_cut >= i - LAG_STEPS - 2 * PENDING - LAG_STEPS / 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_interleaving_lets_a_trim_change_what_is_pending),
        cmocka_unit_test(test_each_of_the_four_guards_is_needed),
        cmocka_unit_test(test_a_cut_is_old_worth_its_copies_and_never_far_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
