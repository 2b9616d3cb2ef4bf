/* Explores every interleaving of clients, owners, crashes and compaction on one schedule id, with
 * the real rules making each decision. Then takes each safeguard out, to see the check fail. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/table.h"
#include "scheduler/rules.h"
#include "support/at.h"

enum { CLIENT_WRITES = 4, CRASHES = 2, LOG_MAX = 16, FLIGHT_MAX = 16, DUE_MS = 1 };

/* A record is a byte: the number of the client's write that it is or is about, and these flags. The
 * rules only compare offsets, so that number serves as the version. */
enum { NUMBER = 0x0f, HAS_VALUE = 0x10, BY_OWNER = 0x20, ORPHANED = 0x40, LATER_OFFSET = 100 };

enum flaw { FLAW_NONE, FLAW_NO_VERSIONS, FLAW_NO_REPAIRS, FLAW_NO_MEMORY, FLAW_NO_BARRIER };

enum breach {
    BREACH_LOST = 1,       /* The last put was never delivered. */
    BREACH_SUPERSEDED = 2, /* A put was delivered that had been replaced or cancelled in time. */
    BREACH_REPEATED = 4,   /* Twice, with no crash. */
    BREACH_EARLY = 8,
    BREACH_LEFT_OVER = 16, /* With nothing more to do, the log still ends in a put. */
};

/* What a reader of the log holds, which fits a small number: see reader_number(). */
struct reader {
    uint8_t phase;
    uint8_t version;
    uint8_t must_correct;
};

/* Compared as bytes, so it is always zeroed first and copied whole. */
struct world {
    struct barrier barrier; /* Offsets count from the first unread record. */
    struct reader owner;
    uint8_t unread[LOG_MAX];
    uint8_t unread_count;
    uint8_t last_read;
    uint8_t flight[FLIGHT_MAX]; /* Owners' writes that have not landed, in descending order. */

    /* The part of the log that has been read is kept only as its effect on the next owner: the set
     * of readers that a replay could end in, however the cleaner interferes, and the set of those
     * it could pass through. This is what keeps the number of worlds small. */
    uint64_t replay_ends;
    uint64_t replay_passes;

    uint8_t now_ms;
    uint8_t writes;
    uint8_t crashes;
    uint8_t last_write;
    uint8_t deadline_write; /* The last one before the due time and the assignment. */
    uint8_t delivered;      /* A bit for each write. */
};

/* The set that holds only a reader that has read nothing. */
enum { REPLAY_OF_NOTHING = 1 };

struct search {
    enum flaw flaw;
    unsigned wanted; /* Stop on finding this breach. */
    unsigned breaches;
    uint64_t *seen; /* Open addressing over the worlds' 64-bit hashes. */
    size_t count;
};

enum { SEEN_SLOTS = 1 << 21 };

static void explore(struct search *search, struct world *world);

static void log_append(struct world *world, unsigned record)
{
    CHECK(world->unread_count < LOG_MAX);
    world->unread[world->unread_count++] = (uint8_t)(record & ~(unsigned)ORPHANED);
}

static void flight_add(struct world *world, unsigned record)
{
    size_t at = FLIGHT_MAX - 1;
    CHECK(world->flight[at] == 0);
    for (; at > 0 && world->flight[at - 1] < record; at--) {
        world->flight[at] = world->flight[at - 1];
    }
    world->flight[at] = (uint8_t)record;
}

static uint8_t flight_take(struct world *world, size_t at)
{
    uint8_t record = world->flight[at];
    memmove(world->flight + at, world->flight + at + 1, FLIGHT_MAX - at - 1);
    world->flight[FLIGHT_MAX - 1] = 0;
    return record;
}

/* Only such a moment can become older than the compaction lag: that is the guarantee's limit. */
static bool world_is_quiet(const struct world *world)
{
    return world->flight[0] == 0 && !world->owner.must_correct && world->unread_count == 0;
}

/* ---- Readers ---- */

static unsigned reader_number(struct reader reader)
{
    return reader.version * 8U + reader.phase * 2U + reader.must_correct;
}

