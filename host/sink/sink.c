/* Keeps the sinks in step with the scripts. None is freed before the end, so that a write may point
 * to one whatever is reloaded. */
#include "sink/sink.h"

#include "base/memory.h"
#include "base/text.h"
#include "sink/spool/spool.h"
#include "sink/target.h"

enum { SINKS_FLUSH_MS = 2000 };

struct sink {
    struct table_node node;
    struct list link;
    struct channel *channel;
    struct sink_target *target;
    struct spool *spool; /* NULL unless it has ever had store-and-forward. */
    bool is_declared;
    bool is_forwarding; /* As it is declared. */
    char name[];
};

struct sinks {
    const struct runtime *runtime;
    struct table by_name;
    struct list all;
    struct spool_dirs dirs;

    struct timer review;
    struct timer flush_deadline;
    void (*closed)(void *data);
    void *closed_data;
};

static struct sink *sink_of(const struct list *link)
{
    return CONTAINER_OF(link, struct sink, link);
}

void sink_spec_free(struct sink_spec *spec)
{
    free(spec->name);
    free(spec->topic);
    free(spec->forward.path);
    connection_spec_free(&spec->connection);
    *spec = (struct sink_spec){0};
}

static struct sink *sinks_find(const struct sinks *sinks, struct slice name)
{
    struct table_node *node = table_find(&sinks->by_name, name);
    return node ? CONTAINER_OF(node, struct sink, node) : NULL;
}

static struct sink *sinks_add(struct sinks *sinks, struct slice name)
{
    struct sink *sink = memory_zeroed(1, sizeof *sink + name.size + 1);
    table_insert(&sinks->by_name, &sink->node, slice_copy(name, &(char *){sink->name}));
    list_append(&sinks->all, &sink->link);
    sink->channel = channel_new(sinks->runtime, sink->name, &sinks->review);
    sink->target = sink_target_new(sinks->runtime, sink->name, channel_writer(sink->channel));
    return sink;
}

/* What a sink needs that may be refused. */
struct means {
    struct connection *connection;
    struct spool_dir *dir; /* NULL without store-and-forward. */
};

static bool sinks_acquire(struct sinks *sinks, const struct sink_spec *spec, struct means *means,
                          struct error *err)
{
    const struct settings *settings = sinks->runtime->settings;
    const struct spool_spec *forward = &spec->forward;
    means->connection = connection_acquire(sinks->runtime->connections, &spec->connection, err);
    /* There is no host under `neap test`, and nothing is stored. */
    if (means->connection == NULL || forward->path == NULL || settings->host_id == 0) {
        return means->connection != NULL;
    }
    means->dir = spool_dir_acquire(&sinks->dirs, forward->path, spec->name, err);
    if (means->dir == NULL) {
        connection_release(means->connection);
    }
    return means->dir != NULL;
}

/* Fills `means`, or holds none of them. */
static bool sinks_acquire_all(struct sinks *sinks, const struct sink_spec *specs, size_t count,
                              struct means *means, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!sinks_acquire(sinks, &specs[i], &means[i], err)) {
            error_wrap(err, "the sink %s", specs[i].name);
            while (i-- > 0) {
                connection_release(means[i].connection);
                spool_dir_release(means[i].dir);
            }
            return false;
        }
    }
    return true;
}

static void sinks_configure(struct sinks *sinks, const struct sink_spec *spec,
                            const struct means *means)
{
    struct sink *sink = sinks_find(sinks, slice_of(spec->name));
    sink = sink ? sink : sinks_add(sinks, slice_of(spec->name));
    sink->is_declared = true;
    sink->is_forwarding = means->dir != NULL;
    channel_configure(sink->channel, spec, means->connection);
    sink_target_configure(sink->target, spec);
    channel_writer(sink->channel)->can_be_bypassed = spec->is_plain;
    if (means->dir == NULL) {
        return;
    }
    if (sink->spool == NULL) {
        sink->spool = spool_new(sinks->runtime, sink->name, sink->channel);
    }
    spool_configure(sink->spool, spec, means->dir);
}

bool sinks_adopt(struct sinks *sinks, const struct sink_spec *specs, size_t count,
                 struct error *err)
{
    struct means *means = memory_zeroed(count + 1, sizeof *means);
    if (!sinks_acquire_all(sinks, specs, count, means, err)) {
        free(means);
        return false;
    }
    LIST_EACH (link, &sinks->all) {
        sink_of(link)->is_declared = sink_of(link)->is_forwarding = false;
        channel_retire(sink_of(link)->channel);
    }
    for (size_t i = 0; i < count; i++) {
        sinks_configure(sinks, &specs[i], &means[i]);
    }
    LIST_EACH (link, &sinks->all) {
        if (!sink_of(link)->is_declared) {
            sink_target_configure(sink_of(link)->target, NULL);
        }
        if (sink_of(link)->spool && !sink_of(link)->is_forwarding) {
            spool_retire(sink_of(link)->spool);
        }
    }
    free(means);
    return true;
}

