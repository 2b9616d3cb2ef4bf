/* Each codec is one block with no framing, since the message's metadata has its size. */
#include "transport/pulsar/compression.h"

#include <lz4.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

void pulsar_compress(enum pulsar_codec codec, struct slice plain, struct buffer *out)
{
    size_t size = snappy_max_compressed_length(plain.size) + ZSTD_compressBound(0); /* The most. */
    out->size = 0;
    char *packed = buffer_extend(out, size);
    if (codec == PULSAR_LZ4) {
        size = (size_t)LZ4_compress_default(plain.data, packed, (int)plain.size, (int)size);
    } else if (codec == PULSAR_ZLIB) {
        CHECK(compress((Bytef *)packed, &size, (const Bytef *)plain.data, plain.size) == Z_OK);
    } else if (codec == PULSAR_ZSTD) {
        size = ZSTD_compress(packed, size, plain.data, plain.size, ZSTD_CLEVEL_DEFAULT);
    } else {
        CHECK(snappy_compress(plain.data, plain.size, packed, &size) == SNAPPY_OK);
    }
    CHECK(size > 0 && size <= out->size);
    out->size = size;
}

/* Java's client flushes its stream and never ends it, so uncompress() would refuse it. */
static size_t zlib_inflate(struct slice packed, struct buffer *out)
{
    z_stream stream = {.next_in = (Bytef *)packed.data,
                       .avail_in = (uInt)packed.size,
                       .next_out = (Bytef *)out->data,
                       .avail_out = (uInt)out->size + 1};
    CHECK(inflateInit(&stream) == Z_OK);
    int status = inflate(&stream, Z_SYNC_FLUSH);
    (void)inflateEnd(&stream);
    return status == Z_OK || status == Z_STREAM_END ? stream.total_out : SIZE_MAX;
}

bool pulsar_decompress(uint64_t codec, struct slice packed, size_t plain_bytes, struct buffer *out)
{
    out->size = 0;
    char *plain = buffer_extend(out, plain_bytes);
    size_t size = plain_bytes;
    switch (codec) {
    case PULSAR_LZ4:
        return LZ4_decompress_safe(packed.data, plain, (int)packed.size, (int)size) == (int)size;
    case PULSAR_ZLIB:
        return zlib_inflate(packed, out) == size;
    case PULSAR_ZSTD:
        return ZSTD_decompress(plain, size, packed.data, packed.size) == size;
    case PULSAR_SNAPPY:
        return snappy_uncompress(packed.data, packed.size, plain, &size) == SNAPPY_OK &&
               size == plain_bytes;
    default:
        return false;
    }
}
