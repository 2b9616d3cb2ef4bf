/* Everything is decided in consumer_on_step(), which makes one call about ownership at a time. */
#include "transport/pulsar/consumer.h"

#include <inttypes.h>
#include <stdio.h>

#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/reader.h"

enum {
    LOOK_MS = 5000,
    LOOK_MISSING_MS = 500,
    JOIN_MS = 5000, /* After this, a partition that cannot be had keeps no other waiting. */
    REVOKE_PATIENCE_MS = 5 * 60 * 1000,
    CLOSE_MS = 3000,
};

/* One of a consumer's topics. */
struct topic_interest {
    struct pulsar_consumer *consumer;
    struct pulsar_topic *topic;
    const struct topic_id *id; /* NULL until it has been seen. */
    int32_t partitions;
    bool is_answered;
    bool is_from_end;
    struct topic_waiter waiter;
    struct timer look;
};

/* A partition that the consumer reads, or may come to. */
struct seat {
    struct list member;
    struct topic_interest *interest;
    int32_t index;
    struct position start;

    struct handle elector;
    enum { VOTE_AWAITED, VOTE_WON, VOTE_LOST } vote;

    struct partition_reader *reader;
    enum { SEAT_FREE, SEAT_ASSIGNED, SEAT_REVOKED, SEAT_TAKEN_AWAY, SEAT_RELEASED } state;
};

struct pulsar_consumer {
    struct consumer consumer;
    struct pulsar *pulsar;
    struct reader_set readers;
    char *election; /* NULL if it reads its partitions whoever else does. */
    struct list seats;
    struct timer step;
    struct timer deadline; /* For joining, and then for closing. */
    bool has_joined;
    bool owes_assign; /* The group has settled since the last. */
    bool needs_restart;
    bool has_complained;
    void (*closed)(void *data);
    void *closed_data;
    size_t interest_count;
    struct topic_interest interests[];
};

static struct pulsar_consumer *consumer_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct pulsar_consumer, consumer);
}

static struct seat *seat_of(const struct list *member)
{
    return CONTAINER_OF(member, struct seat, member);
}

static void consumer_review_soon(struct pulsar_consumer *consumer)
{
    consumer->readers.has_news = true;
    timer_soon(&consumer->step);
}

/* With no owner that could start afresh, whoever is waiting had better be told. */
static void consumer_complain(struct pulsar_consumer *consumer, const struct pulsar_topic *topic,
                              const struct error *cause)
{
    if (consumer->has_complained || consumer->readers.is_silent) {
        return;
    }
    consumer->has_complained = true;
    struct error err = *cause;
    error_wrap(&err, "cannot read %s", topic->name);
    if (consumer->readers.spec.callbacks->on_needs_restart) {
        LOG(LOG_ERROR, err.message, log_text("group", consumer->readers.subscription));
    } else {
        consumer->consumer.is_broken = true;
        consumer->pulsar->transport.on_failure(consumer->pulsar->transport.data, &err);
    }
}

/* ---- Elections ---- */

static void elector_describe(struct handle *elector, Pulsar__Subscribe *subscribe,
                             Pulsar__MessageId *start)
{
    (void)start;
    subscribe->subscription =
        CONTAINER_OF(elector, struct seat, elector)->interest->consumer->election;
    subscribe->kind = PULSAR__SUBSCRIBE__KIND__FAILOVER;
}

static void elector_on_open(struct handle *elector)
{
    consumer_review_soon(CONTAINER_OF(elector, struct seat, elector)->interest->consumer);
}

/* The lock decides who owns a partition, so an owner that has lost only its vote goes on. */
static void elector_on_failure(struct handle *elector, const struct error *err)
{
    struct seat *seat = CONTAINER_OF(elector, struct seat, elector);
    seat->vote = VOTE_AWAITED;
    handle_open(elector);
    if (err->code == ERROR_DENIED || err->code == ERROR_INVALID) {
        consumer_complain(seat->interest->consumer, elector->topic, err);
    }
}

