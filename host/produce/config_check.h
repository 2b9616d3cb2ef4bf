/* Judges the settings of a topic that scheduling or failures rely on. No I/O. */
#pragma once

#include "base/error.h"
#include "base/properties.h"
#include "runtime/settings.h"

/* From best to worst. */
enum config_check_verdict {
    CONFIG_CHECK_SOUND,
    CONFIG_CHECK_WEAK,        /* A promise holds less widely than the manual says. */
    CONFIG_CHECK_UNCOMPACTED, /* Nothing is lost, but the topic and its replay grow for ever. */
    CONFIG_CHECK_LOSSY,       /* Schedules would be lost, or come back. */
};

/* Unless the verdict is CONFIG_CHECK_SOUND, `finding` says all that is wrong, and ends with the
 * command that puts it right. A setting that `config` lacks is not judged. */
enum config_check_verdict config_check_schedules(const struct settings *settings,
                                                 const struct properties *config,
                                                 struct error *finding);
enum config_check_verdict config_check_history(const struct settings *settings,
                                               const struct properties *config,
                                               struct error *finding);
enum config_check_verdict config_check_failures(const struct settings *settings, const char *topic,
                                                const struct properties *config,
                                                struct error *finding);
