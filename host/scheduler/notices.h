/* Tells interceptors what became of a schedule. */
#pragma once

#include "base/notice.h"
#include "base/record.h"

/* Completes `notice`, which has its kind and any error or position, from `put`, and sends it. Does
 * nothing when nobody wants that kind. */
void notices_send(struct notifier *notifier, struct notice notice, const struct record *put);
