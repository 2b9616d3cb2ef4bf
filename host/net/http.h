/* An HTTP/1.1 client that keeps its connections open between calls, and never blocks the loop.
 *
 * It speaks http and https alone, verifies every certificate, and follows no redirect. Its errors
 * quote neither the URL nor a header, since both may hold secrets. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/loop.h"

enum {
    HTTP_CONNECTIONS_MAX = 512, /* Further calls queue for one, with their timeouts running. */
    HTTP_HEADERS_BYTES_MAX = 64 * 1024,
};

struct http_pool;
struct http_call;

/* The caller has checked that the method and the headers are well formed. */
struct http_request {
    const char *method;
    const char *url;
    struct slice headers;  /* Lines of "name: value" or, for no value, "name;". Each ends in NUL. */
    struct slice body;     /* Null for none. */
    const char *ca_file;   /* Trusted in place of the system's authorities, unless it is NULL. */
    const char *cert_file; /* With `key_file`, this client's certificate. May be NULL. */
    const char *key_file;
    bool is_direct; /* It uses no proxy that the environment names. */
    int64_t connect_timeout_ms;
    int64_t timeout_ms;    /* Time in which the response waits for memory does not count. */
    const void *owner;     /* As for a budget_reply. */
    size_t body_bytes_max; /* Of the response, once it is decompressed. */
};

struct http_response {
    int status;
    struct slice headers; /* As they came, without the status line. */
    struct slice body;
};

/* Exactly one of `response` and `err` is set. Both are borrowed, and the call is freed next. */
typedef void http_callback(void *data, const struct http_response *response,
                           const struct error *err);

struct http_pool *http_pool_new(struct loop *loop);

/* No call may be under way. The loop must turn again, as it does in loop_free(). */
void http_pool_free(struct http_pool *pool);

/* Copies `request`. `done` is called once, never inside this call, unless it is cancelled first. */
struct http_call *http_call_start(struct http_pool *pool, const struct http_request *request,
                                  http_callback *done, void *data);

/* Frees the call, and closes its connection if the exchange is unfinished. Not from its `done`. */
void http_call_cancel(struct http_call *call);

/* Checks an http or https URL, and appends what is safe to show of it: "https://host:443". */
bool http_url_origin(struct slice url, struct buffer *origin, struct error *err);

/* Reads any of HTTP's three forms of date. */
bool http_date_parse(const char *text, int64_t *unix_seconds);
