/* Reads durations. The arithmetic is in whole nanoseconds, so that "1.1s" is exactly 1100 ms. */
#include "base/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

#define NS_PER_SECOND (1000 * NS_PER_MS)

enum { SHOWN_BYTES_MAX = 64 };

static const struct {
    const char *name;
    int64_t ns;
} duration_units[] = {
    {"ms", NS_PER_MS}, /* Before "m", which begins it. */
    {"s", NS_PER_SECOND},        {"m", 60 * NS_PER_SECOND},
    {"h", 3600 * NS_PER_SECOND}, {"d", 86400 * NS_PER_SECOND},
};

static bool take_prefix(struct slice *rest, struct slice prefix)
{
    if (!slice_starts_with(*rest, prefix)) {
        return false;
    }
    *rest = (struct slice){rest->data + prefix.size, rest->size - prefix.size};
    return true;
}

static bool take_digits(struct slice *rest, struct slice *digits)
{
    *digits = (struct slice){rest->data, 0};
    while (digits->size < rest->size && rest->data[digits->size] >= '0' &&
           rest->data[digits->size] <= '9') {
        digits->size++;
    }
    return digits->size > 0 && take_prefix(rest, *digits);
}

static bool take_unit(struct slice *rest, int64_t *unit_ns)
{
    for (size_t i = 0; i < COUNT_OF(duration_units); i++) {
        if (take_prefix(rest, slice_of(duration_units[i].name))) {
            *unit_ns = duration_units[i].ns;
            return true;
        }
    }
    return false;
}

/* Takes a term such as "1.5s" and adds it, rounded up, to `*sum_ns`, which saturates. */
static bool take_term(struct slice *rest, int64_t *sum_ns)
{
    struct slice whole = SLICE_NULL;
    struct slice decimals = SLICE_NULL;
    int64_t unit_ns = 0;
    if (!take_digits(rest, &whole) ||
        (take_prefix(rest, SLICE(".")) && !take_digits(rest, &decimals)) ||
        !take_unit(rest, &unit_ns)) {
        return false;
    }
    int64_t fraction_ns = 0;
    for (size_t i = decimals.size; i > 0; i--) {
        fraction_ns = (fraction_ns + (decimals.data[i - 1] - '0') * unit_ns + 9) / 10;
    }
    int64_t count = 0;
    int64_t whole_ns = 0;
    if (!text_to_integer(whole, &count) || __builtin_mul_overflow(count, unit_ns, &whole_ns) ||
        __builtin_add_overflow(*sum_ns, whole_ns, sum_ns) ||
        __builtin_add_overflow(*sum_ns, fraction_ns, sum_ns)) {
        *sum_ns = INT64_MAX;
    }
    return true;
}

bool duration_parse(struct slice text, int64_t *duration_ms, struct error *err)
{
    struct slice shown = text_prefix(text, SHOWN_BYTES_MAX);
    struct slice rest = slice_equal(text, SLICE("0")) ? SLICE("0s") : text;
    int64_t sum_ns = 0;
    do {
        if (!take_term(&rest, &sum_ns)) {
            return FAIL(err, ERROR_INVALID,
                        "\"%.*s\" is not a duration; write one like 250ms, 1.5s, 2h30m or 7d",
                        SLICE_ARGS(shown));
        }
    } while (rest.size > 0);

    if (sum_ns > DURATION_MS_MAX * NS_PER_MS) {
        return FAIL(err, ERROR_INVALID, "\"%.*s\" is too long a duration; the most is 36525d",
                    SLICE_ARGS(shown));
    }
    *duration_ms = (sum_ns + NS_PER_MS - 1) / NS_PER_MS;
    return true;
}

bool size_parse(struct slice text, int64_t *bytes, struct error *err)
{
    static const struct {
        const char *name;
        double bytes;
    } sizes[] = {{"", 1},         {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20},
                 {"GiB", 0x1p30}, {"KB", 1e3}, {"MB", 1e6},     {"GB", 1e9}};
    char typed[32] = "";
    if (text.size < sizeof typed) {
        (void)snprintf(typed, sizeof typed, "%.*s", SLICE_ARGS(text));
    }
    char *unit = NULL;
    double count = strtod(typed, &unit);
    bool is_decimal = unit > typed && (size_t)(unit - typed) == strspn(typed, "0123456789.");
    for (size_t i = 0; is_decimal && i < COUNT_OF(sizes); i++) {
        if (strcasecmp(unit, sizes[i].name) == 0 && count * sizes[i].bytes < 0x1p53) {
            *bytes = (int64_t)(count * sizes[i].bytes);
            return true;
        }
    }
    struct slice shown = text_prefix(text, sizeof typed);
    return FAIL(err, ERROR_INVALID, "\"%.*s\" is not a size; write it like 512MiB or 2GiB",
                SLICE_ARGS(shown));
}
