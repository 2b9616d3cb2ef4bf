/* Tells interceptors what became of a schedule. */
#pragma once

#include "runtime/notice.h"
#include "runtime/record.h"

/* Completes `notice`, which has its kind and any error or position, from `put`, and sends it. Does
 * nothing when nobody wants that kind. */
void notices_send(struct notifier *notifier, struct notice notice, const struct record *put);