static void elector_on_frame(struct handle *elector, const struct frame *frame,
                             const struct error *err)
{
    (void)err;
    struct seat *seat = CONTAINER_OF(elector, struct seat, elector);
    if (frame->command->active_consumer_change) {
        seat->vote = frame->command->active_consumer_change->is_active ? VOTE_WON : VOTE_LOST;
        consumer_review_soon(seat->interest->consumer);
    }
}

/* ---- Topics and seats ---- */

static void interest_add_seat(struct topic_interest *interest, int32_t index, struct position start)
{
    static const struct handle_ops ops = {
        .traffic = LINK_RECORDS,
        .describe = elector_describe,
        .on_open = elector_on_open,
        .on_failure = elector_on_failure,
        .on_frame = elector_on_frame,
    };
    struct pulsar_consumer *consumer = interest->consumer;
    struct seat *seat = memory_alloc(sizeof *seat);
    *seat = (struct seat){.interest = interest, .index = index, .start = start};
    list_append(&consumer->seats, &seat->member);
    handle_init(&seat->elector, interest->topic, index, &ops);
    if (consumer->election == NULL) {
        seat->vote = VOTE_WON;
        return;
    }
    /* The broker deals the partitions out to the members in the order of their names. That order
     * differs by topic, or one member would get every topic's first. */
    char *salted = memory_printf("%s/%s", consumer->pulsar->name, interest->topic->path);
    (void)snprintf(seat->elector.name, sizeof seat->elector.name, "%08" PRIx32 "-%s",
                   (uint32_t)placement_of_key(slice_of(salted), INT32_MAX), consumer->pulsar->name);
    free(salted);
    handle_open(&seat->elector);
}

static void interest_on_look(struct topic_waiter *waiter, const struct error *err)
{
    struct topic_interest *interest = CONTAINER_OF(waiter, struct topic_interest, waiter);
    struct pulsar_consumer *consumer = interest->consumer;
    interest->is_answered |= err == NULL || (consumer->election && err->code != ERROR_UNAVAILABLE);
    for (; err == NULL && interest->partitions < interest->topic->partitions;
         interest->partitions++) {
        interest_add_seat(interest, interest->partitions, POSITION_NONE);
    }
    if (err || consumer->election) {
        timer_start_aligned(&interest->look, err ? LOOK_MISSING_MS : LOOK_MS);
    }
    /* An election's subscription would otherwise show operators a backlog that only grows. */
    LIST_EACH (member, &consumer->seats) {
        struct seat *seat = seat_of(member);
        if (seat->interest == interest && seat->state == SEAT_ASSIGNED && seat->elector.is_open &&
            position_less(seat->start, seat->reader->next) &&
            !position_is_number(seat->reader->next)) {
            seat->start = seat->reader->next;
            handle_acknowledge(&seat->elector, position_ceiling(seat->start), NULL, NULL, NULL);
        }
    }
    consumer_review_soon(consumer);
}

static void interest_on_timer(void *data)
{
    struct topic_interest *interest = data;
    topic_look(interest->topic, &interest->waiter, interest_on_look);
}

static struct topic_interest *consumer_add_interest(struct pulsar_consumer *consumer,
                                                    const struct consumer_spec *spec,
                                                    const char *name)
{
    struct pulsar_topic *topic = topic_get(consumer->pulsar, name);
    for (size_t i = 0; i < consumer->interest_count; i++) {
        if (consumer->interests[i].topic == topic) {
            return &consumer->interests[i];
        }
    }
    struct topic_interest *interest = &consumer->interests[consumer->interest_count++];
    bool is_replaced = spec->replaced && properties_get(spec->replaced, name);
    *interest = (struct topic_interest){
        .consumer = consumer,
        .topic = topic,
        .is_from_end = spec->start == START_END || (spec->is_new_from_end && !is_replaced),
    };
    timer_init(&interest->look, consumer->pulsar->loop, interest_on_timer, interest);
    return interest;
}

