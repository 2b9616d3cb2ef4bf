/* What each purpose of a topic means in Kafka's settings. No I/O. */
#pragma once

#include "transport/transport.h"

enum { TOPIC_DEFAULT_RECORD_BYTES_MAX = 1048588 }; /* Kafka's own max.message.bytes. */

/* What to create a topic with. Free its `config`. */
struct topic_config {
    int32_t replication_factor; /* 0 for the broker's default. */
    struct properties config;

    /* Where the cluster refuses these, the topic gets the nearest that it accepts. */
    size_t preferred_count;               /* That many at the front of `config`. */
    int32_t preferred_replication_factor; /* Unless 0, in place of the broker's default. */
};

struct topic_config topic_config_for(const struct topic_spec *spec,
                                     const struct settings *settings);

/* See transport_judge_topic(). A setting that `config` lacks is not judged. */
enum topic_verdict topic_config_judge(const struct settings *settings, enum topic_purpose purpose,
                                      const char *topic, const struct properties *config,
                                      struct error *finding);

/* See `kept_ms` in struct topic_info. */
int64_t topic_config_kept_ms(const struct properties *config);
