/* The frames of Pulsar's binary protocol. No I/O. Sizes are big-endian.
 *
 *     [size:4] [command's size:4] [command]           then, with a message:
 *     [0e 02] [size:4] [the broker's metadata]        if the broker adds any
 *     [0e 01] [CRC32C of the rest:4]
 *     [metadata's size:4] [metadata] [payload]
 */
#pragma once

#include <endian.h>

#include "base/buffer.h"
#include "base/error.h"
#include "pulsar.pb-c.h"

/* Room for the largest record that neap handles, with a broker's limit raised to match. */
enum { FRAME_BYTES_MAX = 64 * 1024 * 1024 };

struct frame {
    Pulsar__Command *command;
    struct slice message; /* All that follows the command, in the bytes that were read. */
};

enum frame_status { FRAME_TAKEN, FRAME_INCOMPLETE, FRAME_MALFORMED };

/* Takes the first frame off `*rest`. Only a frame that was taken must be freed. */
enum frame_status frame_take(struct slice *rest, struct frame *frame);
void frame_free(struct frame *frame);

/* Splits a frame's `message`, and verifies its checksum. */
bool frame_split(struct slice message, struct slice *metadata, struct slice *payload,
                 struct error *err);

/* One field of `command` is set, and its type follows from that. `metadata` is null for a frame
 * with no message. */
void frame_append(struct buffer *out, Pulsar__Command *command, struct slice metadata,
                  struct slice payload);

static inline void frame_put_size(char *at, size_t size)
{
    uint32_t big_endian = htobe32((uint32_t)size);
    memcpy(at, &big_endian, sizeof big_endian);
}

/* Takes a size, and that many bytes after it, off `*rest`. */
static inline bool frame_take_sized(struct slice *rest, struct slice *part)
{
    uint32_t size = 0;
    if (rest->size < sizeof size) {
        return false;
    }
    memcpy(&size, rest->data, sizeof size);
    size = be32toh(size);
    if (size > rest->size - sizeof size) {
        return false;
    }
    *part = (struct slice){rest->data + sizeof size, size};
    *rest = (struct slice){part->data + size, rest->size - sizeof size - size};
    return true;
}
