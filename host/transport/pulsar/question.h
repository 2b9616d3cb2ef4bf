/* What the driver's questions have in common. Each kind has one first in a struct of its own. */
#pragma once

#include "transport/pulsar/topic.h"

struct question {
    struct request request;
    struct pulsar *pulsar;
    struct topic_waiter waiter;
    struct rest_call call;
    struct timer timer;
    void (*release)(struct question *question); /* Of what only its kind has. May be NULL. */
};

/* Allocates a zeroed struct of `bytes`, and calls `start` with it after this call. */
static inline void *question_new(struct transport *transport, size_t bytes,
                                 void (*start)(void *data))
{
    struct question *question = memory_zeroed(1, bytes);
    question->pulsar = pulsar_of(transport);
    timer_init(&question->timer, question->pulsar->loop, start, question);
    timer_soon(&question->timer);
    return question;
}

/* Abandons it, or frees it after its answer. */
static inline void question_free(struct request *request)
{
    struct question *question = CONTAINER_OF(request, struct question, request);
    if (question->release) {
        question->release(question);
    }
    topic_waiter_stop(&question->waiter);
    rest_cancel(&question->call);
    timer_stop(&question->timer);
    free(question);
}