/* ---- Reviewing ---- */

static void consumer_restart(struct pulsar_consumer *consumer)
{
    const struct consumer_spec *spec = &consumer->readers.spec;
    consumer->needs_restart = true;
    LIST_EACH (member, &consumer->readers.all) {
        reader_set_giving(CONTAINER_OF(member, struct partition_reader, member), false);
    }
    if (spec->callbacks->on_needs_restart) {
        spec->callbacks->on_needs_restart(spec->data, REVOKE_PATIENCE_MS);
    } else {
        consumer_complain(consumer, consumer->interests[0].topic,
                          &(struct error){ERROR_FAILED, "it was replaced while it was being read"});
    }
}

/* Returns true if one was. */
static bool consumer_find_replaced(struct pulsar_consumer *consumer)
{
    const struct consumer_spec *spec = &consumer->readers.spec;
    for (size_t i = 0; i < consumer->interest_count; i++) {
        struct topic_interest *interest = &consumer->interests[i];
        const struct topic_id *old_id = interest->id;
        if (interest->topic->partitions == 0 || !interest->is_answered) {
            continue;
        }
        interest->id = interest->topic->id;
        if (!consumer->has_joined || !topic_id_is_outlived(old_id, interest->id)) {
            continue;
        }
        LIST_EACH (member, &consumer->seats) {
            struct seat *seat = seat_of(member);
            if (seat->interest == interest && seat->reader) {
                seat->reader->partition.is_obsolete = true;
            }
        }
        if (spec->callbacks->on_replaced && consumer->readers.subscription) {
            spec->callbacks->on_replaced(spec->data, interest->topic->name, old_id, interest->id);
        }
        return true;
    }
    return false;
}

/* Opens a reader for a partition that has been won, and frees one that is needed no more. */
static void seat_review(struct seat *seat)
{
    struct pulsar_consumer *consumer = seat->interest->consumer;
    struct partition_reader *reader = seat->reader;
    bool is_over = reader && reader->state >= READER_LOST;
    if (reader && (seat->state == SEAT_RELEASED
                       ? is_over
                       : seat->state == SEAT_FREE && (is_over || seat->vote == VOTE_LOST))) {
        reader_free(reader);
        seat->reader = NULL;
        seat->state = SEAT_FREE;
    }
    if (seat->reader == NULL && seat->vote == VOTE_WON) {
        seat->reader = reader_new(&consumer->readers, seat->interest->topic, seat->index,
                                  consumer->election ? POSITION_NONE : seat->start,
                                  seat->interest->is_from_end);
    }
    if (seat->reader && seat->reader->fault) {
        consumer_complain(consumer, seat->interest->topic, seat->reader->fault);
    }
}

static bool seat_is_lost(const struct seat *seat)
{
    return (seat->state == SEAT_ASSIGNED || seat->state == SEAT_REVOKED) &&
           seat->reader->state == READER_LOST;
}

static bool seat_is_outvoted(const struct seat *seat)
{
    return seat->state == SEAT_ASSIGNED && seat->vote == VOTE_LOST;
}

static bool seat_is_ready(const struct seat *seat)
{
    return seat->state == SEAT_FREE && seat->reader && seat->reader->state == READER_READY;
}

/* Moves the seats that pass `test` to `state`, and lists their partitions. Returns how many. */
static size_t consumer_move_seats(struct pulsar_consumer *consumer,
                                  bool (*test)(const struct seat *seat), unsigned state,
                                  struct partition **partitions)
{
    size_t count = 0;
    LIST_EACH (member, &consumer->seats) {
        struct seat *seat = seat_of(member);
        if (test(seat)) {
            seat->state = state;
            reader_set_giving(seat->reader, state == SEAT_ASSIGNED);
            partitions[count++] = &seat->reader->partition;
        }
    }
    return count;
}

