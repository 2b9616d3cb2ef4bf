/* The limit on this process's file descriptors. Each Kafka client holds about ten. */
#pragma once

#include <stdint.h>

/* Raises the soft limit to the hard one. The usual soft limit of 1,024 serves only select(). */
void descriptors_raise_limit(void);

int64_t descriptors_limit(void);

/* Logs an error, at most once a minute, if they have all but run out. librdkafka keeps trying in
 * silence when it cannot open a socket, so call this regularly. */
void descriptors_review(void);
