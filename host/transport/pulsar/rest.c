/* Calls beyond a few at once wait their turn, so that a topic of many partitions is no flood. */
#include "transport/pulsar/rest.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/ascii.h"
#include "base/memory.h"
#include "net/http.h"

enum {
    REST_RUNNING_MAX = 16,
    REST_CONNECT_MS = 3000,
    REST_TIMEOUT_MS = 15000,
    REST_REDIRECTS_MAX = 10,
    REST_BODY_BYTES_MAX = 64 * 1024 * 1024,
    CLOCK_DRIFT_MS_PER_MS = 2000, /* One in this many: the most that NTP slews a clock by. */
};

enum {
    HTTP_REDIRECT = 300,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
};

/* ---- Clocks ---- */

void server_clock_read(struct server_clock *clock, int64_t date_ms, int64_t sent_ms,
                       int64_t answered_ms, int64_t now_ms)
{
    int64_t min = date_ms - answered_ms - 1;
    int64_t max = date_ms + 1000 - sent_ms;
    int64_t drift_ms = now_ms / CLOCK_DRIFT_MS_PER_MS - clock->read_ms / CLOCK_DRIFT_MS_PER_MS;
    int64_t known_min = clock->ahead_ms_min - drift_ms;
    int64_t known_max = clock->ahead_ms_max + drift_ms;
    bool agrees = clock->read_ms != 0 && known_min <= max && min <= known_max;
    clock->ahead_ms_min = agrees && known_min > min ? known_min : min;
    clock->ahead_ms_max = agrees && known_max < max ? known_max : max;
    clock->read_ms = now_ms;
}

static struct server_clock *pulsar_clock_of(struct pulsar *pulsar, const char *url)
{
    struct buffer origin = {0};
    struct error ignored; /* It has been called. */
    (void)http_url_origin(slice_of(url), &origin, &ignored);
    struct server_clock *found = NULL;
    LIST_EACH (member, &pulsar->clocks) {
        struct server_clock *clock = CONTAINER_OF(member, struct server_clock, member);
        found = strcmp(clock->origin, buffer_string(&origin)) == 0 ? clock : found;
    }
    if (found == NULL) {
        found = memory_zeroed(1, sizeof *found + origin.size + 1);
        memcpy(found->origin, buffer_string(&origin), origin.size);
        list_append(&pulsar->clocks, &found->member);
    }
    buffer_free(&origin);
    return found;
}

/* ---- Answers ---- */

/* NULL if there is none. The caller frees it. */
static char *response_header(const struct http_response *response, struct slice name)
{
    for (struct slice rest = response->headers; rest.data;) {
        struct slice value = slice_take(&rest, '\n');
        if (ascii_equal(slice_take(&value, ':'), name) && value.data) {
            char *text = memory_printf("%.*s", SLICE_ARGS(value));
            size_t blanks = strspn(text, " \t");
            text[strcspn(text, "\r")] = '\0';
            return memmove(text, text + blanks, strlen(text + blanks) + 1);
        }
    }
    return NULL;
}

static void call_read_clock(struct rest_call *call, const struct http_response *response)
{
    struct loop *loop = call->pulsar->loop;
    char *date = response_header(response, SLICE("date"));
    int64_t seconds = 0;
    if (date && http_date_parse(date, &seconds)) {
        struct server_clock *clock = pulsar_clock_of(call->pulsar, call->path);
        server_clock_read(clock, seconds * 1000, call->sent_ms, loop_wall_ms(loop),
                          loop_now_ms(loop));
        call->clock = clock;
    }
    free(date);
}

static void status_describe(int status, yyjson_val *body, struct error *err)
{
    const char *reason = yyjson_get_str(yyjson_obj_get(body, "reason"));
    reason = reason ? reason + strspn(reason, "\n -") : "";
    /* Only its words tell a topic that is moving, or a subscription that another call is making,
     * from a lasting refusal. */
    bool is_passing = status == HTTP_TOO_MANY || strstr(reason, "find owner") ||
                      strstr(reason, "Subscription Busy");
    enum error_code code = ERROR_UNAVAILABLE;
    if (status == HTTP_NOT_FOUND) {
        code = ERROR_MISSING;
    } else if (status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN) {
        code = ERROR_DENIED;
    } else if (status >= HTTP_BAD_REQUEST && status < HTTP_SERVER_ERROR && !is_passing) {
        code = ERROR_INVALID;
    }
    error_set(err, code, "Pulsar's admin API answered with status %d%s%s%.*s", status,
              code == ERROR_DENIED ? ", so check the login and its role's permissions" : "",
              *reason ? ": " : "", (int)strcspn(reason, "\n"), reason);
}

/* ---- Calls ---- */

static void call_on_response(void *data, const struct http_response *response,
                             const struct error *cause);

