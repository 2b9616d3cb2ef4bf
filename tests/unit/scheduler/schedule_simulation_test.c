/* Runs real schedulers through random writes and faults, and judges what they deliver by the true
 * time. SIMULATION_SEEDS sets how many runs there are, and SIMULATION_FIRST_SEED where they begin.
 *
 * A run alternates storms with calms. What was written before the last calm is older than the
 * compaction lag, and may be compacted at any moment. In other runs nothing compacts the log, and
 * its owners trim it, as on Pulsar. */
#include <inttypes.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/log.h"
#include "base/text.h"
#include "scheduler/clock.h"

#include "support/simulated_cluster.h"

enum {
    SEEDS = 30,
    STORMS = 4,
    STORM_MS = 5000,
    IDS_MAX = 24,
    STRIDE_MAX = 30000, /* Spreads a log over many of the schedule table's runs of offsets. */
    WISHES_MAX = STORMS * STORM_MS / TICK_MS,
    DELAY_MS_MAX = 15000,
    STEP_BACK_MS_MAX = 5000,
    MARGIN_MS = 700,
    AGING_MS = 6000, /* Longer than an ousted host acts on what it had read. */
    IDLE_MS = 300,
    CALM_MS_MAX = 120000,
    HOUR_MS = 3600000,
};

enum flaw {
    FLAW_EARLY = 1 << 0,
    FLAW_LOST = 1 << 1,
    FLAW_CANCEL_IGNORED = 1 << 2,
    FLAW_REPLACEMENT_IGNORED = 1 << 3,
    FLAW_REPEATED = 1 << 4,
    FLAW_RESTLESS = 1 << 5,
};

enum sabotage {
    SABOTAGE_NONE,
    SABOTAGE_VERSIONS,
    SABOTAGE_BARRIER,
    SABOTAGE_MARGIN,
    SABOTAGE_COPIES
};

/* A client's put or cancel. A put's value is its place among them. */
struct wish {
    bool is_put;
    int64_t written_ms;
    int64_t due_ms;
    const struct wish *next; /* For the same id. */
    int deliveries;
    int excuses; /* For repeats: one for each time that a host was ousted while it had the put. */
    bool is_with[HOSTS];
};

/* A host's clock is always ahead by up to the margin, and for a while is off by a step too. */
struct drift {
    int64_t step_ms;
    int64_t changes_ms; /* When the step is undone, or the next may come. */
};

static struct {
    char recipe[96]; /* Ready beforehand, for a failed CHECK. */
    size_t recipe_bytes;
    enum sabotage sabotage;
    unsigned flaws;
    int ids;
    bool has_crashes;
    struct wish wishes[WISHES_MAX];
    size_t wish_count;
    struct wish *last[IDS_MAX];
    struct drift drifts[HOSTS];
    int64_t cleanable_end[PARTITIONS];
} run;

static int64_t draw(int64_t bound)
{
    return broker_draw(&cluster.broker, bound);
}

/* Asked at each tick, it is true about once in that long. */
static bool every(int64_t period_ms)
{
    return draw(period_ms / TICK_MS) == 0;
}

/* ---- The judge ---- */

static void find_flaw(enum flaw flaw, const struct wish *wish, const char *what)
{
    if (run.sabotage == SABOTAGE_NONE && !(run.flaws & flaw)) {
        print_error("at %" PRId64 " ms, write %td: %s\n", cluster.broker.now_ms - EPOCH_MS,
                    wish ? wish - run.wishes : -1, what);
    }
    run.flaws |= flaw;
}

static struct wish *wish_of(const struct record *delivery)
{
    int64_t index = 0;
    CHECK(text_to_integer(delivery->value, &index) && (size_t)index < run.wish_count);
    return &run.wishes[index];
}

static void on_delivery(const struct record *record, int host)
{
    struct wish *wish = wish_of(record);
    wish->deliveries++;
    wish->is_with[host] = true;
    if (cluster.broker.now_ms < wish->due_ms) {
        find_flaw(FLAW_EARLY, wish, "fired early");
    }
    if (wish->next && wish->next->written_ms < wish->due_ms) {
        find_flaw(wish->next->is_put ? FLAW_REPLACEMENT_IGNORED : FLAW_CANCEL_IGNORED, wish,
                  "fired, though replaced or cancelled in time");
    }
}

