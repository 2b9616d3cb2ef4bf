/* Cuts frames out of what a broker sends, which is trusted in nothing, and makes frames to send. */
#include "transport/pulsar/frame.h"

#include <isa-l/crc.h>

#define BROKER_METADATA_MARK SLICE("\x0e\x02")
#define CHECKSUM_MARK SLICE("\x0e\x01")

enum { SIZE_BYTES = 4, MARK_BYTES = 2 };

static uint32_t frame_checksum(struct slice bytes)
{
    return ~crc32_iscsi((unsigned char *)bytes.data, (int)bytes.size, ~0U);
}

static uint32_t frame_peek_size(struct slice bytes)
{
    uint32_t big_endian = 0;
    memcpy(&big_endian, bytes.data, sizeof big_endian);
    return be32toh(big_endian);
}

static void frame_skip(struct slice *rest, size_t bytes)
{
    *rest = (struct slice){rest->data + bytes, rest->size - bytes};
}

enum frame_status frame_take(struct slice *rest, struct frame *frame)
{
    if (rest->size >= SIZE_BYTES && frame_peek_size(*rest) > FRAME_BYTES_MAX) {
        return FRAME_MALFORMED;
    }
    if (!frame_take_sized(rest, &frame->message)) {
        return FRAME_INCOMPLETE;
    }
    struct slice command;
    frame->command =
        frame_take_sized(&frame->message, &command)
            ? pulsar__command__unpack(NULL, command.size, (const uint8_t *)command.data)
            : NULL;
    return frame->command ? FRAME_TAKEN : FRAME_MALFORMED;
}

void frame_free(struct frame *frame)
{
    pulsar__command__free_unpacked(frame->command, NULL);
}

bool frame_split(struct slice message, struct slice *metadata, struct slice *payload,
                 struct error *err)
{
    bool is_whole = true;
    if (slice_starts_with(message, BROKER_METADATA_MARK)) {
        frame_skip(&message, MARK_BYTES);
        is_whole = frame_take_sized(&message, metadata);
    }
    if (slice_starts_with(message, CHECKSUM_MARK) && message.size >= MARK_BYTES + SIZE_BYTES) {
        frame_skip(&message, MARK_BYTES);
        uint32_t checksum = frame_peek_size(message);
        frame_skip(&message, SIZE_BYTES);
        if (checksum != frame_checksum(message)) {
            return FAIL(err, ERROR_INVALID, "its checksum is wrong");
        }
    }
    *payload = message;
    return (is_whole && frame_take_sized(payload, metadata)) ||
           FAIL(err, ERROR_INVALID, "it is cut short");
}

static uint32_t command_type(const Pulsar__Command *command)
{
    const ProtobufCFieldDescriptor *field = &pulsar__command__descriptor.fields[1];
    while (*(void *const *)(const void *)((const char *)command + field->offset) == NULL) {
        field++;
    }
    return field->id;
}

void frame_append(struct buffer *out, Pulsar__Command *command, struct slice metadata,
                  struct slice payload)
{
    command->type = command_type(command);
    size_t start = out->size;
    size_t command_bytes = pulsar__command__get_packed_size(command);
    char *head = buffer_extend(out, SIZE_BYTES + SIZE_BYTES + command_bytes);
    frame_put_size(head + SIZE_BYTES, command_bytes);
    pulsar__command__pack(command, (uint8_t *)head + SIZE_BYTES + SIZE_BYTES);
    if (metadata.data) {
        buffer_append(out, CHECKSUM_MARK);
        size_t checked = out->size + SIZE_BYTES;
        frame_put_size(buffer_extend(out, SIZE_BYTES + SIZE_BYTES) + SIZE_BYTES, metadata.size);
        buffer_append(out, metadata);
        buffer_append(out, payload);
        frame_put_size(out->data + checked - SIZE_BYTES, frame_checksum(buffer_from(out, checked)));
    }
    frame_put_size(out->data + start, out->size - start - SIZE_BYTES);
}
