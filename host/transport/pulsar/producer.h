/* Writes records to partitions, in batches, in order, and again after a lost connection. */
#pragma once

#include "transport/pulsar/topic.h"

bool producer_take(struct transport *transport, struct transport_write *write, struct error *err);

/* Fails the writes that they still have, with ERROR_UNAVAILABLE. */
void producers_close(struct pulsar_topic *topic);
