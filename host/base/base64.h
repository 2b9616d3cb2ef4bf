/* Base64, as RFC 4648 has it. */
#pragma once

#include "base/buffer.h"

/* Appends the standard alphabet, padded. `bytes` must not point into `out`. */
void base64_encode(struct buffer *out, struct slice bytes);

/* Appends the bytes. Also takes the URL-safe alphabet, line breaks and missing padding. On failure
 * it appends nothing. */
bool base64_decode(struct buffer *out, struct slice text);
