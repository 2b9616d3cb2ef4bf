/* Keeps one answer for each topic, and renews it before it expires if it is in use. */
#include "produce/identities.h"

#include "base/memory.h"

enum { RENEW_AFTER_MS = IDENTITY_TRUST_MS / 2, UNANSWERED_PAUSE_MS = 250 };

struct inquiry {
    struct table_node node;
    struct identities *identities;
    struct identity answer; /* Its `question` is 0 while there is none. */
    int64_t answered_ms;
    struct request *request;
    uint64_t question;
    struct timer again;
    char topic[];
};

static struct inquiry *inquiry_of(struct table_node *node)
{
    return CONTAINER_OF(node, struct inquiry, node);
}

static void inquiry_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct inquiry *inquiry = data;
    inquiry->request = NULL;
    if (err && err->code == ERROR_UNAVAILABLE) {
        timer_start(&inquiry->again, UNANSWERED_PAUSE_MS);
        return;
    }
    inquiry->answer = (struct identity){.exists = info != NULL, .question = inquiry->question};
    if (info) {
        inquiry->answer.id = info->id;
        inquiry->answer.partitions = info->partitions;
    }
    inquiry->answered_ms = loop_now_ms(inquiry->again.loop);
    timer_soon(inquiry->identities->wake);
}

static void inquiry_ask(void *data)
{
    struct inquiry *inquiry = data;
    struct topic_spec spec = {.name = inquiry->topic, .skips_config = true};
    inquiry->question = ++inquiry->identities->questions;
    inquiry->request =
        transport_find_topic(inquiry->identities->transport, &spec, inquiry_on_answer, inquiry);
}

static struct inquiry *inquiry_new(struct identities *identities, const char *topic)
{
    size_t topic_bytes = strlen(topic) + 1;
    struct inquiry *inquiry = memory_zeroed(1, sizeof *inquiry + topic_bytes);
    memcpy(inquiry->topic, topic, topic_bytes);
    inquiry->identities = identities;
    timer_init(&inquiry->again, identities->wake->loop, inquiry_ask, inquiry);
    table_insert(&identities->by_name, &inquiry->node, slice_of(inquiry->topic));
    return inquiry;
}

const struct identity *identities_find(struct identities *identities, const char *topic,
                                       uint64_t after)
{
    struct table_node *node = table_find(&identities->by_name, slice_of(topic));
    struct inquiry *inquiry = node ? inquiry_of(node) : inquiry_new(identities, topic);
    int64_t age_ms = loop_now_ms(inquiry->again.loop) - inquiry->answered_ms;
    bool is_trusted = inquiry->answer.question > after && age_ms < IDENTITY_TRUST_MS;
    bool is_asking = inquiry->request || timer_is_running(&inquiry->again);
    if (!is_asking && (!is_trusted || age_ms >= RENEW_AFTER_MS)) {
        inquiry_ask(inquiry);
    }
    return is_trusted ? &inquiry->answer : NULL;
}

void identities_forget(struct identities *identities, const char *topic)
{
    struct table_node *node = table_find(&identities->by_name, slice_of(topic));
    if (node) {
        inquiry_of(node)->answer.question = 0;
    }
}

void identities_init(struct identities *identities, struct transport *transport, struct timer *wake)
{
    *identities = (struct identities){.transport = transport, .wake = wake};
}

void identities_free(struct identities *identities)
{
    for (struct table_node *node = table_next(&identities->by_name, NULL); node;) {
        struct inquiry *inquiry = inquiry_of(node);
        node = table_next(&identities->by_name, node);
        transport_abandon(identities->transport, inquiry->request);
        timer_stop(&inquiry->again);
        free(inquiry);
    }
    table_free(&identities->by_name);
}
