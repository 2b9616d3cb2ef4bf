/* Writes and reads a commit's metadata. Any client may have written it, so reading trusts nothing.
 */
#include "transport/kafka/commit_metadata.h"

#include <inttypes.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"

#define ID_PREFIX "neap.topic.id="
#define WAITING_PREFIX "neap.waiting="
#define KEYS_PREFIX "neap.keys="
#define FINISHED_PREFIX "neap.finished=1:"

enum {
    FIXED_BYTES_MAX = 128, /* All but OPEN. */
    SHIFT_MAX = 62,
};

/* ---- Writing ---- */

/* The most bits that the open records can take, with the best shift. */
static uint64_t rice_bits(size_t count, int64_t span, int *best_shift)
{
    uint64_t settled = (uint64_t)span - count;
    int shift = 0;
    while (shift < SHIFT_MAX && (settled >> shift) - (settled >> (shift + 1)) > count) {
        shift++;
    }
    *best_shift = shift;
    return (count * (uint64_t)(shift + 1)) + (settled >> shift);
}

bool commit_metadata_fits(size_t bytes_max, size_t count, int64_t span)
{
    if (bytes_max < COMMIT_METADATA_BYTES_MIN) {
        return false;
    }
    uint64_t bits_max = (bytes_max - FIXED_BYTES_MAX) / 4 * 24;
    return (uint64_t)span <= bits_max || rice_bits(count, span, &(int){0}) <= bits_max;
}

static void commit_metadata_write_finished(struct buffer *out, int64_t offset, int64_t end,
                                           const struct position *open, size_t count, int32_t epoch)
{
    int shift = 0;
    unsigned char *bytes = memory_zeroed((rice_bits(count, end - offset, &shift) / 8) + 1, 1);
    uint64_t bit = 0;
    int64_t next = offset;
    for (size_t i = 0; i < count; i++) {
        uint64_t gap = (uint64_t)(position_number(open[i]) - next);
        next = position_number(open[i]) + 1;
        bit += gap >> shift;
        for (int place = shift; place >= 0; place--, bit++) {
            if (place == shift || (gap >> place & 1)) {
                bytes[bit / 8] |= 0x80 >> bit % 8;
            }
        }
    }
    buffer_printf(out, FINISHED_PREFIX "%" PRId64 ":%" PRId64 ":%" PRId32 ":%d:", offset, end,
                  epoch, shift);
    base64_encode(out, (struct slice){(const char *)bytes, (bit + 7) / 8});
    free(bytes);
}

void commit_metadata_write(struct buffer *out, size_t bytes_max, const struct topic_id *id,
                           int64_t offset, struct finished *finished, int32_t epoch)
{
    if (topic_id_is_known(id)) {
        buffer_printf(out, ID_PREFIX "%s", id->text);
    }
    size_t passed = finished_count_below(finished, position_of_number(offset));
    while (position_number(finished->end) > offset) {
        int64_t end = position_number(finished->end);
        size_t count = finished->count - passed;
        const struct position *open = count > 0 ? &finished->open[passed] : NULL;
        if (commit_metadata_fits(bytes_max, count, end - offset)) {
            buffer_append(out, slice_of(topic_id_is_known(id) ? " " : ""));
            commit_metadata_write_finished(out, offset, end, open, count, epoch);
            return;
        }
        finished_cut(finished, open ? open[count / 2] : position_of_number(offset));
    }
}

void commit_metadata_write_waiting(struct buffer *out, size_t bytes_max, int64_t count)
{
    size_t size = out->size;
    if (count > 0) {
        buffer_printf(out, "%s" WAITING_PREFIX "%" PRId64, size > 0 ? " " : "", count);
    }
    out->size = out->size <= bytes_max ? out->size : size;
}

void commit_metadata_write_keys(struct buffer *out, size_t bytes_max, int64_t offset,
                                struct slice keys)
{
    size_t size = out->size;
    if (keys.size > 0) {
        buffer_printf(out, "%s" KEYS_PREFIX "%" PRId64 ":", size > 0 ? " " : "", offset);
        base64_encode(out, keys);
    }
    out->size = out->size <= bytes_max ? out->size : size;
}

