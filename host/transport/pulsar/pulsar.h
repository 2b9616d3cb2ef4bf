/* The driver for Apache Pulsar. It speaks the binary protocol on the loop, with no threads, and
 * asks the admin API for the rest. docs/architecture.md has its design. */
#pragma once

#include "transport/driver.h"

extern const struct driver pulsar_driver;
