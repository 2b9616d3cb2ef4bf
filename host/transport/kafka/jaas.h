/* Java's way to write a login: `some.LoginModule required username="a" password="b";`. */
#pragma once

#include "base/error.h"
#include "base/properties.h"

/* Sets sasl.username and sasl.password from a PLAIN or SCRAM login. Errors quote none of `text`. */
bool jaas_translate(struct properties *properties, const char *text, struct error *err);