/* ---- Reading ---- */

/* What follows `prefix` in the first word that has it, or null. */
static struct slice find_word(struct slice text, struct slice prefix)
{
    while (text.size > 0) {
        struct slice word = slice_take(&text, ' ');
        if (slice_starts_with(word, prefix)) {
            return (struct slice){word.data + prefix.size, word.size - prefix.size};
        }
    }
    return SLICE_NULL;
}

struct topic_id commit_metadata_read_id(struct slice text)
{
    struct topic_id id = {0};
    struct slice word = find_word(text, SLICE(ID_PREFIX));
    if (word.size > 0 && word.size < sizeof id.text) {
        memcpy(id.text, word.data, word.size);
    }
    return id;
}

int64_t commit_metadata_read_waiting(struct slice text)
{
    int64_t count = 0;
    return text_to_integer(find_word(text, SLICE(WAITING_PREFIX)), &count) && count > 0 ? count : 0;
}

void commit_metadata_read_keys(struct slice text, int64_t offset, struct buffer *keys)
{
    struct slice rest = find_word(text, SLICE(KEYS_PREFIX));
    int64_t stated = 0;
    if (!text_to_integer(slice_take(&rest, ':'), &stated) || stated != offset ||
        !base64_decode(keys, rest)) {
        keys->size = 0;
    }
}

static bool bit_at(struct slice bytes, uint64_t bit)
{
    return ((unsigned char)bytes.data[bit / 8] & 0x80 >> bit % 8) != 0;
}

/* False if the code is cut short, or leads past the end. */
static bool rice_read(struct slice bytes, int shift, int64_t next, struct finished *finished)
{
    uint64_t bit_count = bytes.size * 8;
    int64_t end = position_number(finished->end);
    finished->open = memory_zeroed((bit_count / (uint64_t)(shift + 1)) + 1, sizeof *finished->open);
    uint64_t gap = 0;
    for (uint64_t bit = 0; bit < bit_count;) {
        if (!bit_at(bytes, bit++)) {
            gap++;
            continue;
        }
        if (bit_count - bit < (uint64_t)shift || gap > (uint64_t)(end - next) >> shift) {
            return false;
        }
        for (int i = 0; i < shift; i++) {
            gap = gap << 1 | bit_at(bytes, bit++);
        }
        if (gap >= (uint64_t)(end - next)) {
            return false;
        }
        finished->open[finished->count++] = position_of_number(next + (int64_t)gap);
        next += (int64_t)gap + 1;
        gap = 0;
    }
    return gap < 8; /* Only the last byte's padding. */
}

void commit_metadata_read_finished(struct slice text, int64_t offset, struct finished *finished,
                                   int32_t *epoch)
{
    enum { OFFSET, END, EPOCH, SHIFT, NUMBER_COUNT };
    struct slice rest = find_word(text, SLICE(FINISHED_PREFIX));
    int64_t numbers[NUMBER_COUNT];
    for (size_t i = 0; i < NUMBER_COUNT; i++) {
        if (!text_to_integer(slice_take(&rest, ':'), &numbers[i])) {
            return;
        }
    }
    /* A tool that moves a commit may leave its metadata as it was. */
    if (rest.data == NULL || offset < 0 || numbers[OFFSET] != offset || numbers[END] <= offset ||
        numbers[EPOCH] < -1 || numbers[EPOCH] > INT32_MAX || numbers[SHIFT] < 0 ||
        numbers[SHIFT] > SHIFT_MAX) {
        return;
    }
    struct buffer bytes = {0};
    finished->end = position_of_number(numbers[END]);
    if (base64_decode(&bytes, rest) &&
        rice_read(buffer_slice(&bytes), (int)numbers[SHIFT], offset, finished)) {
        *epoch = (int32_t)numbers[EPOCH];
    } else {
        finished_free(finished);
    }
    buffer_free(&bytes);
}