static struct reader reader_numbered(unsigned number)
{
    return (struct reader){(uint8_t)(number / 2 % 4), (uint8_t)(number / 8), number % 2};
}

static struct reader reader_after(enum flaw flaw, struct reader reader, uint8_t record)
{
    struct sighting sighting = {.offset = AT(record & BY_OWNER ? LATER_OFFSET : record & NUMBER),
                                .version = AT(record & NUMBER),
                                .has_value = record & HAS_VALUE};
    if (flaw == FLAW_NO_VERSIONS) {
        sighting.offset = sighting.version = AT(LATER_OFFSET);
    }
    struct held held = {AT(reader.version), reader.phase};
    enum verdict verdict = rules_read(&held, sighting);
    if (flaw == FLAW_NO_MEMORY && held.phase == PHASE_FINISHED) {
        return (struct reader){0};
    }
    return (struct reader){
        .phase = (uint8_t)held.phase,
        .version =
            held.version.index == LATER_OFFSET ? record & NUMBER : (uint8_t)held.version.index,
        .must_correct = verdict == VERDICT_NEEDS_TOMBSTONE ||
                        (verdict == VERDICT_NEEDS_REPAIR && flaw != FLAW_NO_REPAIRS),
    };
}

static uint64_t readers_after(enum flaw flaw, uint64_t readers, uint8_t record)
{
    uint64_t after = 0;
    for (; readers != 0; readers &= readers - 1) {
        struct reader reader = reader_numbered((unsigned)__builtin_ctzll(readers));
        after |= UINT64_C(1) << reader_number(reader_after(flaw, reader, record));
    }
    return after;
}

/* ---- The owner's moves. Each is false when it cannot be made. ---- */

static bool owner_read(struct search *search, struct world *world)
{
    if (world->unread_count == 0) {
        return false;
    }
    uint8_t record = world->unread[0];
    memmove(world->unread, world->unread + 1, LOG_MAX - 1);
    world->unread[LOG_MAX - 1] = 0;
    world->unread_count--;
    world->last_read = record;
    world->owner = reader_after(search->flaw, world->owner, record);

    if (world->crashes < CRASHES) {
        for (uint64_t ends = world->replay_ends; ends != 0; ends &= ends - 1) {
            world->replay_passes |= UINT64_C(1) << (__builtin_ctzll(ends) & ~1);
        }
        world->replay_ends = readers_after(search->flaw, world->replay_ends, record);
    }

    struct barrier *barrier = &world->barrier;
    barrier_on_read(barrier, AT(1));
    barrier->position = AT(0);
    barrier->end_offset.index -= barrier->end_offset.index > 0;
    barrier->recovery_end.index -=
        barrier->recovery_end.index > 0 && barrier->recovery_end.index != INT64_MAX;
    return true;
}

static bool owner_ask(struct search *search, struct world *world)
{
    (void)search;
    int64_t due_ms = world->owner.phase == PHASE_PENDING ? DUE_MS : DUE_NEVER;
    if (!barrier_should_ask(&world->barrier, due_ms, world->now_ms)) {
        return false;
    }
    barrier_on_asked(&world->barrier, world->now_ms);
    barrier_on_answer(&world->barrier, AT(world->unread_count));
    return true;
}

static bool owner_fire(struct search *search, struct world *world)
{
    bool allowed = search->flaw == FLAW_NO_BARRIER ? world->now_ms >= DUE_MS
                                                   : barrier_allows(&world->barrier, DUE_MS);
    if (world->owner.phase != PHASE_PENDING || !allowed) {
        return false;
    }
    unsigned bit = 1U << world->owner.version;
    search->breaches |= world->now_ms < DUE_MS ? BREACH_EARLY : 0;
    search->breaches |= world->owner.version < world->deadline_write ? BREACH_SUPERSEDED : 0;
    search->breaches |= (world->delivered & bit) && world->crashes == 0 ? BREACH_REPEATED : 0;
    world->delivered |= bit;
    world->owner.phase = PHASE_FIRING;
    flight_add(world, BY_OWNER | world->owner.version);
    return true;
}

