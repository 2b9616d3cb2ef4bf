/* Queues calls for their connections, matches replies to them, and reconnects. */
#include "net/redis.h"

#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    POOL_CLIENTS_MAX = 256,
    CLIENT_CALLS_MAX = 65536,
    CLIENT_BYTES_MAX = 64 * 1024 * 1024,
    CLIENT_IDLE_MS = 60000,
    SILENCE_MS_MIN = 2000,
    BACKOFF_MS_MIN = 50,
    BACKOFF_MS_MAX = 2000,
    FAILOVER_LOG_MS = 60000,
};

struct redis_pool {
    struct loop *loop;
    struct list clients;
    size_t client_count;
};

struct redis_client {
    struct list pool_link;
    struct redis_pool *pool;
    struct slice identity;
    struct redis_server server;
    int64_t timeout_ms;

    struct redis_link *link; /* NULL between connections. */
    bool is_ready;
    bool is_held;           /* The link waits for memory. */
    bool is_retiring;       /* The link takes no more commands, and closes after its last reply. */
    int64_t quiet_until_ms; /* No failover is logged before this. */
    int64_t backoff_ms;     /* 0 unless there has been a failure since the last reply. */
    struct timer backoff;
    struct timer silence; /* Runs while a reply is owed. */
    struct timer idle;

    struct list unsent;
    struct list sent; /* One for each reply that is owed, in order, wanted or not. */
    size_t call_count;
    size_t call_bytes;
    char text[]; /* What `identity` and `server` point to. */
};

struct redis_call {
    struct list link;
    struct redis_client *client;
    redis_callback *done; /* NULL once its caller has gone. */
    void *data;
    struct timer deadline;
    int64_t left_ms; /* Until the deadline, while that is stopped. */
    bool is_sent;
    size_t command_bytes;
    char command[];
};

/* ---- Calls ---- */

static struct redis_call *call_of(struct list *link)
{
    return CONTAINER_OF(link, struct redis_call, link);
}

static void call_free(struct redis_call *call)
{
    call->client->call_count--;
    call->client->call_bytes -= call->command_bytes;
    timer_stop(&call->deadline);
    list_remove(&call->link);
    free(call);
}

static void call_finish(struct redis_call *call, const redisReply *reply, const struct error *err)
{
    redis_callback *done = call->done;
    void *data = call->data;
    call_free(call);
    if (done) {
        done(data, reply, err);
    }
}

static const char *call_fate(const struct redis_call *call)
{
    return call->is_sent ? "the command may have run" : "the command was not sent";
}

/* One that was sent keeps its place, or its reply would go to the call behind it. */
void redis_call_cancel(struct redis_call *call)
{
    if (call->is_sent) {
        call->done = NULL;
        timer_stop(&call->deadline);
    } else {
        call_free(call);
    }
}

/* Stops the deadline of a call that has been sent while its client is held, and starts it again. */
static void call_set_clock(struct redis_call *call)
{
    if (call->client->is_held && timer_is_running(&call->deadline)) {
        call->left_ms = call->deadline.due_ms - loop_now_ms(call->client->pool->loop);
        timer_stop(&call->deadline);
    } else if (!call->client->is_held && call->done) {
        timer_start(&call->deadline, call->left_ms);
    }
}

static void call_on_deadline(void *data)
{
    struct redis_call *call = data;
    redis_callback *done = call->done;
    void *done_data = call->data;
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "timed out after %gs; %s",
              (double)call->client->timeout_ms / 1000, call_fate(call));
    redis_call_cancel(call);
    done(done_data, NULL, &err);
}

/* ---- Clients ---- */

/* Longer than a call waits, so that one slow command does not cost the others their connection. */
static int64_t client_silence_ms(const struct redis_client *client)
{
    return 2 * client->timeout_ms > SILENCE_MS_MIN ? 2 * client->timeout_ms : SILENCE_MS_MIN;
}

static void client_send(struct redis_client *client, struct redis_call *call)
{
    if (list_is_empty(&client->sent)) {
        timer_start(&client->silence, client_silence_ms(client));
    }
    call->is_sent = true;
    list_append(&client->sent, &call->link);
    if (client->is_held) {
        call_set_clock(call);
    }
    redis_link_send(client->link, (struct slice){call->command, call->command_bytes});
}

static void client_on_ready(void *data)
{
    struct redis_client *client = data;
    client->is_ready = true;
    for (struct list *link; (link = list_shift(&client->unsent));) {
        client_send(client, call_of(link));
    }
}

