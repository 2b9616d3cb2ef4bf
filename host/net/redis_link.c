/* Looks a host up, tries each of its addresses, logs in, and then relays commands and replies. */
#include "net/redis_link.h"

#include <fcntl.h>

#include "base/budget.h"
#include "base/memory.h"
#include "net/redis_watch.h"

enum { LINK_CONNECT_MS = 3000 }; /* For each address, logging in included. */

enum { LINK_REPLY_BYTES_MAX = 64 * 1024 * 1024, LINK_REPLY_VALUES_MAX = 2000000 };

enum { LINK_KEPT_BYTES_MAX = 128 * 1024 }; /* Of a read buffer, between replies. */

/* Apart from its link, because a lookup that has begun cannot be stopped. */
struct address_lookup {
    uv_getaddrinfo_t request;
    struct redis_link *link; /* NULL once that is closed. */
};

struct redis_link {
    const struct redis_server *server;
    const struct redis_link_ops *ops;
    void *data;
    struct loop *loop;
    struct address_lookup *lookup;
    struct addrinfo *addresses;
    const struct addrinfo *next_address;
    struct timer connect_timer;
    redisAsyncContext *context; /* Its `data` is the link, until the link lets go of it. */

    /* These count what has been read since the last whole reply. */
    struct budget_reply reply;
    size_t reply_bytes;
    size_t reply_values;
};

static void link_end_reply(struct redis_link *link)
{
    budget_reply_end(&link->reply);
    link->reply_bytes = link->reply_values = 0;
}

/* hiredis may call back while it frees a context, or go on using it until a callback returns. */
static redisAsyncContext *link_let_go(struct redis_link *link)
{
    redisAsyncContext *context = link->context;
    link->context = NULL;
    timer_stop(&link->connect_timer);
    link_end_reply(link);
    if (context) {
        context->data = NULL;
    }
    return context;
}

static void link_hang_up(struct redis_link *link)
{
    redisAsyncContext *context = link_let_go(link);
    if (context) {
        redisAsyncFree(context);
    }
}

/* ---- Logging in ----
 *
 * Each step waits for the one before: a command sent behind a SELECT that failed would run in the
 * wrong database. A reply is NULL when the context is being freed. */

static void link_become_ready(struct redis_link *link)
{
    timer_stop(&link->connect_timer);
    link->ops->on_ready(link->data);
}

static void link_on_selected(redisAsyncContext *context, void *answer, void *unused)
{
    (void)unused;
    struct redis_link *link = context->data;
    const redisReply *reply = answer;
    if (link && reply && reply->type == REDIS_REPLY_ERROR) {
        struct error err;
        error_set(&err, ERROR_DENIED, "cannot use the URL's database %d: %s",
                  link->server->database, reply->str);
        link->ops->on_lost(link->data, &err);
    } else if (link && reply) {
        link_become_ready(link);
    }
}

static void link_select(struct redis_link *link)
{
    int database = link->server->database;
    if (database == 0) {
        link_become_ready(link);
        return;
    }
    int status = redisAsyncCommand(link->context, link_on_selected, NULL, "SELECT %d", database);
    CHECK(status == REDIS_OK);
}

static void link_on_authenticated(redisAsyncContext *context, void *answer, void *unused)
{
    (void)unused;
    struct redis_link *link = context->data;
    const redisReply *reply = answer;
    if (link && reply && reply->type == REDIS_REPLY_ERROR) {
        struct error err; /* Only the code is shown, since the rest may quote the arguments. */
        error_set(&err, ERROR_DENIED, "AUTH was refused (%.*s); check the URL's user and password",
                  (int)strcspn(reply->str, " "), reply->str);
        link->ops->on_lost(link->data, &err);
    } else if (link && reply) {
        link_select(link);
    }
}

static void link_authenticate(struct redis_link *link)
{
    struct slice user = link->server->user;
    struct slice password = link->server->password;
    int status = REDIS_OK;
    if (password.data == NULL) {
        link_select(link);
    } else if (user.data == NULL) {
        status = redisAsyncCommand(link->context, link_on_authenticated, NULL, "AUTH %b",
                                   password.data, password.size);
    } else {
        status = redisAsyncCommand(link->context, link_on_authenticated, NULL, "AUTH %b %b",
                                   user.data, user.size, password.data, password.size);
    }
    CHECK(status == REDIS_OK);
}

