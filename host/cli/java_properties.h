/* The syntax of Java's .properties files, in which Kafka's client settings are usually kept. */
#pragma once

#include "base/error.h"

typedef bool java_properties_callback(void *data, const char *name, const char *value,
                                      struct error *err);

/* Calls `on_entry` for each entry in order, until one fails. Errors begin "origin:line: ", and
 * quote nothing from `text`. Blanks after a value are dropped, as Kafka's clients drop them. */
bool java_properties_parse(const char *text, const char *origin, java_properties_callback *on_entry,
                           void *data, struct error *err);