static bool owner_correct(struct search *search, struct world *world)
{
    (void)search;
    if (!world->owner.must_correct || !barrier_is_recovered(&world->barrier)) {
        return false;
    }
    unsigned value = world->owner.phase == PHASE_FINISHED ? 0 : HAS_VALUE;
    flight_add(world, BY_OWNER | value | world->owner.version);
    world->owner.must_correct = false;
    return true;
}

/* ---- Everybody else's ---- */

static bool client_write(struct world *world, unsigned flags)
{
    if (world->writes == CLIENT_WRITES) {
        return false;
    }
    world->last_write = (uint8_t)(++world->writes | flags);
    log_append(world, world->last_write);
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
    return world->writes > 0 && client_write(world, 0);
}

static bool clock_tick(struct search *search, struct world *world)
{
    (void)search;
    if (world->now_ms == DUE_MS) {
        return false;
    }
    world->now_ms = DUE_MS;
    world->deadline_write = world->writes;
    return true;
}

/* The cleaner may have kept only the last record so far, and at any point of a replay. */
static void cleaner_compact(const struct search *search, struct world *world)
{
    if (world_is_quiet(world) && world->last_read != 0) {
        world->replay_ends |= readers_after(search->flaw, world->replay_passes, world->last_read);
    }
}

/* A day later a tombstone goes too, which no replay takes that long to reach. By then the owner has
 * forgotten what was finished. */
static bool cleaner_expire(struct search *search, struct world *world)
{
    (void)search;
    if (!world_is_quiet(world) || world->last_read == 0 || (world->last_read & HAS_VALUE)) {
        return false;
    }
    world->last_read = 0;
    world->owner = (struct reader){0};
    world->replay_ends = world->replay_passes = REPLAY_OF_NOTHING;
    return true;
}

/* ---- The search ---- */

/* Erases what can make no difference from here on, so that fewer worlds are distinct. */
static void world_simplify(struct world *world)
{
    if (world->crashes == CRASHES) {
        world->replay_ends = world->replay_passes = 0;
    }
    if (world->crashes > 0) {
        world->delivered &= (uint8_t)(1U << world->writes);
    }
}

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

typedef bool move(struct search *search, struct world *world);

static bool try_move(struct search *search, const struct world *world, move *make)
{
    struct world next;
    memcpy(&next, world, sizeof next);
    bool made = make(search, &next);
    if (made) {
        explore(search, &next);
    }
    return made;
}

static void try_landings(struct search *search, const struct world *world)
{
    for (size_t at = 0; world->flight[at]; at++) {
        struct world next;
        memcpy(&next, world, sizeof next);
        log_append(&next, flight_take(&next, at));
        explore(search, &next);
        if (world->flight[at] & ORPHANED) {
            memcpy(&next, world, sizeof next);
            flight_take(&next, at);
            explore(search, &next);
        }
    }
}

/* What the owner had sent may land at any later time, or never. */
static void try_crashes(struct search *search, const struct world *world)
{
    for (uint64_t ends = world->replay_ends; ends != 0; ends &= ends - 1) {
        struct world next;
        memcpy(&next, world, sizeof next);
        memset(next.flight, 0, sizeof next.flight);
        for (size_t at = 0; world->flight[at]; at++) {
            flight_add(&next, world->flight[at] | ORPHANED);
        }
        next.crashes++;
        next.deadline_write = next.writes;
        next.owner = reader_numbered((unsigned)__builtin_ctzll(ends));
        barrier_init(&next.barrier);
        explore(search, &next);
    }
}

