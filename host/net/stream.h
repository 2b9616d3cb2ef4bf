/* A TCP connection, with or without TLS, that never blocks the loop. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/loop.h"

/* Paths of PEM files, any of which may be NULL. They are read at each connection. */
struct tls_files {
    const char *ca_file; /* Trusted in place of the system's authorities. */
    const char *cert_file;
    const char *key_file;
};

/* Fails with ERROR_INVALID, naming the file that cannot be used. */
bool tls_files_check(const struct tls_files *files, struct error *err);

struct stream;

/* Either may close the stream. */
struct stream_ops {
    /* Returns how many of the bytes it has used. The rest come again, with more after them. */
    size_t (*on_data)(void *data, struct slice bytes);

    /* The stream can only be closed. ERROR_DENIED means that one end rejects the other's
     * certificate, and ERROR_FAILED that the other end does not speak TLS. */
    void (*on_lost)(void *data, const struct error *err);
};

/* Tries each of the host's addresses. `tls` is NULL for plain TCP, and is borrowed. With TLS, the
 * server's certificate must be for `host`. */
struct stream *stream_open(struct loop *loop, const char *host, int port,
                           const struct tls_files *tls, const struct stream_ops *ops, void *data);

/* What is appended to this buffer, before the loop goes on, is sent as soon as it can be. */
struct buffer *stream_output(struct stream *stream);

/* Sends what the socket takes at once, and drops the rest. No callback runs after this. */
void stream_close(struct stream *stream);
