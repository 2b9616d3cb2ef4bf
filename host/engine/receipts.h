/* Remembers one partition's settled records until their commit is confirmed, for the `committed`
 * notice. */
#pragma once

#include "base/list.h"
#include "runtime/notice.h"
#include "transport/finished.h"

struct receipts {
    struct list list;
    size_t count;
};

/* Copies `notice`, which has the origin's offset. `offset` is the record's own. */
void receipts_add(struct receipts *receipts, struct position offset, struct notice notice);

/* Sends the notices for the records below `offset`, and for those in `finished`. */
void receipts_confirm(struct receipts *receipts, struct position offset,
                      const struct finished *finished, struct notifier *notifier);

void receipts_drop_from(struct receipts *receipts, struct position offset);
