/* libcurl's multi socket interface: libcurl says which sockets and what delay to wait for, and the
 * loop tells it when either is ready. With no call under way there is neither. */
#include "net/http.h"

#include <fcntl.h>

#include <curl/curl.h>

#include "base/budget.h"
#include "base/memory.h"
#include "net/http_decoder.h"

enum { HTTP_CA_CACHE_SECONDS = 300 };

enum { HTTP_OK = 200, HTTP_NO_CONTENT = 204, HTTP_NOT_MODIFIED = 304 };

struct http_pool {
    struct loop *loop;
    CURLM *multi;
    struct timer timer;
    struct list watches;
    size_t call_count;
};

/* A socket of libcurl's, for as long as it wants to hear of it. */
struct watch {
    uv_poll_t poll;
    struct list link;
    struct http_pool *pool;
    curl_socket_t fd;
};

struct http_call {
    struct http_pool *pool;
    http_callback *done;
    void *data;
    CURL *easy; /* NULL once the outcome is known. */
    struct curl_slist *request_headers;
    struct timer timer; /* The deadline, until the outcome brings it forward. */
    int64_t timeout_ms;
    size_t body_bytes_max;
    bool is_head;

    long status;
    struct buffer headers;
    size_t headers_bytes; /* With those of interim responses, and trailers. */
    bool is_past_headers;
    struct http_decoder *decoder; /* NULL until the body begins. */
    struct buffer body;
    struct budget_reply memory;
    int64_t left_ms; /* Of the timeout, which does not run while the call waits for memory. */
    bool has_failed;
    struct error err;
    char curl_message[CURL_ERROR_SIZE];
};

/* ---- A call's end ---- */

static void call_detach(struct http_call *call)
{
    if (call->easy) {
        CHECK(curl_multi_remove_handle(call->pool->multi, call->easy) == CURLM_OK);
        curl_easy_cleanup(call->easy);
        call->easy = NULL;
    }
}

void http_call_cancel(struct http_call *call)
{
    call_detach(call);
    timer_stop(&call->timer);
    call->pool->call_count--;
    curl_slist_free_all(call->request_headers);
    buffer_free(&call->headers);
    http_decoder_free(call->decoder);
    buffer_free(&call->body);
    budget_reply_end(&call->memory);
    free(call);
}

/* libcurl's own message is used only where it cannot quote a URL, the proxy's included. */
static void call_explain(const struct http_call *call, CURLcode code, struct error *err)
{
    const char *detail = call->curl_message[0] ? call->curl_message : curl_easy_strerror(code);
    long os_error = 0;
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
        error_set(err, ERROR_DENIED, "%s; check the host's name, or name its authority in ca_file",
                  detail);
        break;
    case CURLE_SSL_CACERT_BADFILE:
        error_set(err, ERROR_INVALID, "%s; ca_file, or the system's bundle, must be a PEM file",
                  detail);
        break;
    case CURLE_SSL_CONNECT_ERROR:
        error_set(err, ERROR_UNAVAILABLE, "the TLS handshake failed: %s", detail);
        break;
    case CURLE_OPERATION_TIMEDOUT:
        error_set(err, ERROR_UNAVAILABLE, "timed out while connecting");
        break;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        error_set(err, ERROR_FAILED, "the answer is not HTTP; check the scheme and the port");
        break;
#if LIBCURL_VERSION_NUM >= 0x080600
    case CURLE_TOO_LARGE:
        error_set(err, ERROR_TOO_LARGE, "the response has too many headers, or one too long");
        break;
#endif
    default:
        (void)curl_easy_getinfo(call->easy, CURLINFO_OS_ERRNO, &os_error);
        error_set(err, ERROR_UNAVAILABLE, "%s%s%s", curl_easy_strerror(code), os_error ? ": " : "",
                  os_error ? strerror((int)os_error) : "");
    }
}

/* One of the final response's headers with that name, or NULL. */
static const char *call_header(const struct http_call *call, const char *name, size_t index)
{
    struct curl_header *header = NULL;
    CURLHcode code = curl_easy_header(call->easy, name, index, CURLH_HEADER, -1, &header);
    return code == CURLHE_OK ? header->value : NULL;
}

static bool call_begin_body(struct http_call *call)
{
    static const char *const names[] = {"content-encoding", "transfer-encoding"};
    call->decoder = http_decoder_new(&call->body, call->body_bytes_max);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *codings = NULL;
        for (size_t index = 0; (codings = call_header(call, names[i], index)); index++) {
            if (!http_decoder_add(call->decoder, codings, &call->err)) {
                return false;
            }
        }
    }
    return true;
}

