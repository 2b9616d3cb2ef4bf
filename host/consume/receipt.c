/* Remembers settled records until their commit is confirmed, for the `committed` notice. */
#include "base/memory.h"
#include "base/text.h"
#include "consume/internal.h"

enum { RECEIPT_TEXT_BYTES_MAX = 1024 };

struct receipt {
    struct list link;
    int64_t offset; /* In the claim's partition. The notice has the origin's. */
    struct notice notice;
    char text[];
};

void receipts_add(struct claim *claim, const struct job *job)
{
    struct notice notice = job_notice(job, NOTICE_COMMITTED);
    notice.id = text_prefix(notice.id, RECEIPT_TEXT_BYTES_MAX);
    notice.type = text_prefix(notice.type, RECEIPT_TEXT_BYTES_MAX);
    notice.error = SLICE_NULL;

    struct receipt *receipt =
        memory_alloc(sizeof *receipt + notice.id.size + notice.type.size + notice.topic.size);
    char *text = receipt->text;
    notice.id = slice_copy(notice.id, &text);
    notice.type = slice_copy(notice.type, &text);
    notice.topic = slice_copy(notice.topic, &text);
    receipt->offset = job->entry.offset;
    receipt->notice = notice;
    list_append(&claim->receipts, &receipt->link);
    claim->receipt_count++;
}

static void receipt_free(struct claim *claim, struct receipt *receipt)
{
    list_remove(&receipt->link);
    claim->receipt_count--;
    free(receipt);
}

void receipts_confirm(struct claim *claim, int64_t offset)
{
    struct notifier *notifier = claim->subscription->context->notifier;
    LIST_EACH (link, &claim->receipts) {
        struct receipt *receipt = CONTAINER_OF(link, struct receipt, link);
        if (receipt->offset < offset) {
            if (notifier_wants(notifier, NOTICE_COMMITTED)) {
                notifier->notify(notifier, &receipt->notice);
            }
            receipt_free(claim, receipt);
        }
    }
}

void receipts_drop_from(struct claim *claim, int64_t offset)
{
    LIST_EACH (link, &claim->receipts) {
        struct receipt *receipt = CONTAINER_OF(link, struct receipt, link);
        if (receipt->offset >= offset) {
            receipt_free(claim, receipt);
        }
    }
}
