/* Each receipt is one allocation, with the text of its notice. */
#include "engine/receipts.h"

#include "base/memory.h"
#include "base/text.h"

enum { RECEIPT_TEXT_BYTES_MAX = 1024 };

struct receipt {
    struct list link;
    struct position offset;
    struct notice notice;
    char text[];
};

void receipts_add(struct receipts *receipts, struct position offset, struct notice notice)
{
    notice.id = text_prefix(notice.id, RECEIPT_TEXT_BYTES_MAX);
    notice.type = text_prefix(notice.type, RECEIPT_TEXT_BYTES_MAX);
    notice.error = SLICE_NULL;

    struct receipt *receipt =
        memory_alloc(sizeof *receipt + notice.id.size + notice.type.size + notice.topic.size);
    char *text = receipt->text;
    notice.id = slice_copy(notice.id, &text);
    notice.type = slice_copy(notice.type, &text);
    notice.topic = slice_copy(notice.topic, &text);
    receipt->offset = offset;
    receipt->notice = notice;
    list_append(&receipts->list, &receipt->link);
    receipts->count++;
}

static void receipt_free(struct receipts *receipts, struct receipt *receipt)
{
    list_remove(&receipt->link);
    receipts->count--;
    free(receipt);
}

void receipts_confirm(struct receipts *receipts, struct position offset,
                      const struct finished *finished, struct notifier *notifier)
{
    LIST_EACH (link, &receipts->list) {
        struct receipt *receipt = CONTAINER_OF(link, struct receipt, link);
        if (position_less(receipt->offset, offset) || finished_has(finished, receipt->offset)) {
            if (notifier_wants(notifier, NOTICE_COMMITTED)) {
                notifier->notify(notifier, &receipt->notice);
            }
            receipt_free(receipts, receipt);
        }
    }
}

void receipts_drop_from(struct receipts *receipts, struct position offset)
{
    LIST_EACH (link, &receipts->list) {
        struct receipt *receipt = CONTAINER_OF(link, struct receipt, link);
        if (!position_less(receipt->offset, offset)) {
            receipt_free(receipts, receipt);
        }
    }
}
