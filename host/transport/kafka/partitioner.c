/* Deals records that have no key out in turn. The library would choose at random, which leaves a
 * small burst lopsided. Keys are still placed by the `partitioner` property. */
#include "transport/kafka/internal.h"

static const struct partitioner {
    const char *name;
    int32_t (*place)(const rd_kafka_topic_t *rkt, const void *key, size_t key_bytes,
                     int32_t partitions, void *topic_opaque, void *write);
} partitioners[] = {
    {"random", rd_kafka_msg_partitioner_random},
    {"consistent", rd_kafka_msg_partitioner_consistent},
    {"consistent_random", rd_kafka_msg_partitioner_consistent_random},
    {"murmur2", rd_kafka_msg_partitioner_murmur2},
    {"murmur2_random", rd_kafka_msg_partitioner_murmur2_random},
    {"fnv1a", rd_kafka_msg_partitioner_fnv1a},
    {"fnv1a_random", rd_kafka_msg_partitioner_fnv1a_random},
};

/* On any thread. No partition loses its turn for lack of a leader, since to the library they all
 * seem to lack one during a topic's first writes. */
static int32_t partitioner_place(const rd_kafka_topic_t *rkt, const void *key, size_t key_bytes,
                                 int32_t partitions, void *topic_opaque, void *opaque)
{
    const struct partitioner *keyed = topic_opaque;
    const struct transport_write *write = opaque;
    if (key) {
        return keyed->place(rkt, key, key_bytes, partitions, NULL, NULL);
    }
    return (int32_t)(write->turn % (uint32_t)partitions);
}

void partitioner_configure(rd_kafka_conf_t *conf)
{
    char name[32];
    size_t size = sizeof name;
    rd_kafka_topic_conf_t *topics = rd_kafka_conf_get_default_topic_conf(conf);
    CHECK(topics &&
          rd_kafka_topic_conf_get(topics, "partitioner", name, &size) == RD_KAFKA_CONF_OK);
    for (size_t i = 0; i < COUNT_OF(partitioners); i++) {
        if (strcmp(partitioners[i].name, name) == 0) {
            rd_kafka_topic_conf_set_opaque(topics, (void *)&partitioners[i]);
            rd_kafka_topic_conf_set_partitioner_cb(topics, partitioner_place);
        }
    }
}

/* The plain hashes do not read their topic argument, and place keys as their `_random` twins do. */
int32_t partitioner_place_key(struct transport *transport, struct slice key, int32_t partitions)
{
    struct slice chosen =
        slice_of(properties_get(&kafka_of(transport)->settings->properties, "partitioner"));
    for (size_t i = 0; i < COUNT_OF(partitioners); i++) {
        const char *name = partitioners[i].name;
        if (strstr(name, "random") == NULL && slice_starts_with(chosen, slice_of(name))) {
            return partitioners[i].place(NULL, key.data, key.size, partitions, NULL, NULL);
        }
    }
    return placement_of_key(key, partitions);
}
