/* Undoes the compression of an HTTP body as it arrives. libcurl can do that too, but it does not
 * notice a stream that stops short, and it fails on a coding that it does not know. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* For the Accept-Encoding header. */
#define HTTP_DECODER_CODINGS "deflate, gzip, br, zstd"

struct http_decoder;

/* Appends to `body`, which it borrows, up to `bytes_max`. */
struct http_decoder *http_decoder_new(struct buffer *body, size_t bytes_max);

/* `decoder` may be NULL. */
void http_decoder_free(struct http_decoder *decoder);

/* Takes the value of a header that lists codings in the order they were applied. Any name that is
 * no compression we know, such as "identity" or "UTF-8", leaves the bytes as they are. */
bool http_decoder_add(struct http_decoder *decoder, const char *codings, struct error *err);

bool http_decoder_expands(const struct http_decoder *decoder);

/* Fails if a body that is `bytes` long on the wire is sure to be too large. */
bool http_decoder_expect(const struct http_decoder *decoder, size_t bytes, struct error *err);

bool http_decoder_write(struct http_decoder *decoder, struct slice bytes, struct error *err);

/* Fails unless each compressed stream has reached its own end. */
bool http_decoder_finish(const struct http_decoder *decoder, struct error *err);
