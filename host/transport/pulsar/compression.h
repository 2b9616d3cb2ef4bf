/* The codecs that Pulsar compresses a payload with. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* The numbers are the protocol's. */
enum pulsar_codec { PULSAR_NONE, PULSAR_LZ4, PULSAR_ZLIB, PULSAR_ZSTD, PULSAR_SNAPPY };

/* Both replace the contents of `out`. The codec is not PULSAR_NONE. */
void pulsar_compress(enum pulsar_codec codec, struct slice plain, struct buffer *out);

/* False for an unknown codec, and unless `packed` holds exactly `plain_bytes`. */
bool pulsar_decompress(uint64_t codec, struct slice packed, size_t plain_bytes, struct buffer *out);