/* ---- Counting values ----
 *
 * A value of a few bytes becomes an object of about a hundred, so bytes alone would not bound the
 * memory of a long array. */

enum { LINK_VALUE_BYTES = 100 };

static redisReplyObjectFunctions own_makers;
static redisReplyObjectFunctions counting_makers;

static const redisReadTask *link_count_value(const redisReadTask *task)
{
    struct redis_link *link = ((redisAsyncContext *)task->privdata)->data;
    if (link) {
        link->reply_values++;
        budget_reply_grow(&link->reply, LINK_VALUE_BYTES);
    }
    return task;
}

static void *link_make_string(const redisReadTask *task, char *bytes, size_t size)
{
    return own_makers.createString(link_count_value(task), bytes, size);
}

static void *link_make_integer(const redisReadTask *task, long long value)
{
    return own_makers.createInteger(link_count_value(task), value);
}

static void *link_make_nil(const redisReadTask *task)
{
    return own_makers.createNil(link_count_value(task));
}

static void link_count_values(redisAsyncContext *context)
{
    redisReader *reader = context->c.reader;
    counting_makers = own_makers = *reader->fn;
    counting_makers.createString = link_make_string;
    counting_makers.createInteger = link_make_integer;
    counting_makers.createNil = link_make_nil;
    reader->fn = &counting_makers;
    reader->privdata = context;
}

/* ---- Connecting ---- */

static void link_try_next(struct redis_link *link, struct error *err);

static void link_on_connected(const redisAsyncContext *context, int status)
{
    struct redis_link *link = context->data;
    if (link && status == REDIS_OK) {
        link_authenticate(link);
    } else if (link) {
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "%s", context->c.errstr);
        link_let_go(link); /* hiredis frees it. */
        link_try_next(link, &err);
    }
}

static void link_on_disconnected(const redisAsyncContext *context, int status)
{
    (void)status;
    struct redis_link *link = context->data;
    if (link) {
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "the connection was lost: %s", context->c.errstr);
        link_let_go(link);
        link->ops->on_lost(link->data, &err);
    }
}

/* hiredis would hold a reply of any size. */
static void link_on_read(redisAsyncContext *context, size_t bytes)
{
    struct redis_link *link = context->data;
    if (link == NULL) {
        return;
    }
    if (!budget_reply_may_grow(&link->reply)) {
        redis_watch_hold(context, true);
        link->ops->on_held(link->data, true);
        return;
    }
    budget_reply_grow(&link->reply, bytes);
    link->reply_bytes += bytes;
    struct error err;
    if (link->reply_bytes > LINK_REPLY_BYTES_MAX) {
        error_set(&err, ERROR_TOO_LARGE,
                  "a reply was over %d MiB, so the connection was closed; read it in parts",
                  LINK_REPLY_BYTES_MAX >> 20);
    } else if (link->reply_values > LINK_REPLY_VALUES_MAX) {
        error_set(&err, ERROR_TOO_LARGE,
                  "a reply had over %d values, so the connection was closed; read it in parts",
                  LINK_REPLY_VALUES_MAX);
    } else {
        return;
    }
    link_hang_up(link);
    link->ops->on_lost(link->data, &err);
}

static void link_on_memory(void *data)
{
    struct redis_link *link = data;
    redis_watch_hold(link->context, false);
    link->ops->on_held(link->data, false);
}

static void link_on_connect_timer(void *data)
{
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "no answer in %ds", LINK_CONNECT_MS / 1000);
    link_hang_up(data);
    link_try_next(data, &err);
}