/* A member has its share once it knows of each partition that it has it, or that another does. */
static bool consumer_may_join(const struct pulsar_consumer *consumer)
{
    bool is_settled = true;
    bool has_any = false;
    for (size_t i = 0; i < consumer->interest_count; i++) {
        is_settled = is_settled && consumer->interests[i].is_answered;
    }
    LIST_EACH (member, &consumer->seats) {
        const struct seat *seat = seat_of(member);
        has_any = has_any || seat_is_ready(seat);
        is_settled =
            is_settled && (seat->vote == VOTE_LOST || seat_is_ready(seat) ||
                           (consumer->election && seat->reader && seat->reader->handle.is_busy));
    }
    return is_settled ||
           (has_any && consumer->readers.subscription && !timer_is_running(&consumer->deadline));
}

static void consumer_review(struct pulsar_consumer *consumer)
{
    const struct consumer_spec *spec = &consumer->readers.spec;
    bool must_restart = consumer_find_replaced(consumer);
    LIST_EACH (member, &consumer->seats) {
        seat_review(seat_of(member));
        must_restart =
            must_restart || (consumer->election == NULL && seat_is_lost(seat_of(member)));
    }
    if (consumer->readers.is_silent) {
        return;
    }
    if (must_restart) {
        consumer_restart(consumer);
        return;
    }
    struct partition **partitions =
        memory_zeroed(consumer->readers.count + 1, sizeof(struct partition *));
    size_t count = 0;
    if ((count = consumer_move_seats(consumer, seat_is_lost, SEAT_TAKEN_AWAY, partitions)) > 0) {
        consumer_review_soon(consumer);
        spec->callbacks->on_revoke(spec->data, partitions, count, 0);
    } else if ((count = consumer_move_seats(consumer, seat_is_outvoted, SEAT_REVOKED, partitions)) >
               0) {
        consumer_review_soon(consumer);
        spec->callbacks->on_revoke(spec->data, partitions, count, REVOKE_PATIENCE_MS);
    } else if (consumer->has_joined || consumer_may_join(consumer)) {
        count = consumer_move_seats(consumer, seat_is_ready, SEAT_ASSIGNED, partitions);
        if (count > 0 || consumer->owes_assign) {
            consumer->has_joined = true;
            consumer->owes_assign = false;
            spec->callbacks->on_assign(spec->data, partitions, count);
        }
    }
    free((void *)partitions);
}

/* ---- Closing ---- */

/* The lock goes before the vote, so that the next owner finds it free. */
static void consumer_free(struct pulsar_consumer *consumer)
{
    for (struct list *member; (member = list_shift(&consumer->seats));) {
        struct seat *seat = seat_of(member);
        if (seat->reader) {
            reader_free(seat->reader);
        }
        handle_close(&seat->elector);
        free(seat);
    }
    for (size_t i = 0; i < consumer->interest_count; i++) {
        topic_waiter_stop(&consumer->interests[i].waiter);
        timer_stop(&consumer->interests[i].look);
    }
    timer_stop(&consumer->step);
    timer_stop(&consumer->deadline);
    free(consumer->readers.subscription);
    free(consumer->election);
    free(consumer);
}

static void consumer_finish(struct pulsar_consumer *consumer)
{
    LIST_EACH (member, &consumer->readers.all) {
        if (CONTAINER_OF(member, struct partition_reader, member)->state == READER_READY &&
            timer_is_running(&consumer->deadline)) {
            return;
        }
    }
    void (*closed)(void *data) = consumer->closed;
    void *closed_data = consumer->closed_data;
    consumer_free(consumer);
    closed(closed_data);
}

static void consumer_on_step(void *data)
{
    struct pulsar_consumer *consumer = data;
    if (consumer->closed) {
        consumer_finish(consumer);
        return;
    }
    if (consumer->readers.has_news && !consumer->needs_restart) {
        consumer->readers.has_news = false;
        consumer_review(consumer);
    }
    readers_serve(&consumer->readers);
}

