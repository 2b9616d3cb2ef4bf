/* A notice names the carried event where that can be read, and otherwise the schedule. */
#include "scheduler/notices.h"

#include "codec/cloudevent.h"
#include "codec/schedule.h"
#include "scheduler/ledger.h"

void notices_send(struct notifier *notifier, struct notice notice, const struct record *put)
{
    if (!notifier_wants(notifier, notice.kind)) {
        return;
    }
    char text[LEDGER_ID_BYTES];
    notice.schedule_id = ledger_id(put, text);
    notice.id = notice.schedule_id;
    notice.topic = put->topic;

    struct buffer schedule_scratch = {0};
    struct buffer event_scratch = {0};
    struct schedule schedule;
    struct cloudevent event;
    struct error err;
    if (schedule_read(&schedule, put, &schedule_scratch, &err)) {
        notice.topic = schedule.record.topic;
        notice.attempt = schedule.attempt;
        if (cloudevent_read(&event, &schedule.record, &event_scratch, &err)) {
            notice.id = event.id;
            notice.type = event.type;
        }
    }
    notifier->notify(notifier, &notice);
    buffer_free(&schedule_scratch);
    buffer_free(&event_scratch);
}