static void on_ousted(int host)
{
    LIST_EACH (link, &cluster.broker.requests) {
        const struct simulated_request *request = request_of(link);
        if (request->client->index == host && request->record && !request->has_arrived &&
            slice_starts_with(slice_of(request->topic), SLICE("target"))) {
            wish_of(request->record)->excuses++;
        }
    }
    for (struct wish *wish = run.wishes; wish < run.wishes + run.wish_count; wish++) {
        wish->excuses += wish->is_with[host];
        wish->is_with[host] = false;
    }
}

/* In a calm, what is due by the slowest clock has its tombstone, and needs no more excuses. */
static void judge_repeats(void)
{
    for (struct wish *wish = run.wishes; wish < run.wishes + run.wish_count; wish++) {
        if (wish->deliveries > 1 + wish->excuses) {
            find_flaw(FLAW_REPEATED, wish, "fired again with no crash to excuse it");
        }
        if (wish->due_ms + STEP_BACK_MS_MAX + MARGIN_MS + IDLE_MS < cluster.broker.now_ms) {
            wish->excuses = wish->deliveries > 0 ? wish->deliveries - 1 : 0;
            memset(wish->is_with, 0, sizeof wish->is_with);
        }
    }
}

static void judge_losses(void)
{
    for (int id = 0; id < run.ids; id++) {
        if (run.last[id] && run.last[id]->is_put && run.last[id]->deliveries == 0) {
            find_flaw(FLAW_LOST, run.last[id], "never fired");
        }
    }
}

/* ---- Mischief ---- */

static void write_something(void)
{
    int id = (int)draw(run.ids);
    struct wish *wish = &run.wishes[run.wish_count];
    int64_t now_ms = cluster.broker.now_ms;
    *wish = (struct wish){.is_put = draw(4) > 0, .written_ms = now_ms};
    wish->due_ms = now_ms - 100 + draw(draw(4) == 0 ? DELAY_MS_MAX : 800);
    if (run.last[id]) {
        run.last[id]->next = wish;
    }
    run.last[id] = wish;
    char value[24];
    (void)snprintf(value, sizeof value, "%zu", run.wish_count++);
    cluster_write(id, draw(2) ? "target-a" : "target-b", wish->is_put ? value : NULL, wish->due_ms);
}

static void set_step(struct host *host, int64_t step_ms, int64_t duration_ms)
{
    struct drift *drift = &run.drifts[host - cluster.hosts];
    loop_step_wall(host->loop, step_ms - drift->step_ms);
    *drift = (struct drift){step_ms, cluster.broker.now_ms + duration_ms};
}

/* Keeps to what is promised: a step forward is undone in time, and no scheduler starts in one. */
static void tend_host(struct host *host, bool is_stormy)
{
    const struct drift *drift = &run.drifts[host - cluster.hosts];
    bool may_change = cluster.broker.now_ms >= drift->changes_ms;
    if (may_change && drift->step_ms != 0) {
        set_step(host, 0, 1500); /* For long enough to be noticed. */
    } else if (may_change && is_stormy && every(8000)) {
        int64_t step_ms = draw(2) ? -draw(STEP_BACK_MS_MAX) : draw(draw(2) ? HOUR_MS : 1000);
        set_step(host, step_ms, draw(CLOCK_DOUBT_MS - TICK_MS));
    }
    if (host->publisher == NULL && drift->step_ms <= 0 && every(500)) {
        host_start(host);
    }
}

static void trouble_host(struct host *host)
{
    int64_t now_ms = cluster.broker.now_ms;
    if (every(1000)) {
        int64_t partition = draw(PARTITIONS);
        host->client.stalled_until_ms[partition] = now_ms + draw(1500);
    }
    if (host->scheduler == NULL || host->is_stopping) {
        return;
    }
    if (every(8000)) {
        host_stop(host);
    } else if (run.has_crashes && every(4000)) {
        host_crash(host);
    } else if (run.has_crashes && host_is_in_group(host) && every(8000)) {
        host->evicted_until_ms = now_ms + draw(2000);
    }
}

