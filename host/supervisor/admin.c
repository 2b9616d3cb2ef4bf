/* Runs libmicrohttpd on the loop: its epoll descriptor and its timeout say when it has work. */
#include "supervisor/admin.h"

#include <fcntl.h>

#include <microhttpd.h>

#include "base/buffer.h"
#include "base/descriptors.h"
#include "base/list.h"
#include "base/memory.h"
#include "supervisor/admin_access.h"
#include "supervisor/dashboard.h"

enum { ADMIN_CLIENTS_MAX = 256, ADMIN_IDLE_TIMEOUT_S = 10, ADMIN_REFRESH_TIMEOUT_MS = 250 };

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct admin {
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    struct timer run_timer;
    struct timer refresh_deadline;
    struct list waiting; /* Suspended requests. */
    struct list clients; /* Those that may be evicted, with the longest silent first. */
    size_t client_count;
    size_t clients_max;
    const char *token;
    const struct admin_source *source;
    void *data;
};

struct admin_client {
    struct list link;
    int fd;
    bool is_listed;
};

struct admin_request {
    struct list link;
    struct MHD_Connection *connection;
    bool refreshed;
};

/* ---- Pages ---- */

static unsigned admin_render_healthz(struct admin *admin, bool is_trusted, struct buffer *body)
{
    (void)is_trusted;
    int wedged = admin->source->find_wedged(admin->data);
    if (wedged >= 0) {
        buffer_printf(body, "worker %d has stopped answering\n", wedged);
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    buffer_append(body, SLICE("healthy\n"));
    return MHD_HTTP_OK;
}

static unsigned admin_render_readyz(struct admin *admin, bool is_trusted, struct buffer *body)
{
    (void)is_trusted;
    bool ready = admin->source->is_ready(admin->data);
    buffer_append(body, ready ? SLICE("ready\n") : SLICE("not ready\n"));
    return ready ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static unsigned admin_render_status(struct admin *admin, bool is_trusted, struct buffer *body)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *status = admin->source->status(admin->data, doc);
    if (!is_trusted) {
        admin->source->redact(admin->data, status, doc);
    }
    char *json = yyjson_mut_val_write(status, YYJSON_WRITE_ALLOW_INVALID_UNICODE, NULL);
    CHECK(json);
    buffer_printf(body, "%s\n", json);
    free(json);
    yyjson_mut_doc_free(doc);
    return MHD_HTTP_OK;
}

static unsigned admin_render_metrics(struct admin *admin, bool is_trusted, struct buffer *body)
{
    (void)is_trusted;
    admin->source->write_metrics(admin->data, body);
    return MHD_HTTP_OK;
}

static const struct page {
    const char *path;
    const char *content_type;
    /* Returns the HTTP status. Only a trusted caller may be given text from a payload. */
    unsigned (*render)(struct admin *admin, bool is_trusted, struct buffer *body);
} pages[] = {
    {"/healthz", PLAIN_TEXT, admin_render_healthz},
    {"/readyz", PLAIN_TEXT, admin_render_readyz},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", admin_render_metrics},
    {"/status", "application/json", admin_render_status},
};

static const struct page *page_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (strcmp(pages[i].path, path) == 0) {
            return &pages[i];
        }
    }
    return NULL;
}

/* ---- Connections: a new one displaces the longest silent, so a probe always gets in ---- */

static void admin_unlist(struct admin *admin, struct admin_client *client)
{
    if (client->is_listed) {
        client->is_listed = false;
        list_remove(&client->link);
        admin->client_count--;
    }
}

static void admin_list(struct admin *admin, struct admin_client *client)
{
    admin_unlist(admin, client);
    if (admin->client_count >= admin->clients_max) {
        struct admin_client *oldest = CONTAINER_OF(admin->clients.next, struct admin_client, link);
        admin_unlist(admin, oldest);
        (void)shutdown(oldest->fd, SHUT_RDWR); /* The library then finds it ended. */
    }
    client->is_listed = true;
    list_append(&admin->clients, &client->link);
    admin->client_count++;
}

static struct admin_client *admin_client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void admin_on_connection(void *data, struct MHD_Connection *connection, void **state,
                                enum MHD_ConnectionNotificationCode what)
{
    struct admin_client *client = *state;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = client = memory_zeroed(1, sizeof *client);
        client->fd =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        admin_list(data, client);
    } else {
        admin_unlist(data, client);
        free(client);
    }
}

/* ---- Requests ---- */

static enum MHD_Result admin_on_header(void *data, enum MHD_ValueKind kind, const char *name,
                                       const char *value)
{
    (void)kind, (void)value;
    struct admin_caller *caller = data;
    caller->is_proxied = caller->is_proxied || admin_access_is_proxy_header(name);
    return MHD_YES;
}

static bool admin_trusts(const struct admin *admin, struct MHD_Connection *connection)
{
    struct admin_caller caller = {
        .peer =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
        .host = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_HOST),
        .authorization =
            MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION),
    };
    (void)MHD_get_connection_values(connection, MHD_HEADER_KIND, admin_on_header, &caller);
    return admin_access_is_trusted(&caller, admin->token);
}

