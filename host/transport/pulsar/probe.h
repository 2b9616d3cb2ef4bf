/* Finds where partitions end. Only a consumer may ask that, so each partition has one, a probe,
 * that takes no records and lasts while it is used. */
#pragma once

#include "transport/pulsar/topic.h"

struct request *probe_ask_ends(struct transport *transport, const char *topic,
                               const int32_t *partitions, size_t count, end_offsets_callback *done,
                               void *data);

/* No question may be open. */
void probes_close(struct pulsar_topic *topic);