/* The server is not to blame for a wait for memory, so no timeout runs during one. */
static void client_on_held(void *data, bool is_held)
{
    struct redis_client *client = data;
    client->is_held = is_held;
    LIST_EACH (link, &client->sent) {
        call_set_clock(call_of(link));
    }
    if (is_held) {
        timer_stop(&client->silence);
    } else {
        timer_start(&client->silence, client_silence_ms(client));
    }
}

static void client_hang_up(struct redis_client *client)
{
    redis_link_close(client->link);
    client->link = NULL;
    client->is_ready = false;
    client->is_held = false;
    client->is_retiring = false;
    timer_stop(&client->silence);
}

/* What a server says once it is no longer the primary, or is a primary that has been cut off. A
 * failover leaves its connections open, so only a new one can reach its successor. */
static const char *reply_failover_code(const redisReply *reply)
{
    static const char *const codes[] = {"READONLY ", "MASTERDOWN ", "LOADING ", "NOREPLICAS "};
    if (reply->type != REDIS_REPLY_ERROR) {
        return NULL;
    }
    struct slice text = {reply->str, reply->len};
    /* Before Redis 7, what a script met is quoted inside an error of its own. */
    bool is_wrapped = slice_starts_with(text, SLICE("ERR Error running script"));
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (is_wrapped ? strstr(reply->str, codes[i]) != NULL
                       : slice_starts_with(text, slice_of(codes[i]))) {
            return codes[i];
        }
    }
    return NULL;
}

static void client_retire_link(struct redis_client *client, const char *code)
{
    int64_t now_ms = loop_now_ms(client->pool->loop);
    client->is_retiring = true;
    if (now_ms >= client->quiet_until_ms) {
        client->quiet_until_ms = now_ms + FAILOVER_LOG_MS;
        LOG(LOG_WARN, "Redis may have failed over; connecting again",
            log_text("host", client->server.host), log_integer("port", client->server.port),
            log_slice("reply", (struct slice){code, strlen(code) - 1}));
    }
}

static void client_on_reply(void *data, const redisReply *reply)
{
    struct redis_client *client = data;
    struct list *link = list_shift(&client->sent);
    CHECK(link != NULL);
    const char *failover = reply_failover_code(reply);
    if (failover) {
        client_retire_link(client, failover);
    }
    if (!list_is_empty(&client->sent)) {
        timer_start(&client->silence, client_silence_ms(client));
    } else if (client->is_retiring) {
        client_hang_up(client);
        timer_start(&client->backoff, BACKOFF_MS_MIN);
    } else {
        timer_stop(&client->silence);
    }
    if (client->backoff_ms > 0) {
        client->backoff_ms = 0;
        LOG(LOG_INFO, "Redis answers again", log_text("host", client->server.host),
            log_integer("port", client->server.port));
    }
    call_finish(call_of(link), reply, NULL);
}

static void client_on_lost(void *data, const struct error *cause)
{
    struct redis_client *client = data;
    /* The calls are set apart, since their callbacks may start others. */
    struct list failed;
    list_init(&failed);
    struct list *queue = client->is_ready ? &client->sent : &client->unsent;
    for (struct list *link; (link = list_shift(queue));) {
        list_append(&failed, link);
    }
    client_hang_up(client);
    if (list_is_empty(&failed)) {
        return; /* Servers close idle connections. */
    }

    if (client->backoff_ms == 0) {
        LOG(LOG_WARN, "Redis is unavailable", log_text("host", client->server.host),
            log_integer("port", client->server.port), log_text("cause", cause->message));
    }
    int64_t next_ms = client->backoff_ms == 0 ? BACKOFF_MS_MIN : 2 * client->backoff_ms;
    client->backoff_ms = next_ms < BACKOFF_MS_MAX ? next_ms : BACKOFF_MS_MAX;
    timer_start(&client->backoff, client->backoff_ms);
    for (struct list *link; (link = list_shift(&failed));) {
        struct error err;
        error_set(&err, cause->code, "%s; %s", cause->message, call_fate(call_of(link)));
        call_finish(call_of(link), NULL, &err);
    }
}

/* A server that has vanished sends no reset, and TCP would wait for many minutes. */
static void client_on_silence(void *data)
{
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "the connection was silent for %gs, and was closed",
              (double)client_silence_ms(data) / 1000);
    client_on_lost(data, &err);
}

