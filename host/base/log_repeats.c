/* A small table of causes. One that finds it full is not folded. */
#include "base/log_repeats.h"

#include <pthread.h>
#include <uv.h>

#include "base/text.h"

enum { CAUSES_MAX = 64, LINES_MAX = 10 };

#define PERIOD_NS UINT64_C(60000000000)

static struct log_cause {
    uint64_t hash;
    uint64_t ends_ns;
    int64_t line_count;
    struct log_repeats repeats;
} causes[CAUSES_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void copy_text(char *to, size_t size, struct slice text)
{
    to[text.data ? slice_copy(text_prefix(text, size - 1), &(char *){to}).size : 0] = '\0';
}

/* A cause that has had one line gives way to a new one, so that unique lines cannot fill the table.
 */
static struct log_cause *causes_find(uint64_t hash, uint64_t now_ns)
{
    struct log_cause *spare = NULL;
    for (struct log_cause *cause = causes; cause < causes + CAUSES_MAX; cause++) {
        bool is_over = cause->ends_ns <= now_ns && cause->repeats.count == 0;
        if (cause->hash == hash && !is_over) {
            return cause;
        }
        if ((is_over || cause->line_count == 1) &&
            (spare == NULL || cause->ends_ns < spare->ends_ns)) {
            spare = cause;
        }
    }
    if (spare) {
        *spare = (struct log_cause){.hash = hash, .ends_ns = now_ns + PERIOD_NS};
    }
    return spare;
}

bool log_repeats_admit(const struct error_report *report)
{
    uint64_t hash = error_report_cause(report);
    pthread_mutex_lock(&lock);
    struct log_cause *cause = causes_find(hash, uv_hrtime());
    bool is_admitted = cause == NULL || ++cause->line_count <= LINES_MAX;
    if (!is_admitted && cause->repeats.count++ == 0) {
        copy_text(cause->repeats.message, sizeof cause->repeats.message, report->message);
        copy_text(cause->repeats.detail, sizeof cause->repeats.detail, report->detail);
        copy_text(cause->repeats.group, sizeof cause->repeats.group, report->group);
    }
    pthread_mutex_unlock(&lock);
    return is_admitted;
}

bool log_repeats_take(struct log_repeats *repeats, bool is_last)
{
    uint64_t now_ns = uv_hrtime();
    repeats->count = 0;
    pthread_mutex_lock(&lock);
    for (struct log_cause *cause = causes; cause < causes + CAUSES_MAX && repeats->count == 0;
         cause++) {
        if (cause->repeats.count > 0 && (is_last || cause->ends_ns <= now_ns)) {
            *repeats = cause->repeats;
            *cause = (struct log_cause){0};
        }
    }
    pthread_mutex_unlock(&lock);
    return repeats->count > 0;
}
