/* Finds a topic, creates it if it should, and sees to it that the topic keeps its records. */
#pragma once

#include "transport/transport.h"

struct request *topic_question_ask(struct transport *transport, const struct topic_spec *spec,
                                   topic_callback *done, void *data);

/* As in struct driver. */
bool topic_question_check_config(const char *name, const char *value, struct error *err);
