/* Names the schedule in a notice, even one whose record has no key. */
#include "scheduler/notices.h"

#include "publish/message.h"
#include "scheduler/ledger.h"

void notices_send(struct notifier *notifier, struct notice notice, const struct record *put)
{
    if (!notifier_wants(notifier, notice.kind)) {
        return;
    }
    char text[LEDGER_ID_BYTES];
    notice.schedule_id = ledger_id(put, text);
    message_notify(notifier, notice, put);
}
