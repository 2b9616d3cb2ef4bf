/* Names the schedule in a notice, even one whose record has no key. */
#include "scheduler/notices.h"

#include "scheduler/message.h"
#include "scheduler/schedule_table.h"

void notices_send(struct notifier *notifier, struct notice notice, const struct record *put)
{
    if (!notifier_wants(notifier, notice.kind)) {
        return;
    }
    char text[SCHEDULE_TABLE_ID_BYTES];
    notice.schedule_id = schedule_table_id(put, text);
    message_notify(notifier, notice, put);
}
