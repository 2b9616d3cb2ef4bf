/* Under `neap test`, a script's calls to outside services go to its spec, which is in another VM.
 * lua/neap/stub.lua asks, and lua/neap/testing/stubs.lua answers. */
#pragma once

#include "base/slice.h"

struct stubs {
    /* The answer is borrowed until the next question. It is null if there is none to be had. */
    struct slice (*ask)(void *data, struct slice question);
    void *data;
};
