/* An application's standing with its schedules topic.
 *
 * The control topic records which groups use that topic, so that an application with no name is
 * refused where another already has the default one. Until the application is admitted, it must
 * join no group and write no schedule. */
#pragma once

#include "produce/control_topic.h"
#include "scheduler/scheduler.h"

/* Followed by a group, or a broadcast's name. Followed by nothing, for scripts that have neither.
 */
#define APPLICATION_GROUP_KEY_PREFIX "group/"

struct application;

/* At most one of `on_admitted` and the runtime's `on_refusal` runs, once, with the runtime's data.
 */
struct application *application_new(const struct runtime *runtime, void (*on_admitted)(void *data));

/* Takes the groups of the newest scripts, as the names of `groups`, and copies them. The first call
 * begins the admission. */
void application_declare(struct application *application, const struct properties *groups);

bool application_is_admitted(const struct application *application);

/* Adds "former_schedules_topic" while it is still finishing what that holds. */
void application_describe(const struct application *application, yyjson_mut_doc *doc,
                          yyjson_mut_val *status);

/* `stopped` may run inside this call. */
void application_stop(struct application *application, void (*stopped)(void *data), void *data);

/* Once it has stopped, or if nothing was declared. */
void application_free(struct application *application);