/* libcurl checks a stated length, and chunks. Otherwise it takes a hang-up for the end. */
static bool call_check_whole(struct http_call *call)
{
    if (!call->is_past_headers || call->status < HTTP_OK) {
        return FAIL(&call->err, ERROR_UNAVAILABLE, "the response was cut off inside its headers");
    }
    if (call->decoder) {
        return http_decoder_finish(call->decoder, &call->err);
    }
    bool is_meant_empty =
        call->is_head || call->status == HTTP_NO_CONTENT || call->status == HTTP_NOT_MODIFIED ||
        call_header(call, "content-length", 0) || call_header(call, "transfer-encoding", 0);
    return is_meant_empty ||
           (call_begin_body(call) && http_decoder_finish(call->decoder, &call->err));
}

static void call_finish(struct http_call *call, CURLcode code)
{
    (void)curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &call->status);
    if (code == CURLE_OK) {
        call->has_failed = call->has_failed || !call_check_whole(call);
    } else if (!call->has_failed) {
        call->has_failed = true;
        call_explain(call, code, &call->err);
    }
    call_detach(call);
    budget_waiter_stop(&call->memory.waiter);
    timer_start(&call->timer, 0);
}

static void call_on_timer(void *data)
{
    struct http_call *call = data;
    if (call->easy) {
        call_detach(call);
        call->has_failed = true;
        error_set(&call->err, ERROR_UNAVAILABLE, "timed out after %gs",
                  (double)call->timeout_ms / 1000);
    }
    struct http_response response = {
        .status = (int)call->status,
        .headers = buffer_slice(&call->headers),
        .body = buffer_slice(&call->body),
    };
    call->done(call->data, call->has_failed ? NULL : &response,
               call->has_failed ? &call->err : NULL);
    http_call_cancel(call);
}

/* ---- The response ---- */

static size_t call_on_header(const char *bytes, size_t size, size_t count, void *data)
{
    struct http_call *call = data;
    struct slice line = {bytes, size * count};
    call->headers_bytes += line.size;
    if (call->headers_bytes > HTTP_HEADERS_BYTES_MAX) {
        call->has_failed = true;
        error_set(&call->err, ERROR_TOO_LARGE, "the response has over %d KiB of headers",
                  HTTP_HEADERS_BYTES_MAX / 1024);
        return CURL_WRITEFUNC_ERROR;
    }
    if (slice_starts_with(line, SLICE("HTTP/"))) {
        call->headers.size = 0; /* Any before were an interim response's. */
        call->is_past_headers = false;
    } else if (slice_equal(line, SLICE("\r\n")) || slice_equal(line, SLICE("\n"))) {
        call->is_past_headers = true;
    } else if (!call->is_past_headers) {
        buffer_append(&call->headers, line);
    }
    return line.size;
}

/* Fails at once if the body's stated length is too much. */
static bool call_expect_body(struct http_call *call)
{
    if (!call_begin_body(call)) {
        return false;
    }
    call->memory.is_compressed = http_decoder_expands(call->decoder);
    curl_off_t bytes = -1;
    (void)curl_easy_getinfo(call->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &bytes);
    return bytes < 0 || http_decoder_expect(call->decoder, (size_t)bytes, &call->err);
}

static size_t call_on_body(const char *bytes, size_t size, size_t count, void *data)
{
    struct http_call *call = data;
    struct slice part = {bytes, size * count};
    if (call->decoder == NULL && !call_expect_body(call)) {
        call->has_failed = true;
        return CURL_WRITEFUNC_ERROR;
    }
    if (!budget_reply_may_grow(&call->memory)) {
        if (timer_is_running(&call->timer)) {
            call->left_ms = call->timer.due_ms - loop_now_ms(call->pool->loop);
            timer_stop(&call->timer);
        }
        return CURL_WRITEFUNC_PAUSE;
    }
    size_t held_bytes = call->body.size;
    call->has_failed = !http_decoder_write(call->decoder, part, &call->err);
    budget_reply_grow(&call->memory, call->body.size - held_bytes);
    return call->has_failed ? CURL_WRITEFUNC_ERROR : part.size;
}

/* libcurl passes on the part that it kept before this returns, and may be paused again. */
static void call_on_memory(void *data)
{
    struct http_call *call = data;
    if (!timer_is_running(&call->timer)) {
        timer_start(&call->timer, call->left_ms);
    }
    CURLcode code = curl_easy_pause(call->easy, CURLPAUSE_CONT);
    if (code != CURLE_OK || call->has_failed) {
        call_finish(call, code);
    }
}

/* ---- The request ---- */

/* An option is refused only for want of memory, or for a length that the caller rules out. */
#define SET(call, option, value) CHECK(curl_easy_setopt((call)->easy, option, value) == CURLE_OK)

