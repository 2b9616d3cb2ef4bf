/* Makes /status fit for anyone who can reach the admin port. */
#pragma once

#include <yyjson.h>

#include "supervisor/script_tree.h"

/* Replaces every string that is not known to be free of payloads with "(hidden)". If the string
 * names a line in one of `scripts`, that stays, as in "orders.lua:4: (hidden)". Adds "redacted". */
void redaction_apply(yyjson_mut_val *status, yyjson_mut_doc *doc,
                     const struct script_tree *scripts);
