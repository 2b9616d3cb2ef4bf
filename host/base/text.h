/* Bytes that ought to be text, and may not be. */
#pragma once

#include <stdint.h>

#include <yyjson.h>

#include "base/buffer.h"

bool text_is_utf8(struct slice text);

/* At most the first `bytes_max` bytes, without splitting a character. */
struct slice text_prefix(struct slice text, size_t bytes_max);

/* Appends `text` with U+FFFD for each byte that is not UTF-8. */
void text_append_clean(struct buffer *out, struct slice text);

/* A JSON string holding a cleaned copy of `text`, which therefore always serializes. */
yyjson_mut_val *text_to_json(yyjson_mut_doc *doc, struct slice text);

/* Reads decimal digits, with an optional minus sign, and nothing else. */
bool text_to_integer(struct slice text, int64_t *value);