static void call_set_policy(struct http_call *call)
{
    SET(call, CURLOPT_PROTOCOLS_STR, "http,https");
    SET(call, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(call, CURLOPT_USERAGENT, "neap/" NEAP_VERSION);
    SET(call, CURLOPT_ACCEPT_ENCODING, HTTP_DECODER_CODINGS);
    SET(call, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    SET(call, CURLOPT_TCP_KEEPALIVE, 1L);
    SET(call, CURLOPT_NOSIGNAL, 1L);
    SET(call, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);

    /* Names are resolved on a thread. Without this, dropping a call waits for that thread. */
    SET(call, CURLOPT_QUICK_EXIT, 1L);

    /* With a folder of authorities as well as the bundle, libcurl would trust it beside `ca_file`,
     * and would parse the bundle again for each connection. Not every TLS library has these. */
    (void)curl_easy_setopt(call->easy, CURLOPT_CAPATH, NULL);
    (void)curl_easy_setopt(call->easy, CURLOPT_CA_CACHE_TIMEOUT, (long)HTTP_CA_CACHE_SECONDS);
}

static void call_add_header(struct http_call *call, const char *line)
{
    call->request_headers = curl_slist_append(call->request_headers, line);
    CHECK(call->request_headers != NULL);
}

static void call_set_request(struct http_call *call, const struct http_request *request)
{
    SET(call, CURLOPT_URL, request->url);
    SET(call, CURLOPT_CUSTOMREQUEST, request->method);
    SET(call, CURLOPT_CONNECTTIMEOUT_MS,
        (long)(request->connect_timeout_ms < INT32_MAX ? request->connect_timeout_ms : INT32_MAX));
    if (request->ca_file) {
        SET(call, CURLOPT_CAINFO, request->ca_file);
    }
    if (request->cert_file) {
        SET(call, CURLOPT_SSLCERT, request->cert_file);
        SET(call, CURLOPT_SSLKEY, request->key_file);
    }
    if (request->is_direct) {
        SET(call, CURLOPT_PROXY, "");
    }
    call->is_head = strcmp(request->method, "HEAD") == 0;
    if (call->is_head) {
        SET(call, CURLOPT_NOBODY, 1L);
    } else if (request->body.data) {
        SET(call, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        SET(call, CURLOPT_COPYPOSTFIELDS, request->body.data);
        /* A name alone removes a header that libcurl would add, and leaves the caller's. */
        call_add_header(call, "expect:");
    }
    struct slice headers = request->headers;
    for (size_t at = 0; at < headers.size; at += strlen(headers.data + at) + 1) {
        call_add_header(call, headers.data + at);
    }
    SET(call, CURLOPT_HTTPHEADER, call->request_headers);
}

struct http_call *http_call_start(struct http_pool *pool, const struct http_request *request,
                                  http_callback *done, void *data)
{
    struct http_call *call = memory_zeroed(1, sizeof *call);
    call->pool = pool;
    call->done = done;
    call->data = data;
    call->timeout_ms = request->timeout_ms;
    call->body_bytes_max = request->body_bytes_max;
    budget_reply_init(&call->memory, request->owner, pool->loop, call_on_memory, call);
    call->easy = curl_easy_init();
    CHECK(call->easy != NULL);
    SET(call, CURLOPT_PRIVATE, call);
    SET(call, CURLOPT_ERRORBUFFER, call->curl_message);
    SET(call, CURLOPT_HEADERFUNCTION, call_on_header);
    SET(call, CURLOPT_HEADERDATA, call);
    SET(call, CURLOPT_WRITEFUNCTION, call_on_body);
    SET(call, CURLOPT_WRITEDATA, call);
    call_set_policy(call);
    call_set_request(call, request);

    /* libcurl's own timeout does not run while a call queues for a connection. */
    timer_init(&call->timer, pool->loop, call_on_timer, call);
    timer_start(&call->timer, request->timeout_ms);
    pool->call_count++;
    CHECK(curl_multi_add_handle(pool->multi, call->easy) == CURLM_OK);
    return call;
}

/* ---- Driving libcurl ---- */

static void pool_act(struct http_pool *pool, curl_socket_t fd, int events)
{
    int count = 0;
    (void)curl_multi_socket_action(pool->multi, fd, events, &count); /* Deadlines cover a fault. */
    for (const CURLMsg *message; (message = curl_multi_info_read(pool->multi, &count));) {
        char *call = NULL;
        CHECK(message->msg == CURLMSG_DONE);
        CHECK(curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call) == CURLE_OK);
        call_finish((struct http_call *)call, message->data.result);
    }
}

static void watch_on_ready(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = poll->data;
    if (status < 0) {
        events = UV_READABLE | UV_WRITABLE; /* libcurl learns the cause by trying. */
    }
    pool_act(watch->pool, watch->fd,
             (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
                 (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void watch_on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void watch_close(struct watch *watch)
{
    list_remove(&watch->link);
    uv_close((uv_handle_t *)&watch->poll, watch_on_closed);
}

static struct watch *watch_open(struct http_pool *pool, curl_socket_t fd)
{
    struct watch *watch = memory_zeroed(1, sizeof *watch);
    CHECK(uv_poll_init_socket(loop_uv(pool->loop), &watch->poll, fd) == 0);
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC); /* Or the programs that scripts start would share it. */
    watch->poll.data = watch;
    watch->pool = pool;
    watch->fd = fd;
    list_append(&pool->watches, &watch->link);
    CHECK(curl_multi_assign(pool->multi, fd, watch) == CURLM_OK);
    return watch;
}

static int pool_on_socket_change(CURL *easy, curl_socket_t fd, int what, void *data, void *assigned)
{
    (void)easy;
    struct watch *watch = assigned;
    if (what != CURL_POLL_REMOVE) {
        watch = watch ? watch : watch_open(data, fd);
        int events =
            (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
        CHECK(uv_poll_start(&watch->poll, events, watch_on_ready) == 0);
    } else if (watch) {
        watch_close(watch);
    }
    return 0;
}

static void pool_on_timer(void *data)
{
    pool_act(data, CURL_SOCKET_TIMEOUT, 0);
}

static int pool_on_timer_change(CURLM *multi, long delay_ms, void *data)
{
    (void)multi;
    struct http_pool *pool = data;
    if (delay_ms < 0) {
        timer_stop(&pool->timer);
    } else {
        timer_start(&pool->timer, delay_ms);
    }
    return 0;
}

struct http_pool *http_pool_new(struct loop *loop)
{
    CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    struct http_pool *pool = memory_zeroed(1, sizeof *pool);
    pool->loop = loop;
    pool->multi = curl_multi_init();
    CHECK(pool->multi != NULL);
    timer_init(&pool->timer, loop, pool_on_timer, pool);
    list_init(&pool->watches);
    curl_multi_setopt(pool->multi, CURLMOPT_SOCKETFUNCTION, pool_on_socket_change);
    curl_multi_setopt(pool->multi, CURLMOPT_SOCKETDATA, pool);
    curl_multi_setopt(pool->multi, CURLMOPT_TIMERFUNCTION, pool_on_timer_change);
    curl_multi_setopt(pool->multi, CURLMOPT_TIMERDATA, pool);
    curl_multi_setopt(pool->multi, CURLMOPT_MAXCONNECTS, (long)HTTP_CONNECTIONS_MAX);
#if LIBCURL_VERSION_NUM >= 0x081400
    curl_multi_setopt(pool->multi, CURLMOPT_QUICK_EXIT, 1L); /* The pool owns the resolver. */
#endif
    curl_multi_setopt(pool->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, (long)HTTP_CONNECTIONS_MAX);
    return pool;
}

void http_pool_free(struct http_pool *pool)
{
    CHECK(pool->call_count == 0);
    curl_multi_cleanup(pool->multi);
    LIST_EACH (link, &pool->watches) {
        watch_close(CONTAINER_OF(link, struct watch, link));
    }
    timer_stop(&pool->timer);
    free(pool);
    curl_global_cleanup();
}

/* ---- Parsing ---- */

static bool url_check_text(struct slice url, struct error *err)
{
    for (size_t i = 0; i < url.size; i++) {
        if ((unsigned char)url.data[i] <= ' ' || url.data[i] == '\x7f') {
            return FAIL(err, ERROR_INVALID,
                        "the URL has a space or a control character at byte %zu; escape it", i + 1);
        }
    }
    return slice_starts_with(url, SLICE("http://")) || slice_starts_with(url, SLICE("https://")) ||
           FAIL(err, ERROR_INVALID, "the URL must begin with http:// or https://");
}

bool http_url_origin(struct slice url, struct buffer *origin, struct error *err)
{
    if (!url_check_text(url, err)) {
        return false;
    }
    char *text = memory_printf("%.*s", SLICE_ARGS(url));
    char *host = NULL;
    char *port = NULL;
    CURLU *parsed = curl_url();
    CHECK(parsed != NULL);
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, text, 0);
    code = code ? code : curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    code = code ? code : curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    if (code == CURLUE_OK) {
        buffer_printf(origin, "%.*s://%s:%s", (int)strcspn(text, ":"), text, host, port);
    }
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    free(text);
    return code == CURLUE_OK ||
           FAIL(err, ERROR_INVALID, "the URL is malformed: %s", curl_url_strerror(code));
}

bool http_date_parse(const char *text, int64_t *unix_seconds)
{
    *unix_seconds = curl_getdate(text, NULL);
    return *unix_seconds != -1;
}
