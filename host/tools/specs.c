/* The specs' VM is a generation with the folder's schemas and none of its scripts, so it encodes
 * and decodes as they do. */
#include "tools/specs.h"

#include "base/exit_status.h"
#include "tools/command_bindings.h"
#include "tools/testing.h"
#include "vm/shared_state.h"

struct specs {
    const char *folder;
    int status;
};

static int specs_main(lua_State *L)
{
    struct specs *specs = lua_touserdata(L, 1);
    vm_push_from_module(L, "neap.testing.runner", "run");
    lua_pushstring(L, specs->folder);
    lua_call(L, 1, 1);
    specs->status = (int)lua_tointeger(L, -1);
    return 0;
}

int specs_run(const struct settings *settings, const struct scripts *scripts)
{
    /* The limits are for scripts. A whole run of specs is one call into Lua. */
    struct settings unlimited = *settings;
    unlimited.script_memory_bytes = 0;
    unlimited.script_stall_ms = 0;
    struct scripts schemas = *scripts;
    schemas.only_schemas = true;

    struct testing testing = {.settings = *settings, .scripts = scripts, .scripts_count = 1};
    struct runtime runtime = {.loop = loop_new(),
                              .settings = &unlimited,
                              .metrics = metrics_new(),
                              .shared_state = shared_state_new(),
                              .data = &(struct command_state){.testing = &testing}};
    static const luaL_Reg modules[] = {{"neap.host.testing", lua_testing_open}, {NULL, NULL}};
    struct specs specs = {.folder = scripts->folders[0].origin};
    struct error err;
    struct generation *generation =
        generation_new(&runtime, (struct generation_owner){.modules = modules}, &schemas, &err);
    if (generation == NULL) {
        specs.status = exit_with_script_error(&err);
    } else {
        if (!vm_call(generation, specs_main, &specs, &err)) {
            specs.status = exit_with_error(&err);
        }
        generation_free(generation);
    }
    testing_free_buffers(&testing);
    shared_state_free(runtime.shared_state);
    metrics_free(runtime.metrics);
    loop_free(runtime.loop);
    return specs.status;
}
