/* Goes round each service's addresses, and words an outage once none of them answers. */
#include "transport/pulsar/cluster.h"

#include <stdio.h>

enum { HEALTH_AGAIN_MS = 250 };

static const struct properties *pulsar_addresses(const struct pulsar *pulsar,
                                                 enum pulsar_service service)
{
    return service == SERVICE_ADMIN ? &pulsar->config.admins : &pulsar->config.services;
}

const char *pulsar_address(const struct pulsar *pulsar, enum pulsar_service service)
{
    return pulsar_addresses(pulsar, service)->items[pulsar->health[service].address].name;
}

static void outage_describe(struct outage *outage, const struct pulsar *pulsar,
                            enum pulsar_service service, const struct error *err)
{
    static const char *const problems[] = {
        [OUTAGE_SILENCE] = "cannot connect to %s at %s",
        [OUTAGE_MISMATCH] = "what answers for %s at %s speaks another protocol",
        [OUTAGE_REFUSAL] = "cannot log in to %s at %s",
    };
    static const char *const remedies[SERVICE_COUNT][COUNT_OF(problems)] = {
        [SERVICE_BINARY] = {"check --brokers, its scheme, and that the broker runs",
                            "check the port in --brokers, and whether it needs pulsar:// or "
                            "pulsar+ssl://",
                            "check the token and the certificates"},
        [SERVICE_ADMIN] = {"check the admin URL, and that the broker runs",
                           "check the port in the admin URL, and whether it needs http or https",
                           "check the token and the certificates"},
    };
    outage->kind = err->code == ERROR_UNAVAILABLE ? OUTAGE_SILENCE
                   : err->code == ERROR_FAILED    ? OUTAGE_MISMATCH
                                                  : OUTAGE_REFUSAL;
    bool is_admin = service == SERVICE_ADMIN;
    int size = snprintf(outage->problem, OUTAGE_TEXT_BYTES, problems[outage->kind],
                        is_admin ? "Pulsar's admin API" : "Pulsar",
                        is_admin ? properties_get(&pulsar->settings->properties, "pulsar-admin")
                                 : pulsar->settings->brokers);
    if (outage->kind == OUTAGE_REFUSAL && size < OUTAGE_TEXT_BYTES) {
        (void)snprintf(outage->problem + size, (size_t)(OUTAGE_TEXT_BYTES - size), ": %.200s",
                       err->message);
    }
    (void)snprintf(outage->remedy, OUTAGE_TEXT_BYTES, "%s", remedies[service][outage->kind]);
    (void)snprintf(outage->cause, OUTAGE_TEXT_BYTES, "%.*s", OUTAGE_TEXT_BYTES - 1, err->message);
}

void pulsar_note_health(struct pulsar *pulsar, enum pulsar_service service, const char *address,
                        const struct error *err)
{
    struct pulsar_health *health = &pulsar->health[service];
    size_t count = pulsar_addresses(pulsar, service)->count;
    if (strcmp(address, pulsar_address(pulsar, service)) != 0 ||
        (err == NULL && health->failure_count == 0)) {
        return;
    }
    bool had_outage = health->failure_count >= count;
    if (err == NULL) {
        *health = (struct pulsar_health){.address = health->address};
    } else {
        health->address = (health->address + 1) % count;
        if (++health->failure_count >= count) {
            outage_describe(&health->outage, pulsar, service, err);
        }
    }
    if (err == NULL || !had_outage) {
        timer_soon(&pulsar->review);
    } else if (!timer_is_running(&pulsar->review)) {
        timer_start(&pulsar->review,
                    health->outage.kind == OUTAGE_REFUSAL ? 4 * HEALTH_AGAIN_MS : HEALTH_AGAIN_MS);
    }
}

const struct outage *pulsar_outage(const struct pulsar *pulsar)
{
    for (enum pulsar_service service = 0; service < SERVICE_COUNT; service++) {
        if (pulsar->health[service].outage.problem[0]) {
            return &pulsar->health[service].outage;
        }
    }
    return NULL;
}
