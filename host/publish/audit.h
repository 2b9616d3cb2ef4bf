/* Judges the settings of a topic that scheduling or failures rely on. No I/O. */
#pragma once

#include "base/error.h"
#include "base/properties.h"
#include "base/settings.h"

/* From best to worst. */
enum audit_verdict {
    AUDIT_SOUND,
    AUDIT_WEAK,        /* A promise holds less widely than the manual says. */
    AUDIT_UNCOMPACTED, /* Nothing is lost, but the topic and its replay grow for ever. */
    AUDIT_LOSSY,       /* Schedules would be lost, or come back. */
};

/* Unless the verdict is AUDIT_SOUND, `finding` says all that is wrong, and ends with the command
 * that puts it right. A setting that `config` lacks is not judged. */
enum audit_verdict audit_schedules(const struct settings *settings, const struct properties *config,
                                   struct error *finding);
enum audit_verdict audit_history(const struct settings *settings, const struct properties *config,
                                 struct error *finding);
enum audit_verdict audit_failures(const struct settings *settings, const char *topic,
                                  const struct properties *config, struct error *finding);
