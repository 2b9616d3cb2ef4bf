/* Notices steps of the wall clock, and follows those forward only once they have lasted. */
#include "scheduler/clock.h"

#include "base/log.h"
#include "base/units.h"

enum {
    SAMPLE_NS_MAX = NS_PER_MS,
    STEP_NS_MIN = 2 * SAMPLE_NS_MAX, /* Less could be the error of two samples. */
    LOGGED_STEP_MS_MIN = 250,
};

struct sample {
    int64_t wall_ns;
    int64_t monotonic_ns;
};

/* Being descheduled between the two clocks would look like a step, so that is tried again. */
static struct sample clock_sample(const struct loop *loop)
{
    struct sample sample;
    do {
        sample.monotonic_ns = loop_precise_ns(loop);
        sample.wall_ns = loop_wall_ns(loop);
    } while (loop_precise_ns(loop) - sample.monotonic_ns > SAMPLE_NS_MAX);
    return sample;
}

void clock_init(struct clock *clock, struct loop *loop, int64_t margin_ms)
{
    struct sample sample = clock_sample(loop);
    *clock = (struct clock){.loop = loop, .margin_ms = margin_ms};
    clock->offset_ns = sample.wall_ns - sample.monotonic_ns;
    clock->trusted_offset_ns = clock->offset_ns;
    clock->doubted_offset_ns = clock->offset_ns;
}

static void clock_on_step(struct clock *clock, int64_t step_ns)
{
    clock->offset_ns += step_ns;
    if (clock->offset_ns < clock->doubted_offset_ns) {
        clock->doubted_offset_ns = clock->offset_ns;
    }
    if (clock->offset_ns < clock->trusted_offset_ns) {
        clock->trusted_offset_ns = clock->offset_ns;
    }
    int64_t step_ms = step_ns / NS_PER_MS;
    if (step_ms >= LOGGED_STEP_MS_MIN) {
        LOG(LOG_WARN, "the clock stepped forward; schedules will follow it if the step lasts",
            log_integer("step_ms", step_ms), log_integer("wait_ms", CLOCK_DOUBT_MS));
    } else if (step_ms <= -LOGGED_STEP_MS_MIN) {
        LOG(LOG_WARN, "the clock stepped back; schedules follow it",
            log_integer("step_ms", step_ms));
    }
}

struct clock_reading clock_read(struct clock *clock)
{
    struct sample sample = clock_sample(clock->loop);
    int64_t step_ns = sample.wall_ns - sample.monotonic_ns - clock->offset_ns;
    bool stepped_back = step_ns < -STEP_NS_MIN;
    if (stepped_back || step_ns > STEP_NS_MIN) {
        clock_on_step(clock, step_ns);
    }

    /* A further step waits for its own turn, so a clock that keeps stepping is still followed. */
    int64_t monotonic_ms = sample.monotonic_ns / NS_PER_MS;
    bool is_undone = clock->doubted_offset_ns - clock->trusted_offset_ns <= STEP_NS_MIN;
    if (is_undone || monotonic_ms >= clock->doubt_ends_ms) {
        clock->trusted_offset_ns = clock->doubted_offset_ns;
        clock->doubted_offset_ns = clock->offset_ns;
        clock->doubt_ends_ms = monotonic_ms + CLOCK_DOUBT_MS;
    }
    int64_t trusted_ns = sample.wall_ns - (clock->offset_ns - clock->trusted_offset_ns);
    return (struct clock_reading){trusted_ns / NS_PER_MS - clock->margin_ms, stepped_back};
}