/* `path` is the whole URL from here on. */
static void call_send(struct rest_call *call)
{
    struct pulsar *pulsar = call->pulsar;
    struct slice token = pulsar_config_token(&pulsar->config);
    struct buffer headers = {0};
    bool is_partitioned = call->body && strstr(call->body, "\"partitions\":");
    buffer_printf(&headers, "content-type: application/%sjson%c",
                  is_partitioned ? "vnd.partitioned-topic-metadata+" : "", 0);
    if (token.data) {
        buffer_printf(&headers, "authorization: Bearer %.*s%c", SLICE_ARGS(token), 0);
    }
    struct http_request request = {
        .method = call->method,
        .url = call->path,
        .headers = buffer_slice(&headers),
        .body = slice_of(call->body),
        .ca_file = pulsar->config.tls.ca_file,
        .cert_file = pulsar->config.tls.cert_file,
        .key_file = pulsar->config.tls.key_file,
        .is_direct = true,
        .connect_timeout_ms = REST_CONNECT_MS,
        .timeout_ms = REST_TIMEOUT_MS,
        .owner = pulsar,
        .body_bytes_max = REST_BODY_BYTES_MAX,
    };
    pulsar->http = pulsar->http ? pulsar->http : http_pool_new(pulsar->loop);
    call->sent_ms = loop_wall_ms(pulsar->loop);
    call->http = http_call_start(pulsar->http, &request, call_on_response, call);
    buffer_free(&headers);
}

static void pulsar_start_calls(struct pulsar *pulsar)
{
    while (pulsar->running_call_count < REST_RUNNING_MAX &&
           !list_is_empty(&pulsar->waiting_calls)) {
        struct rest_call *call =
            CONTAINER_OF(list_shift(&pulsar->waiting_calls), struct rest_call, member);
        char *path = call->path;
        call->base = pulsar_address(pulsar, SERVICE_ADMIN);
        call->path = memory_printf("%s/admin/v2/%s", call->base, path);
        free(path);
        pulsar->running_call_count++;
        call_send(call);
    }
}

void rest_cancel(struct rest_call *call)
{
    struct pulsar *pulsar = call->pulsar;
    if (pulsar == NULL) {
        return;
    }
    if (call->http) {
        http_call_cancel(call->http);
    }
    pulsar->running_call_count -= call->base != NULL;
    list_remove(&call->member);
    free(call->path);
    free(call->body);
    call->pulsar = NULL;
    pulsar_start_calls(pulsar);
}

/* The token goes along, as it does with Pulsar's own clients, but never from https to http. */
static bool call_follow(struct rest_call *call, const struct http_response *response)
{
    char *url = response_header(response, SLICE("location"));
    struct buffer origin = {0};
    struct error ignored;
    bool may_follow = url && http_url_origin(slice_of(url), &origin, &ignored) &&
                      call->redirect_count++ < REST_REDIRECTS_MAX &&
                      (ascii_starts_with(slice_of(url), SLICE("https:")) ||
                       !ascii_starts_with(slice_of(call->path), SLICE("https:")));
    buffer_free(&origin);
    free(may_follow ? call->path : url);
    if (may_follow) {
        call->path = url;
        call_send(call);
    }
    return may_follow;
}

static void call_on_response(void *data, const struct http_response *response,
                             const struct error *cause)
{
    struct rest_call *call = data;
    struct error err;
    yyjson_doc *doc = NULL;
    call->http = NULL;
    if (call->redirect_count == 0) {
        pulsar_note_health(call->pulsar, SERVICE_ADMIN, call->base, cause);
    }
    if (response == NULL) {
        error_set(&err, ERROR_UNAVAILABLE, "Pulsar's admin API: %s", cause->message);
    } else if (response->status / 100 == HTTP_REDIRECT / 100 && call_follow(call, response)) {
        return;
    } else {
        call->status = response->status;
        call_read_clock(call, response);
        doc = yyjson_read(response->body.data, response->body.size, 0);
        status_describe(call->status, yyjson_doc_get_root(doc), &err);
    }
    bool ok = response && response->status < HTTP_REDIRECT;
    rest_cancel(call);
    call->done(call, ok ? yyjson_doc_get_root(doc) : NULL, ok ? NULL : &err);
    yyjson_doc_free(doc);
}

void rest_start(struct rest_call *call, struct pulsar *pulsar, rest_callback *done,
                const char *method, const char *body, const char *path_format, ...)
{
    rest_cancel(call);
    *call = (struct rest_call){.pulsar = pulsar,
                               .done = done,
                               .method = method,
                               .body = body ? memory_strdup(body) : NULL};
    va_list arguments;
    va_start(arguments, path_format);
    CHECK(vasprintf(&call->path, path_format, arguments) >= 0);
    va_end(arguments);
    list_append(&pulsar->waiting_calls, &call->member);
    pulsar_start_calls(pulsar);
}

/* The broker decodes it twice. */
char *rest_escape(const char *subscription)
{
    struct buffer text = {0};
    for (const unsigned char *at = (const unsigned char *)subscription; *at; at++) {
        buffer_printf(&text, isalnum(*at) || *at == '-' || *at == '_' ? "%c" : "%%25%02X", *at);
    }
    return (char *)buffer_string(&text);
}

void rest_close(struct pulsar *pulsar)
{
    CHECK(pulsar->running_call_count == 0);
    if (pulsar->http) {
        http_pool_free(pulsar->http);
    }
    for (struct list *member; (member = list_shift(&pulsar->clocks));) {
        free(CONTAINER_OF(member, struct server_clock, member));
    }
}
