/* The module `neap.host.testing`, by which a VM that has the schemas and none of the scripts runs
 * them in testbeds. `neap test` and `neap try` have it. */
#pragma once

#include "runtime/settings.h"
#include "vm/scripts.h"
#include "vm/stubs.h"
#include "vm/vm.h"

/* The VM finds it in its command_state. */
struct testing {
    struct settings settings; /* The testbeds'. A shallow copy. */
    const struct scripts *scripts;
    size_t scripts_count;

    /* The rest is private, and starts zeroed. */
    struct generation *generation;
    struct stubs stubs;
    int output_fd;
    struct slice question;
    struct buffer answer;
    struct buffer schedule_scratch;
    struct buffer event_scratch;
};

int lua_testing_open(lua_State *L);

/* Once the VM has been freed. */
void testing_free_buffers(struct testing *testing);
