/* Describes a subscription for /status. */
#include "base/text.h"
#include "consume/internal.h"

static const char *status_state(const struct subscription *subscription)
{
    if (subscription->state == SUBSCRIPTION_STOPPED) {
        return "stopped";
    }
    if (subscription->must_stop) {
        return "draining";
    }
    return subscription->state == SUBSCRIPTION_RUNNING ? "running" : "starting";
}

static void status_add_claim(yyjson_mut_doc *doc, yyjson_mut_val *claims, const struct claim *claim)
{
    const struct partition *partition = claim->partition;
    yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, claims);
    yyjson_mut_obj_add_strcpy(doc, entry, "topic", partition->topic);
    yyjson_mut_obj_add_int(doc, entry, "partition", partition->index);
    if (partition->committed != OFFSET_NONE && !claim->subscription->spec.is_broadcast) {
        yyjson_mut_obj_add_int(doc, entry, "committed", partition->committed);
    }
    yyjson_mut_obj_add_uint(doc, entry, "open", claim->window.open_count);
    yyjson_mut_obj_add_bool(doc, entry, "paused", claim->is_paused);
    if (claim_lag(claim) >= 0) {
        yyjson_mut_obj_add_int(doc, entry, "lag", claim_lag(claim));
    }
    if (claim_is_stalled(claim)) {
        struct buffer reason = {0};
        claim_explain_stall(claim, &reason);
        yyjson_mut_obj_add_val(doc, entry, "stalled", text_to_json(doc, buffer_slice(&reason)));
        yyjson_mut_obj_add_int(doc, entry, "stalled_seconds", claim->progress.still_ms / 1000);
        buffer_free(&reason);
    }

    const struct window_entry *first = window_first(&claim->window);
    const char *blocked_reason =
        first ? job_blocked_reason(CONTAINER_OF(first, struct job, entry)) : NULL;
    if (blocked_reason) {
        yyjson_mut_obj_add_val(doc, entry, "held_by", text_to_json(doc, slice_of(blocked_reason)));
    }
}

static void status_add_source(yyjson_mut_doc *doc, yyjson_mut_val *status,
                              const struct source *source)
{
    if (source_is_remote(source)) {
        yyjson_mut_obj_add_val(doc, status, "brokers",
                               text_to_json(doc, slice_of(source->spec.brokers)));
    }
    const char *outage =
        source->connection ? transport_outage(source->connection->transport) : NULL;
    if (outage) {
        yyjson_mut_obj_add_val(doc, status, "outage", text_to_json(doc, slice_of(outage)));
    }
}

yyjson_mut_val *subscription_status(const struct subscription *subscription, yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_val(doc, status, "group",
                           text_to_json(doc, slice_of(subscription->spec.group)));
    yyjson_mut_obj_add_str(doc, status, "state", status_state(subscription));
    if (subscription->spec.is_broadcast) {
        yyjson_mut_obj_add_true(doc, status, "broadcast");
    }
    status_add_source(doc, status, &subscription->spec.source);
    struct error fault;
    if (share_has_fault(feed_of(subscription->feeds.next), &fault)) {
        yyjson_mut_obj_add_strcpy(doc, status, "error", fault.message);
    }
    yyjson_mut_obj_add_uint(doc, status, "in_flight", subscription->running_count);
    yyjson_mut_obj_add_uint(doc, status, "tombstones", subscription->tombstones);
    yyjson_mut_obj_add_uint(doc, status, "resets", subscription->resets);

    yyjson_mut_val *handled = yyjson_mut_obj_add_obj(doc, status, "handled");
    for (size_t i = 0; i < DISPOSITION_COUNT; i++) {
        yyjson_mut_obj_add_uint(doc, handled, disposition_names[i], subscription->dispositions[i]);
    }
    yyjson_mut_val *claims = yyjson_mut_obj_add_arr(doc, status, "partitions");
    LIST_EACH (link, &subscription->claims) {
        status_add_claim(doc, claims, claim_of(link));
    }
    return status;
}
