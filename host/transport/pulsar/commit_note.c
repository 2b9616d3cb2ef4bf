/* Writes and reads a commit's note. Any client may have written it, so reading trusts nothing. */
#include "transport/pulsar/commit_note.h"

#include "base/base64.h"
#include "base/memory.h"
#include "format/protobuf/wire.h"

#define NOTE_PREFIX SLICE("neap.commit=1:")

static void note_append(struct buffer *bytes, struct position *last, struct position position)
{
    int64_t base = position.segment == last->segment ? last->index : 0;
    wire_append_bare_varint(bytes, (uint64_t)(position.segment - last->segment));
    wire_append_bare_varint(bytes, (uint64_t)(position.index - base));
    *last = position;
}

void commit_note_write(struct buffer *name, struct position offset, const struct finished *finished)
{
    struct buffer bytes = {0};
    struct position last = POSITION_FIRST;
    note_append(&bytes, &last, offset);
    if (position_less(offset, finished->end)) {
        for (size_t i = finished_count_below(finished, offset); i < finished->count; i++) {
            note_append(&bytes, &last, finished->open[i]);
        }
        note_append(&bytes, &last, finished->end);
    }
    buffer_append(name, NOTE_PREFIX);
    base64_encode(name, buffer_slice(&bytes));
    buffer_free(&bytes);
}

static bool note_take(struct slice *rest, struct position *last)
{
    uint64_t segments = 0;
    uint64_t indexes = 0;
    return wire_take_varint(rest, WIRE_VARINT_BYTES_MAX, &segments) &&
           wire_take_varint(rest, WIRE_VARINT_BYTES_MAX, &indexes) &&
           !__builtin_add_overflow(last->segment, segments, &last->segment) &&
           !__builtin_add_overflow(segments == 0 ? last->index : 0, indexes, &last->index) &&
           last->index < INT64_MAX;
}

bool commit_note_read(struct slice name, struct position *offset, struct finished *finished)
{
    if (!slice_starts_with(name, NOTE_PREFIX)) {
        return false;
    }
    struct buffer bytes = {0};
    struct position last = POSITION_FIRST;
    bool ok = base64_decode(
        &bytes, (struct slice){name.data + NOTE_PREFIX.size, name.size - NOTE_PREFIX.size});
    struct slice rest = buffer_slice(&bytes);
    ok = ok && note_take(&rest, &last);
    struct position first = last;
    if (ok && rest.size > 0) {
        finished->open = memory_zeroed(rest.size / 2 + 1, sizeof *finished->open);
        while (ok && rest.size > 0) {
            struct position before = last;
            ok = note_take(&rest, &last) && (finished->count == 0 || position_less(before, last));
            finished->open[finished->count++] = last;
        }
        finished->end = finished->open[--finished->count];
    }
    buffer_free(&bytes);
    if (ok) {
        *offset = first;
    } else {
        finished_free(finished);
    }
    return ok;
}