static void explore(struct search *search, struct world *world)
{
    static move *const certain[] = {owner_read, owner_ask, owner_fire, owner_correct, clock_tick};
    static move *const possible[] = {client_put, client_cancel, cleaner_expire};
    cleaner_compact(search, world);
    world_simplify(world);
    if ((search->breaches & search->wanted) || !search_is_new(search, world)) {
        return;
    }
    /* An owner writes nothing until it has recovered, so what others do meanwhile could as well
     * have come before or after. Past the barrier, acting on old news is the same as having acted
     * sooner with a slow write. In both cases, reading first leaves out no outcome. */
    if (!barrier_is_recovered(&world->barrier)) {
        CHECK(try_move(search, world, owner_ask) || try_move(search, world, owner_read));
        try_move(search, world, owner_fire);
        return;
    }
    if (barrier_allows(&world->barrier, DUE_MS) && try_move(search, world, owner_read)) {
        return;
    }

    for (size_t i = 0; i < COUNT_OF(possible); i++) {
        try_move(search, world, possible[i]);
    }
    bool at_rest = world->flight[0] == 0;
    for (size_t i = 0; i < COUNT_OF(certain); i++) {
        at_rest &= !try_move(search, world, certain[i]);
    }
    if (at_rest && (world->last_write & HAS_VALUE) && !(world->delivered >> world->writes & 1)) {
        search->breaches |= BREACH_LOST;
    }
    if (at_rest && (world->last_read & HAS_VALUE)) {
        search->breaches |= BREACH_LEFT_OVER;
    }
    try_landings(search, world);
    try_crashes(search, world);
}

static unsigned breaches_with(enum flaw flaw, unsigned wanted)
{
    struct search search = {flaw, wanted, 0, memory_zeroed(SEEN_SLOTS, sizeof(uint64_t)), 0};
    struct world world;
    memset(&world, 0, sizeof world);
    barrier_init(&world.barrier);
    world.replay_ends = REPLAY_OF_NOTHING;
    explore(&search, &world);
    print_message("%zu states\n", search.count);
    free(search.seen);
    return search.breaches & wanted;
}

static void test_no_interleaving_loses_revives_or_hastens_a_schedule(void **state)
{
    (void)state;
    assert_int_equal(breaches_with(FLAW_NONE, ~0U), 0);
}

static void test_without_versions_a_replacement_is_lost(void **state)
{
    (void)state;
    assert_true(breaches_with(FLAW_NO_VERSIONS, BREACH_LOST));
}

static void test_without_repairs_compaction_loses_a_replacement(void **state)
{
    (void)state;
    assert_true(breaches_with(FLAW_NO_REPAIRS, BREACH_LOST));
}

static void test_without_remembering_cancels_a_late_repair_revives_one(void **state)
{
    (void)state;
    assert_true(breaches_with(FLAW_NO_MEMORY, BREACH_SUPERSEDED));
}

static void test_without_the_barrier_a_timely_cancel_is_missed(void **state)
{
    (void)state;
    assert_true(breaches_with(FLAW_NO_BARRIER, BREACH_SUPERSEDED));
}

static void pass_barrier(struct barrier *barrier, int64_t now_ms)
{
    barrier_on_asked(barrier, now_ms);
    barrier_on_answer(barrier, barrier->position);
}

static void test_a_clock_that_steps_back_voids_the_barrier(void **state)
{
    (void)state;
    struct barrier barrier;
    barrier_init(&barrier);
    pass_barrier(&barrier, 9000);
    assert_true(barrier_allows(&barrier, 5000));

    barrier_on_step_back(&barrier);
    assert_false(barrier_should_ask(&barrier, 5000, 1000));
    assert_false(barrier_allows(&barrier, 5000));
    assert_true(barrier_should_ask(&barrier, 5000, 5000));

    barrier_on_asked(&barrier, 5000);
    barrier_on_step_back(&barrier);
    barrier_on_answer(&barrier, AT(0));
    assert_false(barrier_allows(&barrier, 5000));

    pass_barrier(&barrier, 5000);
    assert_true(barrier_allows(&barrier, 5000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_interleaving_loses_revives_or_hastens_a_schedule),
        cmocka_unit_test(test_without_versions_a_replacement_is_lost),
        cmocka_unit_test(test_without_repairs_compaction_loses_a_replacement),
        cmocka_unit_test(test_without_remembering_cancels_a_late_repair_revives_one),
        cmocka_unit_test(test_without_the_barrier_a_timely_cancel_is_missed),
        cmocka_unit_test(test_a_clock_that_steps_back_voids_the_barrier),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