static void storm(void)
{
    struct broker *broker = &cluster.broker;
    broker->latency_ms_max = 20 + draw(800);
    broker->refused_ends_percent = (int)draw(20);
    for (int64_t left_ms = STORM_MS; left_ms > 0; left_ms -= TICK_MS) {
        if (every(60)) {
            write_something();
        }
        int64_t partition = draw(PARTITIONS);
        if (every(1500)) {
            cluster.preferred[partition] = (int)draw(HOSTS);
        }
        if (every(1000) && !broker->aging_ms) {
            log_compact(&broker->logs[partition], draw(run.cleanable_end[partition] + 1), 0);
        }
        if (every(10000)) {
            broker->targets_missing_until_ms = broker->now_ms + draw(2500);
        }
        EACH_HOST (host) {
            tend_host(host, true);
            trouble_host(host);
        }
        cluster_run(TICK_MS);
    }
}

/* ---- Calm ---- */

static bool cluster_is_idle(void)
{
    bool idle = cluster.broker.now_ms >= cluster.broker.targets_missing_until_ms &&
                list_is_empty(&cluster.broker.requests);
    EACH_HOST (host) {
        idle = idle && host_is_in_group(host) && !host->is_stopping && !host->client.owes_release;
        for (size_t i = 0; i < PARTITIONS; i++) {
            idle = idle && (host->client.holds[i] == HOLD_NONE ||
                            host->client.positions[i] == cluster.broker.logs[i].end);
        }
    }
    return idle;
}

/* Lasts `least_ms`, and then until the schedulers have nothing to say. */
static void calm(int64_t least_ms)
{
    cluster.broker.refused_ends_percent = 0;
    cluster.broker.latency_ms_max = 50;
    for (int64_t spent_ms = 0, idle_ms = 0; spent_ms < least_ms || idle_ms < IDLE_MS;
         spent_ms += TICK_MS) {
        if (spent_ms > CALM_MS_MAX) {
            find_flaw(FLAW_RESTLESS, NULL, "the schedulers never came to rest");
            return;
        }
        EACH_HOST (host) {
            tend_host(host, false);
        }
        cluster_run(TICK_MS);
        idle_ms = cluster_is_idle() ? idle_ms + TICK_MS : 0;
    }
    judge_repeats();
    for (size_t i = 0; i < PARTITIONS; i++) {
        struct log *log = &cluster.broker.logs[i];
        if (draw(2) && !cluster.broker.aging_ms) {
            log_compact(log, log->end, run.cleanable_end[i]);
        }
        run.cleanable_end[i] = log->end;
    }
}

/* Returns the flaws that it showed. */
static unsigned simulate(uint64_t seed, enum sabotage sabotage, bool is_trimmed)
{
    memset(&run, 0, sizeof run);
    run.recipe_bytes =
        (size_t)snprintf(run.recipe, sizeof run.recipe,
                         "to repeat: SIMULATION_FIRST_SEED=%" PRIu64 " SIMULATION_SEEDS=1\n", seed);
    run.sabotage = sabotage;
    run.has_crashes = seed % 4 != 0;
    int64_t margin_ms = seed % 3 == 0 ? MARGIN_MS : 0;
    cluster_init(seed, sabotage == SABOTAGE_MARGIN ? 0 : margin_ms, seed % 5 < 2 ? 4 : 64);
    cluster.on_ousted = on_ousted;
    cluster.broker.stride = draw(2) ? 1 : 1 + draw(STRIDE_MAX);
    cluster.broker.on_delivery = on_delivery;
    cluster.broker.strips_versions = sabotage == SABOTAGE_VERSIONS;
    cluster.broker.answers_with_position = sabotage == SABOTAGE_BARRIER;
    cluster.broker.drops_copies = sabotage == SABOTAGE_COPIES;
    cluster.broker.aging_ms = is_trimmed ? AGING_MS : 0;
    run.ids = 3 + (int)draw(IDS_MAX - 2);
    EACH_HOST (host) {
        loop_step_wall(host->loop, draw(margin_ms + 1));
        host_start(host);
    }

    for (int i = 0; i < STORMS; i++) {
        storm();
        calm(0);
    }
    calm(DELAY_MS_MAX + STEP_BACK_MS_MAX + 2 * CLOCK_DOUBT_MS);
    judge_losses();

    /* Nothing that has fired may return with a replay. */
    EACH_HOST (host) {
        host_stop(host);
    }
    calm(0);
    cluster_free();
    return run.flaws;
}