struct writer *sinks_writer(const struct sinks *sinks, struct slice name)
{
    const struct sink *sink = sinks_find(sinks, name);
    if (sink == NULL) {
        return NULL;
    }
    return sink->spool ? spool_writer(sink->spool) : channel_writer(sink->channel);
}

struct sink_target *sinks_target(const struct sinks *sinks, struct slice name)
{
    const struct sink *sink = sinks ? sinks_find(sinks, name) : NULL;
    return sink ? sink->target : NULL;
}

yyjson_mut_val *sinks_status(const struct sinks *sinks, yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_arr(doc);
    LIST_EACH (link, &sinks->all) {
        const struct sink *sink = sink_of(link);
        bool has_queue = sink->spool && spool_has_dir(sink->spool);
        if (!sink->is_declared && !has_queue && channel_pending(sink->channel) == 0) {
            continue;
        }
        yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, status);
        yyjson_mut_obj_add_val(doc, entry, "name", text_to_json(doc, sink->node.key));
        yyjson_mut_obj_add_uint(doc, entry, "pending", channel_pending(sink->channel));
        if (has_queue) {
            yyjson_mut_obj_add_val(doc, entry, "queue", spool_status(sink->spool, doc));
        }
        yyjson_mut_val *delay = sink_target_status(sink->target, doc);
        if (delay) {
            yyjson_mut_obj_add_val(doc, entry, "delay", delay);
        }
        const char *blocked_reason = channel_blocked_reason(sink->channel);
        if (blocked_reason) {
            yyjson_mut_obj_add_val(doc, entry, "held_by",
                                   text_to_json(doc, slice_of(blocked_reason)));
        }
    }
    return status;
}

/* ---- Beginning and end ---- */

void sinks_free(struct sinks *sinks)
{
    LIST_EACH (link, &sinks->all) {
        struct sink *sink = sink_of(link);
        if (sink->spool) {
            spool_free(sink->spool);
        }
        if (channel_pending(sink->channel) > 0) {
            LOG(LOG_WARN, "stopping with records that a fire-and-forget sink has not sent",
                log_text("sink", sink->name),
                log_integer("records", (int64_t)channel_pending(sink->channel)));
        }
        sink_target_free(sink->target);
        channel_free(sink->channel);
        free(sink);
    }
    timer_stop(&sinks->review);
    timer_stop(&sinks->flush_deadline);
    spool_dirs_forget(&sinks->dirs);
    table_free(&sinks->by_name);
    free(sinks);
}

static void sinks_finish(struct sinks *sinks)
{
    void (*closed)(void *data) = sinks->closed;
    void *closed_data = sinks->closed_data;
    sinks_free(sinks);
    closed(closed_data);
}

static void sinks_on_review(void *data)
{
    struct sinks *sinks = data;
    bool is_done = sinks->closed && list_is_empty(&sinks->dirs.all);
    if (timer_is_running(&sinks->flush_deadline)) {
        LIST_EACH (link, &sinks->all) {
            is_done = is_done && channel_pending(sink_of(link)->channel) == 0;
        }
    }
    if (is_done) {
        sinks_finish(sinks);
    }
}

struct sinks *sinks_open(const struct runtime *runtime)
{
    struct sinks *sinks = memory_alloc(sizeof *sinks);
    *sinks = (struct sinks){.runtime = runtime};
    list_init(&sinks->all);
    sinks->dirs = (struct spool_dirs){
        .loop = runtime->loop, .host_id = runtime->settings->host_id, .wake = &sinks->review};
    list_init(&sinks->dirs.all);
    timer_init(&sinks->review, runtime->loop, sinks_on_review, sinks);
    timer_init(&sinks->flush_deadline, runtime->loop, sinks_on_review, sinks);
    return sinks;
}

void sinks_close(struct sinks *sinks, void (*closed)(void *data), void *data)
{
    sinks->closed = closed;
    sinks->closed_data = data;
    LIST_EACH (link, &sinks->all) {
        if (sink_of(link)->spool) {
            spool_stop(sink_of(link)->spool);
        }
    }
    timer_start(&sinks->flush_deadline, SINKS_FLUSH_MS);
    timer_soon(&sinks->review);
}
