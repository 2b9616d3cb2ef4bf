/* Transactions in memory: writes are kept aside until the commit. Nothing is ever fenced. */
#include <stdlib.h>

#include "base/memory.h"
#include "transport/memory/internal.h"
#include "transport/memory/memory.h"
#include "transport/metadata.h"
#include "transport/transaction.h"

struct kept_write {
    struct list link;
    struct transport_write *write; /* Until it is done. */
    struct record record;
};

struct memory_transactional {
    struct transport transport;
    struct broker *broker;
    struct list unanswered;
    struct list answered;
    struct timer step;
    transaction_callback *done;
    void (*closed)(void *data);
    void *data;
};

static struct memory_transactional *transactional_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct memory_transactional, transport);
}

static void transactional_end(struct memory_transactional *self, bool commits)
{
    for (struct list *link; (link = list_shift(&self->answered));) {
        struct kept_write *kept = CONTAINER_OF(link, struct kept_write, link);
        if (commits) {
            CHECK(memory_transport_append(&self->broker->transport, &kept->record,
                                          &(struct error){0}));
        }
        free(kept);
    }
}

static void transactional_on_step(void *data)
{
    struct memory_transactional *self = data;
    for (struct list *link; (link = list_shift(&self->unanswered));) {
        struct transport_write *write = CONTAINER_OF(link, struct kept_write, link)->write;
        list_append(&self->answered, link);
        write->done(write, NULL);
    }
    transaction_callback *done = self->done;
    void (*closed)(void *data) = self->closed;
    void *callback_data = self->data;
    self->done = NULL;
    if (closed || done) {
        transactional_end(self, false);
    }
    if (closed) {
        timer_stop(&self->step);
        free(self);
        closed(callback_data);
    } else if (done) {
        done(callback_data, NULL);
    }
}

static bool transactional_write(struct transport *transport, struct transport_write *write,
                                struct error *err)
{
    struct memory_transactional *self = transactional_of(transport);
    struct memory_topic *topic = broker_topic(self->broker, write->record.topic);
    if (write->record.partition != PARTITION_ANY &&
        !topic_check_partition(topic, write->record.partition, err)) {
        return false;
    }
    struct kept_write *kept = memory_alloc(sizeof *kept + record_size(&write->record));
    record_copy(&kept->record, &write->record, (char *)(kept + 1));
    kept->record.topic = topic->name;
    kept->write = write;
    list_append(&self->unanswered, &kept->link);
    timer_soon(&self->step);
    return true;
}

static void transactional_begin(struct transport *transport, transaction_callback *done, void *data)
{
    struct memory_transactional *self = transactional_of(transport);
    self->done = done;
    self->data = data;
    timer_soon(&self->step);
}

/* The offsets are kept when the source's owner stores them. */
static void transactional_commit(struct transport *transport,
                                 const struct transaction_commit *commit,
                                 transaction_callback *done, void *data)
{
    CHECK(commit->count > 0);
    transactional_end(transactional_of(transport), true);
    transactional_begin(transport, done, data);
}

static struct request *transactional_find_topic(struct transport *transport,
                                                const struct topic_spec *spec, topic_callback *done,
                                                void *data)
{
    return transport_find_topic(&transactional_of(transport)->broker->transport, spec, done, data);
}

static void transactional_close(struct transport *transport, void (*closed)(void *data), void *data)
{
    struct memory_transactional *self = transactional_of(transport);
    metadata_free(transport);
    self->closed = closed;
    self->data = data;
    timer_soon(&self->step);
}

struct transport *broker_open_transactional(struct transport *transport, const char *id,
                                            struct error *err)
{
    (void)id, (void)err;
    static const struct transaction_ops transaction = {transactional_begin, transactional_commit};
    static struct transport_ops ops = {
        .write = transactional_write,
        .find_topic = transactional_find_topic,
        .close = transactional_close,
        .transaction = &transaction,
    };
    ops.abandon = transport->ops->abandon;
    ops.outage = transport->ops->outage;
    struct memory_transactional *self = memory_zeroed(1, sizeof *self);
    self->transport.ops = &ops;
    self->broker = broker_of(transport);
    list_init(&self->unanswered);
    list_init(&self->answered);
    timer_init(&self->step, self->broker->loop, transactional_on_step, self);
    return &self->transport;
}
