/* Reports an outage, and carries one between processes. */
#include "transport/outage.h"

#include <stdio.h>

#include "base/ascii.h"
#include "base/log.h"
#include "base/memory.h"

bool outage_is_news(const struct outage *outage, const struct outage *told)
{
    return outage->kind >= told->kind && strcmp(outage->problem, told->problem) != 0;
}

void outage_log(const struct outage *outage)
{
    char *message = memory_printf("%s; %s. neap keeps trying", outage->problem, outage->remedy);
    LOG(LOG_ERROR, message, log_text("cause", outage->cause));
    free(message);
}

void outage_log_end(const char *brokers)
{
    bool is_pulsar = ascii_starts_with(slice_of(brokers), SLICE("pulsar:")) ||
                     ascii_starts_with(slice_of(brokers), SLICE("pulsar+"));
    LOG(LOG_INFO, is_pulsar ? "connected to Pulsar" : "connected to Kafka",
        log_text("brokers", brokers));
}

void outage_to_error(const struct outage *outage, struct error *err)
{
    error_set(err, outage->kind == OUTAGE_REFUSAL ? ERROR_DENIED : ERROR_UNAVAILABLE, "%s; %s",
              outage->problem, outage->remedy);
}

yyjson_mut_val *outage_to_json(const struct outage *outage, yyjson_mut_doc *doc)
{
    yyjson_mut_val *object = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_int(doc, object, "kind", outage->kind);
    yyjson_mut_obj_add_str(doc, object, "problem", outage->problem);
    yyjson_mut_obj_add_str(doc, object, "remedy", outage->remedy);
    yyjson_mut_obj_add_str(doc, object, "cause", outage->cause);
    return object;
}

static void outage_read_text(char *text, yyjson_val *object, const char *name)
{
    (void)snprintf(text, OUTAGE_TEXT_BYTES, "%s", yyjson_get_str(yyjson_obj_get(object, name)));
}

void outage_from_json(struct outage *outage, yyjson_val *object)
{
    outage->kind = (enum outage_kind)yyjson_get_int(yyjson_obj_get(object, "kind"));
    outage_read_text(outage->problem, object, "problem");
    outage_read_text(outage->remedy, object, "remedy");
    outage_read_text(outage->cause, object, "cause");
}
