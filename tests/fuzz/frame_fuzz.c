/* What a Pulsar broker sends: frames, their entries, and the note of a commit. A record that was
 * read must survive being written, alone and in a batch. A checksum is optional, so the fuzzer
 * reaches the entries without one. */
#include "fuzz.h"
#include "transport/pulsar/chunks.h"
#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/frame.h"

static bool is_same(struct slice a, struct slice b)
{
    return a.data && b.data ? slice_equal(a, b) : a.data == b.data;
}

static void check_survives(const struct record *record, bool is_batch)
{
    struct buffer metadata = {0};
    struct buffer payload = {0};
    struct buffer bytes = {0};
    struct error err;
    entry_append_head(&metadata, &(struct entry_head){.is_batch = is_batch, .record_count = 1});
    if (is_batch) {
        CHECK(entry_append_batched(&payload, record, true, &err));
    } else {
        CHECK(entry_append_record(&metadata, record, true, &err));
        buffer_append(&payload, record->value);
    }
    Pulsar__Command command = PULSAR__COMMAND__INIT;
    Pulsar__Empty ping = PULSAR__EMPTY__INIT;
    command.ping = &ping;
    frame_append(&bytes, &command, buffer_slice(&metadata), buffer_slice(&payload));

    struct slice rest = buffer_slice(&bytes);
    struct frame frame;
    struct slice parts[2];
    struct entry_reader reader = {0};
    struct record again;
    CHECK(frame_take(&rest, &frame) == FRAME_TAKEN && rest.size == 0);
    CHECK(frame_split(frame.message, &parts[0], &parts[1], &err));
    CHECK(entry_reader_start(&reader, parts[0], parts[1], &err));
    CHECK(entry_reader_next(&reader, &again, &err) && !entry_reader_has_more(&reader));
    CHECK(is_same(again.key, record->key) && is_same(again.value, record->value));
    CHECK(slice_equal(again.headers, record->headers));

    bytes.data[bytes.size - 1] ^= 1;
    CHECK(!frame_split(frame.message, &parts[0], &parts[1], &err));
    frame_free(&frame);
    entry_reader_free(&reader);
    buffer_free(&metadata);
    buffer_free(&payload);
    buffer_free(&bytes);
}

static void read_message(struct slice message, struct chunks *chunks, struct position position)
{
    struct slice metadata;
    struct slice payload;
    struct entry_head head;
    struct error err;
    if (!frame_split(message, &metadata, &payload, &err) ||
        !entry_read_head(&head, metadata, &err)) {
        return;
    }
    if (head.chunk_uuid.data) {
        chunks_expire(chunks, head.published_ms, position.index);
        if (chunks_add(chunks, position, &head, payload) != CHUNK_COMPLETED) {
            return;
        }
        CHECK(position_less(chunks_reach(chunks, position), position));
        payload = buffer_slice(&chunks->joined);
    }
    struct entry_reader reader = {0};
    struct record record;
    bool ok = entry_reader_start(&reader, metadata, payload, &err);
    while (ok && entry_reader_has_more(&reader) && entry_reader_next(&reader, &record, &err)) {
        check_survives(&record, false);
        check_survives(&record, true);
    }
    entry_reader_free(&reader);
}

static void read_note(struct slice name)
{
    struct position offsets[2];
    struct finished finished[2] = {0};
    struct buffer again = {0};
    if (commit_note_read(name, &offsets[0], &finished[0])) {
        commit_note_write(&again, offsets[0], &finished[0]);
        CHECK(commit_note_read(buffer_slice(&again), &offsets[1], &finished[1]));
        CHECK(position_equal(offsets[0], offsets[1]) && finished[0].count == finished[1].count);
        for (size_t i = 0; i < finished[0].count; i++) {
            CHECK(position_equal(finished[0].open[i], finished[1].open[i]));
        }
    }
    finished_free(&finished[0]);
    finished_free(&finished[1]);
    buffer_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice rest = input_of(data, size);
    struct chunks chunks;
    read_note(rest);
    chunks_init(&chunks);
    int64_t entry = 0;
    for (struct frame frame; frame_take(&rest, &frame) == FRAME_TAKEN; entry++) {
        read_message(frame.message, &chunks, position_of_entry(1, entry, 0));
        frame_free(&frame);
    }
    chunks_free(&chunks);
    return 0;
}