/* ---- Tests ---- */

static uint64_t variable(const char *name, int64_t otherwise)
{
    const char *text = getenv(name);
    int64_t value = otherwise;
    if (text && !(text_to_integer(slice_of(text), &value) && value > 0)) {
        fail_msg("%s must be a positive integer, not \"%s\"", name, text);
    }
    return (uint64_t)value;
}

static void on_abort(int number)
{
    (void)number;
    if (write(STDERR_FILENO, run.recipe, run.recipe_bytes) < 0) {
        _exit(EXIT_FAILURE);
    }
}

static void test_the_promises_hold_through_random_faults(void **state)
{
    (void)state;
    uint64_t first = variable("SIMULATION_FIRST_SEED", 1);
    uint64_t count = variable("SIMULATION_SEEDS", SEEDS);
    for (uint64_t seed = first; seed < first + count; seed++) {
        if (simulate(seed, SABOTAGE_NONE, false) != 0) {
            fail_msg("%s", run.recipe);
        }
    }
}

static void test_the_promises_hold_while_owners_trim_the_log(void **state)
{
    (void)state;
    uint64_t first = variable("SIMULATION_FIRST_SEED", 1);
    uint64_t count = variable("SIMULATION_SEEDS", SEEDS);
    for (uint64_t seed = first; seed < first + count; seed++) {
        if (simulate(seed, SABOTAGE_NONE, true) != 0) {
            fail_msg("%s", run.recipe);
        }
        assert_true(cluster.broker.trim_count > 0);
    }
}

static void assert_sabotage_shows(enum sabotage sabotage, unsigned expected)
{
    unsigned found = 0;
    for (uint64_t seed = 1; seed <= SEEDS && found != expected; seed++) {
        found |= simulate(seed, sabotage, sabotage == SABOTAGE_COPIES) & expected;
    }
    assert_int_equal(found, expected);
}

static void test_without_versions_a_replacement_is_lost(void **state)
{
    (void)state;
    assert_sabotage_shows(SABOTAGE_VERSIONS, FLAW_LOST);
}

static void test_without_the_barrier_the_cancelled_replaced_and_delivered_all_fire(void **state)
{
    (void)state;
    assert_sabotage_shows(SABOTAGE_BARRIER,
                          FLAW_CANCEL_IGNORED | FLAW_REPLACEMENT_IGNORED | FLAW_REPEATED);
}

static void test_without_the_margin_a_fast_clock_fires_early(void **state)
{
    (void)state;
    assert_sabotage_shows(SABOTAGE_MARGIN, FLAW_EARLY);
}

static void test_without_copies_trimming_loses_what_is_pending(void **state)
{
    (void)state;
    assert_sabotage_shows(SABOTAGE_COPIES, FLAW_LOST);
}

int main(void)
{
    log_configure(LOG_ERROR, LOG_TEXT, -1);
    (void)signal(SIGABRT, on_abort);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_promises_hold_through_random_faults),
        cmocka_unit_test(test_the_promises_hold_while_owners_trim_the_log),
        cmocka_unit_test(test_without_copies_trimming_loses_what_is_pending),
        cmocka_unit_test(test_without_versions_a_replacement_is_lost),
        cmocka_unit_test(test_without_the_barrier_the_cancelled_replaced_and_delivered_all_fire),
        cmocka_unit_test(test_without_the_margin_a_fast_clock_fires_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
