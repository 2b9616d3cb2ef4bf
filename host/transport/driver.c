/* Lists the drivers, and finds one by the scheme of an address. */
#include "transport/driver.h"

#include <strings.h>

#include "base/text.h"
#include "transport/kafka/kafka.h"
#include "transport/memory/memory.h"
#include "transport/pulsar/pulsar.h"

#define ADDRESS_SEPARATORS ", \t\n"

enum { SCHEME_SHOWN_BYTES_MAX = 32 };

const struct driver *const drivers[] = {&kafka_driver, &pulsar_driver, &memory_driver, NULL};

static const struct driver *driver_for_scheme(struct slice scheme, struct error *err)
{
    struct buffer known = {0};
    for (const struct driver *const *driver = drivers; *driver; driver++) {
        for (const char *const *own = (*driver)->schemes; *own; own++) {
            if (strlen(*own) == scheme.size && strncasecmp(*own, scheme.data, scheme.size) == 0) {
                buffer_free(&known);
                return *driver;
            }
            if (**own) {
                buffer_printf(&known, "%s%s://", known.size > 0 ? ", " : "", *own);
            }
        }
    }
    struct slice shown = text_prefix(scheme, SCHEME_SHOWN_BYTES_MAX);
    error_set(err, ERROR_INVALID,
              "unknown scheme \"%.*s://\"; write a Kafka broker as HOST:PORT, or use one of %s",
              SLICE_ARGS(shown), buffer_string(&known));
    buffer_free(&known);
    return NULL;
}

const struct driver *driver_for(const char *brokers, struct error *err)
{
    const struct driver *chosen = NULL;
    for (const char *at = brokers; at && *(at += strspn(at, ADDRESS_SEPARATORS));) {
        const char *end = at + strcspn(at, ADDRESS_SEPARATORS);
        const char *mark = strstr(at, "://");
        struct slice scheme = {at, mark && mark < end ? (size_t)(mark - at) : 0};
        const struct driver *driver =
            chosen && scheme.size == 0 ? chosen : driver_for_scheme(scheme, err);
        if (driver == NULL) {
            return NULL;
        }
        if (chosen && driver != chosen) {
            error_set(err, ERROR_INVALID, "the addresses mix %s and %s; give those of one cluster",
                      chosen->name, driver->name);
            return NULL;
        }
        chosen = driver;
        at = end;
    }
    return chosen ? chosen : driver_for_scheme(SLICE(""), err);
}

bool driver_check_topic(const char *brokers, struct slice name, struct error *err)
{
    if (topic_name_check(name, err)) {
        return true;
    }
    const struct driver *driver = brokers ? driver_for(brokers, err) : NULL;
    return driver ? driver->check_topic_name(name, err) : topic_path_check(name, err);
}

struct transport *driver_open(struct loop *loop, const struct settings *settings, struct error *err)
{
    const struct driver *driver = driver_for(settings->brokers, err);
    return driver ? driver->open(loop, settings, err) : NULL;
}