static void client_connect_if_due(void *data)
{
    static const struct redis_link_ops ops = {client_on_ready, client_on_reply, client_on_held,
                                              client_on_lost};
    struct redis_client *client = data;
    if (!client->link && !timer_is_running(&client->backoff) && !list_is_empty(&client->unsent)) {
        client->link = redis_link_open(client->pool->loop, &client->server, &ops, client);
    }
}

static void client_free(struct redis_client *client)
{
    CHECK(list_is_empty(&client->unsent));
    LIST_EACH (link, &client->sent) {
        CHECK(call_of(link)->done == NULL);
        call_free(call_of(link));
    }
    if (client->link) {
        redis_link_close(client->link);
    }
    timer_stop(&client->backoff);
    timer_stop(&client->silence);
    timer_stop(&client->idle);
    list_remove(&client->pool_link);
    client->pool->client_count--;
    free(client);
}

static void client_on_idle(void *data)
{
    struct redis_client *client = data;
    if (client->call_count == 0) {
        client_free(client);
    } else {
        timer_start(&client->idle, CLIENT_IDLE_MS);
    }
}

static struct redis_client *client_new(struct redis_pool *pool, const struct redis_request *request)
{
    const struct redis_server *server = &request->server;
    struct slice host = {server->host, strlen(server->host) + 1};
    size_t bytes = request->identity.size + host.size + server->user.size + server->password.size;
    struct redis_client *client = memory_zeroed(1, sizeof *client + bytes);
    char *text = client->text;
    client->pool = pool;
    client->identity = slice_copy(request->identity, &text);
    client->server = *server;
    client->server.host = slice_copy(host, &text).data;
    client->server.user = slice_copy(server->user, &text);
    client->server.password = slice_copy(server->password, &text);
    client->timeout_ms = request->timeout_ms;
    timer_init(&client->backoff, pool->loop, client_connect_if_due, client);
    timer_init(&client->silence, pool->loop, client_on_silence, client);
    timer_init(&client->idle, pool->loop, client_on_idle, client);
    list_init(&client->unsent);
    list_init(&client->sent);
    list_append(&pool->clients, &client->pool_link);
    pool->client_count++;
    return client;
}

/* ---- The pool ---- */

struct redis_pool *redis_pool_new(struct loop *loop)
{
    struct redis_pool *pool = memory_zeroed(1, sizeof *pool);
    pool->loop = loop;
    list_init(&pool->clients);
    return pool;
}

void redis_pool_free(struct redis_pool *pool)
{
    LIST_EACH (link, &pool->clients) {
        client_free(CONTAINER_OF(link, struct redis_client, pool_link));
    }
    free(pool);
}

static struct redis_client *pool_client(struct redis_pool *pool,
                                        const struct redis_request *request)
{
    LIST_EACH (link, &pool->clients) {
        struct redis_client *client = CONTAINER_OF(link, struct redis_client, pool_link);
        if (slice_equal(client->identity, request->identity)) {
            return client;
        }
    }
    return pool->client_count < POOL_CLIENTS_MAX ? client_new(pool, request) : NULL;
}

struct redis_call *redis_call_start(struct redis_pool *pool, const struct redis_request *request,
                                    redis_callback *done, void *data, struct error *err)
{
    struct redis_client *client = pool_client(pool, request);
    if (client == NULL) {
        error_set(err, ERROR_UNAVAILABLE,
                  "%d connections are in use; use fewer different URLs and timeouts",
                  POOL_CLIENTS_MAX);
        return NULL;
    }
    timer_start(&client->idle, CLIENT_IDLE_MS);
    size_t bytes = request->command.size;
    if (client->call_count == CLIENT_CALLS_MAX || client->call_bytes + bytes > CLIENT_BYTES_MAX) {
        error_set(err, ERROR_UNAVAILABLE,
                  "over %d commands or %d MiB would be waiting, so this one was not sent; lower "
                  "the concurrency, or send less",
                  CLIENT_CALLS_MAX, CLIENT_BYTES_MAX / (1024 * 1024));
        return NULL;
    }
    struct redis_call *call = memory_alloc(sizeof *call + bytes);
    *call = (struct redis_call){.client = client, .done = done, .data = data};
    call->command_bytes = slice_copy(request->command, &(char *){call->command}).size;
    client->call_count++;
    client->call_bytes += bytes;
    timer_init(&call->deadline, pool->loop, call_on_deadline, call);
    timer_start(&call->deadline, client->timeout_ms);
    if (client->is_ready && !client->is_retiring) {
        client_send(client, call);
    } else {
        list_append(&client->unsent, &call->link);
        client_connect_if_due(client);
    }
    return call;
}
