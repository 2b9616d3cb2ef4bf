/* Each connection is a transport and a publisher, under a copy of the settings that names it. */
#include "produce/connection.h"

#include "base/memory.h"
#include "transport/driver.h"

struct connections {
    struct loop *loop;
    const struct settings *settings;
    struct transport *home;
    struct list all;
    size_t closing_count;
    struct timer sweep;
    void (*closed)(void *data);
    void *closed_data;
};

struct shared {
    struct connection connection;
    struct connections *connections;
    struct list link;
    struct connection_spec spec;
    struct settings settings; /* Borrows all but `properties`. */
    size_t users;
    struct error failure;
};

/* ---- Specs ---- */

static char *text_copy(const char *text)
{
    return text ? memory_strdup(text) : NULL;
}

void connection_spec_copy(struct connection_spec *copy, const struct connection_spec *spec)
{
    *copy = (struct connection_spec){.brokers = text_copy(spec->brokers),
                                     .password_file = text_copy(spec->password_file),
                                     .is_replaceable = spec->is_replaceable};
    properties_set_all(&copy->properties, &spec->properties);
}

bool connection_spec_equal(const struct connection_spec *a, const struct connection_spec *b)
{
    return a->is_replaceable == b->is_replaceable &&
           slice_equal(slice_of(a->brokers), slice_of(b->brokers)) &&
           slice_equal(slice_of(a->password_file), slice_of(b->password_file)) &&
           properties_equal(&a->properties, &b->properties);
}

void connection_spec_free(struct connection_spec *spec)
{
    free(spec->brokers);
    free(spec->password_file);
    properties_free(&spec->properties);
    *spec = (struct connection_spec){0};
}

/* ---- One connection ---- */

static void shared_free(struct shared *shared)
{
    connection_spec_free(&shared->spec);
    properties_free(&shared->settings.properties);
    free(shared);
}

static void shared_on_closed(void *data)
{
    struct shared *shared = data;
    shared->connections->closing_count--;
    timer_soon(&shared->connections->sweep);
    shared_free(shared);
}

static void shared_close(struct shared *shared)
{
    list_remove(&shared->link);
    shared->connections->closing_count++;
    publisher_free(shared->connection.publisher);
    if (shared->connection.transport == shared->connections->home) {
        shared_on_closed(shared);
    } else {
        transport_close(shared->connection.transport, shared_on_closed, shared);
    }
}

static void shared_on_failure(void *data, const struct error *cause)
{
    struct shared *shared = data;
    if (shared->users == 0 || shared->connection.breakage) {
        return;
    }
    shared->failure = *cause;
    error_wrap(&shared->failure, "the connection to %s", shared->settings.brokers);
    if (shared->spec.is_replaceable) {
        shared->connection.breakage = shared->failure.message;
        LOG(LOG_ERROR, "a sink's producer has failed, and will be replaced",
            log_text("cause", shared->failure.message));
    } else {
        struct transport *home = shared->connections->home;
        home->on_failure(home->data, &shared->failure);
    }
}

static void shared_on_outage(void *data, const struct outage *outage)
{
    struct shared *shared = data;
    shared->connection.is_refused = outage && outage->kind == OUTAGE_REFUSAL;
    if (outage == NULL) {
        outage_log_end(shared->settings.brokers);
        return;
    }
    struct outage told = *outage;
    char *option = shared->spec.brokers ? strstr(told.remedy, "--brokers") : NULL;
    if (option) {
        memmove(option, option + 2, strlen(option) - 1); /* The script's option has no dashes. */
    }
    outage_log(&told);
}

/* The host's credentials are for the host's cluster alone. */
static void shared_derive_settings(struct shared *shared, const struct settings *host)
{
    const struct connection_spec *spec = &shared->spec;
    struct settings *settings = &shared->settings;
    *settings = *host;
    settings->properties = (struct properties){0};
    settings->schedules_topic = settings->history_topic = ""; /* Those are on the host's own. */
    if (spec->brokers) {
        settings->brokers = spec->brokers;
        settings->replication_factor = 0; /* Chosen for a cluster of another size. */
    } else {
        properties_set_all(&settings->properties, &host->properties);
    }
    if (spec->brokers || properties_get(&spec->properties, "sasl.password")) {
        settings->kafka_password_file = spec->password_file;
    }
    properties_set_all(&settings->properties, &spec->properties);
}

static bool shared_connect(struct shared *shared, struct error *err)
{
    const struct connections *connections = shared->connections;
    struct transport *transport = connections->home;
    shared_derive_settings(shared, connections->settings);
    if (transport_can(transport, TRANSPORT_REACHES_OUT)) {
        transport = driver_open(connections->loop, &shared->settings, err);
        if (transport == NULL) {
            return false;
        }
        transport->on_failure = shared_on_failure;
        transport->data = shared;
        transport->on_outage = shared_on_outage;
        transport->outage_data = shared;
    }
    shared->connection.transport = transport;
    shared->connection.publisher = publisher_new(connections->loop, transport, &shared->settings);
    return true;
}

struct connection *connection_acquire(struct connections *connections,
                                      const struct connection_spec *spec, struct error *err)
{
    LIST_EACH (link, &connections->all) {
        struct shared *shared = CONTAINER_OF(link, struct shared, link);
        if (!shared->connection.breakage && connection_spec_equal(&shared->spec, spec)) {
            shared->users++;
            return &shared->connection;
        }
    }
    struct shared *shared = memory_alloc(sizeof *shared);
    *shared = (struct shared){.connections = connections, .users = 1};
    connection_spec_copy(&shared->spec, spec);
    if (!shared_connect(shared, err)) {
        shared_free(shared);
        return NULL;
    }
    list_append(&connections->all, &shared->link);
    return &shared->connection;
}

void connection_release(struct connection *connection)
{
    struct shared *shared = CONTAINER_OF(connection, struct shared, connection);
    CHECK(shared->users > 0);
    shared->users--;
    timer_soon(&shared->connections->sweep);
}

/* ---- All of them ---- */

static void connections_on_sweep(void *data)
{
    struct connections *connections = data;
    LIST_EACH (link, &connections->all) {
        struct shared *shared = CONTAINER_OF(link, struct shared, link);
        if (shared->users == 0) {
            shared_close(shared);
        }
    }
    if (connections->closed && connections->closing_count == 0) {
        CHECK(list_is_empty(&connections->all));
        void (*closed)(void *data) = connections->closed;
        void *closed_data = connections->closed_data;
        timer_stop(&connections->sweep);
        free(connections);
        closed(closed_data);
    }
}

struct connections *connections_open(struct loop *loop, const struct settings *settings,
                                     struct transport *home)
{
    struct connections *connections = memory_alloc(sizeof *connections);
    *connections = (struct connections){.loop = loop, .settings = settings, .home = home};
    list_init(&connections->all);
    timer_init(&connections->sweep, loop, connections_on_sweep, connections);
    return connections;
}

void connections_close(struct connections *connections, void (*closed)(void *data), void *data)
{
    connections->closed = closed;
    connections->closed_data = data;
    timer_soon(&connections->sweep);
}