static enum MHD_Result admin_respond(struct MHD_Connection *connection, unsigned code,
                                     const char *content_type, struct slice body)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(response, "Content-Security-Policy", DASHBOARD_SECURITY_POLICY);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* Called with the headers, with any body, when the request is whole, and again on resuming. */
static enum MHD_Result admin_on_request(void *data, struct MHD_Connection *connection,
                                        const char *path, const char *method, const char *version,
                                        const char *upload, size_t *upload_bytes, void **state)
{
    (void)version, (void)upload;
    struct admin *admin = data;
    const struct page *page = page_find(path);
    struct dashboard_file file = {0};
    if (page == NULL && !dashboard_find(path, &file)) {
        return admin_respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT,
                             SLICE("no such page; try /status\n"));
    }
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return admin_respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT,
                             SLICE("this server only reads; use GET\n"));
    }
    struct admin_request *request = *state;
    if (request == NULL) {
        *state = request = memory_alloc(sizeof *request);
        *request = (struct admin_request){.connection = connection};
        return MHD_YES;
    }
    if (*upload_bytes > 0) {
        *upload_bytes = 0;
        return MHD_YES;
    }
    if (page == NULL) {
        return admin_respond(connection, MHD_HTTP_OK, file.content_type, file.contents);
    }
    if (!request->refreshed && admin->source->refresh(admin->data)) {
        admin_unlist(admin, admin_client_of(connection)); /* It is waiting for us. */
        MHD_suspend_connection(connection);
        list_append(&admin->waiting, &request->link);
        if (!timer_is_running(&admin->refresh_deadline)) {
            timer_start(&admin->refresh_deadline, ADMIN_REFRESH_TIMEOUT_MS);
        }
        return MHD_YES;
    }
    admin_list(admin, admin_client_of(connection));
    struct buffer body = {0};
    unsigned code = page->render(admin, admin_trusts(admin, connection), &body);
    enum MHD_Result result =
        admin_respond(connection, code, page->content_type, buffer_slice(&body));
    buffer_free(&body);
    return result;
}

static void admin_on_request_ended(void *data, struct MHD_Connection *connection, void **state,
                                   enum MHD_RequestTerminationCode reason)
{
    (void)data, (void)connection, (void)reason;
    free(*state);
    *state = NULL;
}

void admin_refreshed(struct admin *admin)
{
    timer_stop(&admin->refresh_deadline);
    for (struct list *link; (link = list_shift(&admin->waiting));) {
        struct admin_request *request = CONTAINER_OF(link, struct admin_request, link);
        request->refreshed = true;
        MHD_resume_connection(request->connection);
        timer_soon(&admin->run_timer);
    }
}

static void admin_on_refresh_deadline(void *data)
{
    admin_refreshed(data);
}

/* ---- The server ---- */

static void admin_run(void *data)
{
    struct admin *admin = data;
    MHD_run(admin->daemon);
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (MHD_get_timeout(admin->daemon, &timeout_ms) == MHD_YES) {
        timer_start(&admin->run_timer, (int64_t)timeout_ms);
    } else {
        timer_stop(&admin->run_timer);
    }
}

static void admin_on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    admin_run(poll->data);
}

struct admin *admin_open(struct loop *loop, const struct listener *listener, const char *token,
                         const struct admin_source *source, void *data, struct error *err)
{
    struct admin *admin = memory_alloc(sizeof *admin);
    *admin = (struct admin){.token = token, .source = source, .data = data};
    list_init(&admin->clients);
    /* Clients must leave the supervisor the descriptors with which it starts workers. */
    size_t share = (size_t)descriptors_limit() / 4;
    admin->clients_max = share < ADMIN_CLIENTS_MAX ? share : ADMIN_CLIENTS_MAX;
    const struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fcntl(listener->fd, F_DUPFD_CLOEXEC, 0), NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)admin->clients_max * 2, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, ADMIN_IDLE_TIMEOUT_S, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)admin_on_request_ended, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)admin_on_connection, admin},
        {MHD_OPTION_END, 0, NULL},
    };
    if (options[0].value >= 0) {
        admin->daemon =
            MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
                             admin_on_request, admin, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    }
    if (admin->daemon == NULL) {
        free(admin);
        error_set(err, ERROR_FAILED, "cannot start the admin server on %s", listener->address);
        return NULL;
    }
    list_init(&admin->waiting);
    timer_init(&admin->run_timer, loop, admin_run, admin);
    timer_init(&admin->refresh_deadline, loop, admin_on_refresh_deadline, admin);
    timer_soon(&admin->run_timer);

    int epoll_fd = MHD_get_daemon_info(admin->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    CHECK(uv_poll_init(loop_uv(loop), &admin->poll, epoll_fd) == 0);
    admin->poll.data = admin;
    uv_poll_start(&admin->poll, UV_READABLE, admin_on_readable);
    return admin;
}

static void admin_on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void admin_close(struct admin *admin)
{
    admin_refreshed(admin); /* The library refuses to stop with connections suspended. */
    timer_stop(&admin->run_timer);
    uv_close((uv_handle_t *)&admin->poll, admin_on_closed);
    MHD_stop_daemon(admin->daemon);
}
