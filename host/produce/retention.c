/* Alters the topic if it should, and then audits the settings that it is left with. */
#include "produce/retention.h"

#include "base/log.h"
#include "base/memory.h"
#include "produce/topics.h"

enum { RETENTION_AGAIN_MS = 2000 };

struct retention_review {
    struct transport *transport;
    const struct topic_spec *spec;
    struct topic_spec change; /* Only a question, until the topic has been found. */
    struct properties config; /* The topic's, less the limits that a script has asked for. */
    struct request *request;
    struct timer again;
};

static void review_report(const struct retention_review *review, const struct error *refusal)
{
    struct error finding;
    if (review->config.count > 0 &&
        transport_judge_topic(review->transport, TOPIC_FOR_FAILURES, review->change.name,
                              &review->config, &finding) != TOPIC_SOUND) {
        LOG(LOG_WARN, finding.message, log_text("topic", review->change.name),
            log_text("cause", refusal ? refusal->message : NULL));
    }
}

static void review_ask(void *data);

static void review_compare(struct retention_review *review, const struct topic_info *info)
{
    const struct topic_spec *spec = review->spec;
    bool may_alter = spec->mode == TOPIC_CREATE && topic_is_managed(spec->name, info);
    for (size_t i = 0; i < info->config->count; i++) {
        const struct property *setting = &info->config->items[i];
        bool is_limit = slice_starts_with(slice_of(setting->name), SLICE("retention.")) &&
                        strcmp(setting->value, "-1") != 0;
        const char *wanted = properties_get(&spec->config, setting->name);
        if (is_limit && wanted && strcmp(wanted, "-1") != 0) {
            continue;
        }
        properties_set(&review->config, setting->name, setting->value);
        if (is_limit && may_alter && properties_get(info->overrides, setting->name) == NULL) {
            properties_set(&review->change.config, setting->name, "-1");
        }
    }
}

static void review_on_found(struct retention_review *review, const struct topic_info *info)
{
    if (info->config) {
        review_compare(review, info);
    } else if (!info->is_imitation) {
        LOG(LOG_WARN,
            "the broker will not show the topic's settings, so retention may delete the failures "
            "in it; grant DescribeConfigs on it, or on Pulsar the right to read its policies",
            log_text("topic", review->change.name));
    }
    if (review->change.config.count > 0) {
        review->change.mode = TOPIC_ALTER;
        review->change.skips_config = true;
        review_ask(review);
    } else {
        review_report(review, NULL);
    }
}

static void review_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct retention_review *review = data;
    review->request = NULL;
    if (err && err->code == ERROR_UNAVAILABLE) {
        timer_start(&review->again, RETENTION_AGAIN_MS);
    } else if (review->change.mode == TOPIC_ALTER) {
        if (info) {
            LOG(LOG_INFO, "retention lifted: the topic now keeps failures until they are removed",
                log_text("topic", review->change.name));
            properties_set_all(&review->config, &review->change.config);
        }
        review_report(review, err);
    } else if (info) {
        review_on_found(review, info);
    }
}

static void review_ask(void *data)
{
    struct retention_review *review = data;
    review->request =
        transport_find_topic(review->transport, &review->change, review_on_answer, review);
}

struct retention_review *retention_review_new(struct loop *loop, struct transport *transport,
                                              const struct topic_spec *spec,
                                              const struct topic_info *info)
{
    struct retention_review *review = memory_alloc(sizeof *review);
    *review = (struct retention_review){
        .transport = transport,
        .spec = spec,
        .change = {.name = spec->name, .mode = TOPIC_FIND, .purpose = spec->purpose},
    };
    timer_init(&review->again, loop, review_ask, review);
    if (info) {
        review_on_found(review, info);
    } else {
        review_ask(review);
    }
    return review;
}

void retention_review_free(struct retention_review *review)
{
    if (review) {
        transport_abandon(review->transport, review->request);
        timer_stop(&review->again);
        properties_free(&review->change.config);
        properties_free(&review->config);
        free(review);
    }
}