static void consumer_on_deadline(void *data)
{
    consumer_review_soon(data);
}

/* ---- The operations ---- */

static struct partition_reader *reader_of(struct partition *partition)
{
    return CONTAINER_OF(partition, struct partition_reader, partition);
}

static void consumer_do_pause(struct consumer *consumer, struct partition *partition, bool paused)
{
    (void)consumer;
    reader_pause(reader_of(partition), paused);
}

static void consumer_do_store(struct consumer *consumer, struct partition *partition,
                              struct position offset)
{
    (void)consumer;
    reader_store(reader_of(partition), offset);
}

static bool consumer_do_can_record(struct consumer *consumer, size_t open_count,
                                   struct position from, struct position end)
{
    (void)consumer, (void)from, (void)end;
    return open_count <= COMMIT_NOTE_OPEN_MAX;
}

static int64_t consumer_do_lag(struct consumer *consumer, struct partition *partition,
                               struct position from)
{
    (void)consumer;
    return reader_lag(reader_of(partition), from);
}

static void consumer_do_release(struct consumer *base)
{
    struct pulsar_consumer *consumer = consumer_of(base);
    LIST_EACH (member, &consumer->seats) {
        struct seat *seat = seat_of(member);
        if (seat->state == SEAT_REVOKED || seat->state == SEAT_TAKEN_AWAY) {
            seat->state = SEAT_RELEASED;
            reader_leave(seat->reader);
        }
    }
    consumer->owes_assign = true;
    consumer_review_soon(consumer);
}

static void consumer_do_close(struct consumer *base, void (*closed)(void *data), void *data)
{
    struct pulsar_consumer *consumer = consumer_of(base);
    consumer->closed = closed;
    consumer->closed_data = data;
    consumer->readers.is_silent = true;
    LIST_EACH (member, &consumer->readers.all) {
        reader_leave(CONTAINER_OF(member, struct partition_reader, member));
    }
    timer_start(&consumer->deadline, CLOSE_MS);
    timer_soon(&consumer->step);
}

struct consumer *pulsar_consume(struct transport *transport, const struct consumer_spec *spec,
                                struct error *err)
{
    (void)err; /* Its properties were refused when the scripts loaded. */
    static const struct consumer_ops ops = {
        .pause = consumer_do_pause,
        .store = consumer_do_store,
        .can_record = consumer_do_can_record,
        .lag = consumer_do_lag,
        .trim = consumer_do_store,
        .release = consumer_do_release,
        .close = consumer_do_close,
    };
    size_t most = spec->topic_count + spec->position_count;
    struct pulsar_consumer *consumer =
        memory_zeroed(1, sizeof *consumer + most * sizeof(struct topic_interest));
    consumer->consumer.ops = &ops;
    consumer->pulsar = pulsar_of(transport);
    consumer->owes_assign = true;
    if (spec->group && spec->position_count == 0) {
        consumer->election = memory_printf("%s" ELECTION_SUFFIX, spec->group);
    }
    list_init(&consumer->seats);
    timer_init(&consumer->step, consumer->pulsar->loop, consumer_on_step, consumer);
    timer_init(&consumer->deadline, consumer->pulsar->loop, consumer_on_deadline, consumer);
    timer_start(&consumer->deadline, JOIN_MS);
    reader_set_init(&consumer->readers, spec, &consumer->step);
    for (size_t i = 0; i < spec->position_count; i++) {
        const struct partition_offset *position = &spec->positions[i];
        struct topic_interest *interest = consumer_add_interest(consumer, spec, position->topic);
        interest->is_answered = true;
        interest_add_seat(interest, position->partition, position->offset);
    }
    for (size_t i = 0; spec->position_count == 0 && i < spec->topic_count; i++) {
        interest_on_timer(consumer_add_interest(consumer, spec, spec->topics[i]));
    }
    consumer_review_soon(consumer);
    return &consumer->consumer;
}
