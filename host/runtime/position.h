/* A place in a partition, which users know as an offset. Positions are ordered, and there is no
 * distance between two: only a driver knows how many records lie there.
 *
 * Where a log numbers its records, as Kafka does, `segment` is 0 and the position is that number,
 * in text, in JSON and in Lua. Pulsar's positions are the text "ledger:entry:batch". */
#pragma once

#include <yyjson.h>

#include "base/buffer.h"
#include "base/log.h"

struct position {
    int64_t segment;
    int64_t index;
};

#define POSITION_NONE ((struct position){0, -1}) /* Unknown. It comes before every other. */
#define POSITION_FIRST ((struct position){0, 0}) /* No record comes before it. */
#define POSITION_LAST ((struct position){INT64_MAX, INT64_MAX})

static inline bool position_is_known(struct position position)
{
    return position.index >= 0;
}

static inline bool position_less(struct position a, struct position b)
{
    return a.segment != b.segment ? a.segment < b.segment : a.index < b.index;
}

static inline bool position_equal(struct position a, struct position b)
{
    return a.segment == b.segment && a.index == b.index;
}

static inline struct position position_min(struct position a, struct position b)
{
    return position_less(a, b) ? a : b;
}

static inline struct position position_max(struct position a, struct position b)
{
    return position_less(a, b) ? b : a;
}

/* The least that is above `position`: where to go on from after its record. */
static inline struct position position_next(struct position position)
{
    return (struct position){position.segment, position.index + 1};
}

/* The reverse: of the record that a partition's end follows. */
static inline struct position position_previous(struct position position)
{
    return (struct position){position.segment, position.index - 1};
}

/* ---- Where positions are numbers ---- */

/* A negative number is POSITION_NONE. */
static inline struct position position_of_number(int64_t number)
{
    return (struct position){0, number < 0 ? -1 : number};
}

static inline bool position_is_number(struct position position)
{
    return position.segment == 0;
}

static inline int64_t position_number(struct position position)
{
    CHECK(position_is_number(position));
    return position.index;
}

/* ---- Where a log is ledgers of entries, and each entry is a batch of records ---- */

enum { POSITION_BATCH_BITS = 24, POSITION_BATCH_MAX = (1 << POSITION_BATCH_BITS) - 1 };

/* POSITION_NONE if a part is negative or too large. */
static inline struct position position_of_entry(int64_t ledger, int64_t entry, int64_t batch)
{
    bool fits = ledger >= 0 && ledger < INT64_MAX - 1 && entry >= 0 &&
                entry < INT64_MAX >> POSITION_BATCH_BITS && batch >= 0 &&
                batch <= POSITION_BATCH_MAX;
    return fits ? (struct position){ledger + 1, entry << POSITION_BATCH_BITS | batch}
                : POSITION_NONE;
}

static inline int64_t position_ledger(struct position position)
{
    return position.segment - 1;
}

static inline int64_t position_entry(struct position position)
{
    return position.index >> POSITION_BATCH_BITS;
}

static inline int64_t position_batch(struct position position)
{
    return position.index & POSITION_BATCH_MAX;
}

/* ---- Text ---- */

enum { POSITION_TEXT_BYTES = 48 };

/* Returns `text`. */
const char *position_format(struct position position, char text[POSITION_TEXT_BYTES]);

/* Valid until the end of the block. */
#define POSITION_TEXT(position) position_format((position), (char[POSITION_TEXT_BYTES]){0})

#define LOG_POSITION(name, position)                                      \
    (position_is_number(position) ? log_integer((name), (position).index) \
                                  : log_text((name), POSITION_TEXT(position)))

/* False, changing nothing, unless the text is that of a known position. */
bool position_parse(struct slice text, struct position *position);

void position_append_json(struct buffer *out, struct position position);
yyjson_mut_val *position_to_json(struct position position, yyjson_mut_doc *doc);

/* POSITION_NONE unless `value` is a known position. */
struct position position_from_json(yyjson_val *value);
