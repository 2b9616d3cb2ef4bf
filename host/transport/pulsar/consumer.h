/* A consumer on Pulsar, and how a group shares out its partitions.
 *
 * Pulsar's Failover subscriptions elect an owner, but give its records to the next one while it is
 * still working on them. So each partition has two subscriptions. In "<group>.owners", which is
 * Failover and takes no records, the broker elects the owner. That one then opens "<group>", which
 * is Exclusive, as soon as the last owner has drained and closed it. */
#pragma once

#include "transport/transport.h"

struct consumer *pulsar_consume(struct transport *transport, const struct consumer_spec *spec,
                                struct error *err);