/* hiredis gets the address in digits: it would look a name up on this thread. */
static bool link_connect(struct redis_link *link, const struct addrinfo *address, struct error *err)
{
    char digits[NI_MAXHOST];
    int status = getnameinfo(address->ai_addr, address->ai_addrlen, digits, sizeof digits, NULL, 0,
                             NI_NUMERICHOST);
    if (status != 0) {
        return FAIL(err, ERROR_UNAVAILABLE, "%s", gai_strerror(status));
    }
    redisAsyncContext *context = redisAsyncConnect(digits, link->server->port);
    CHECK(context != NULL);
    bool ok = context->err ? FAIL(err, ERROR_UNAVAILABLE, "%s", context->c.errstr)
                           : redis_watch_attach(context, link->loop, link_on_read, err);
    if (!ok) {
        redisAsyncFree(context);
        return false;
    }
    (void)fcntl(context->c.fd, F_SETFD, FD_CLOEXEC); /* No child program may inherit the login. */
    link->context = context;
    context->data = link;
    link_count_values(context);
    redisAsyncSetConnectCallback(context, link_on_connected);
    redisAsyncSetDisconnectCallback(context, link_on_disconnected);
    timer_start(&link->connect_timer, LINK_CONNECT_MS);
    return true;
}

/* `err` is why the last try failed. */
static void link_try_next(struct redis_link *link, struct error *err)
{
    while (link->next_address) {
        const struct addrinfo *address = link->next_address;
        link->next_address = address->ai_next;
        if (link_connect(link, address, err)) {
            return;
        }
    }
    error_wrap(err, "cannot connect");
    link->ops->on_lost(link->data, err);
}

static void link_on_looked_up(uv_getaddrinfo_t *request, int status, struct addrinfo *addresses)
{
    struct address_lookup *lookup = CONTAINER_OF(request, struct address_lookup, request);
    struct redis_link *link = lookup->link;
    free(lookup);
    if (link == NULL) {
        uv_freeaddrinfo(addresses);
        return;
    }
    link->lookup = NULL;
    link->next_address = link->addresses = addresses;
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "looking up the host: %s",
              uv_strerror(status < 0 ? status : UV_EAI_NODATA));
    link_try_next(link, &err);
}

struct redis_link *redis_link_open(struct loop *loop, const struct redis_server *server,
                                   const struct redis_link_ops *ops, void *data)
{
    struct redis_link *link = memory_alloc(sizeof *link);
    *link = (struct redis_link){.server = server, .ops = ops, .data = data, .loop = loop};
    timer_init(&link->connect_timer, loop, link_on_connect_timer, link);
    /* Subscriptions share a link, so all links count as one owner. */
    budget_reply_init(&link->reply, ops, loop, link_on_memory, link);
    link->lookup = memory_zeroed(1, sizeof *link->lookup);
    link->lookup->link = link;
    /* libuv refuses only a name that is empty, too long or not text. */
    CHECK(uv_getaddrinfo(loop_uv(loop), &link->lookup->request, link_on_looked_up, server->host,
                         NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}) == 0);
    return link;
}

void redis_link_close(struct redis_link *link)
{
    if (link->lookup) {
        link->lookup->link = NULL;
        uv_cancel((uv_req_t *)&link->lookup->request);
    }
    link_hang_up(link);
    uv_freeaddrinfo(link->addresses);
    free(link);
}

/* ---- Commands ---- */

/* hiredis would keep a large reply's buffer until the next one begins. The buffer is exchanged with
 * another reader's, since the functions that free it differ between versions. */
static void reader_shrink(redisReader *reader)
{
    redisReader *fresh = redisReaderCreate();
    CHECK(fresh != NULL);
    CHECK(redisReaderFeed(fresh, reader->buf + reader->pos, reader->len - reader->pos) == REDIS_OK);
    char *large = reader->buf;
    reader->buf = fresh->buf;
    reader->len = fresh->len;
    reader->pos = 0;
    fresh->buf = large;
    redisReaderFree(fresh);
}

static void link_on_reply(redisAsyncContext *context, void *reply, void *unused)
{
    (void)unused;
    struct redis_link *link = context->data;
    if (link && reply) {
        if (link->reply_bytes > LINK_KEPT_BYTES_MAX) {
            reader_shrink(context->c.reader);
        }
        link_end_reply(link);
        link->ops->on_reply(link->data, reply);
    }
}

void redis_link_send(struct redis_link *link, struct slice command)
{
    int status =
        redisAsyncFormattedCommand(link->context, link_on_reply, NULL, command.data, command.size);
    CHECK(status == REDIS_OK);
}
