/* The module `neap.host.state`: a key's state and timers. */
#include <stdlib.h>

#include "engine/keyed_state.h"
#include "engine/timers.h"
#include "vm/bind/bindings.h"
#include "vm/bind/json/json.h"
#include "vm/vm.h"

static struct attempt *state_attempt(lua_State *L)
{
    struct attempt *attempt = dispatch_attempt(L);
    if (!attempt->engine->spec->has_state || attempt->kind == ATTEMPT_BATCH) {
        luaL_error(L, "this call needs a subscription with state");
    }
    return attempt;
}

/* The copy is for the decoder: a finalizer that runs meanwhile could move what was loaded. */
static int state_load(lua_State *L)
{
    struct slice json;
    struct error err;
    if (!keyed_state_load(state_attempt(L), &json, &err)) {
        return luaL_error(L, "%s", err.message);
    }
    struct buffer *text = &vm_scratch(L)->text;
    text->size = 0;
    buffer_append(text, json);
    if (json.data == NULL) {
        lua_createtable(L, 0, 1);
    } else if (!lua_json_push(L, buffer_slice(text), &err)) {
        return luaL_error(L, "the key's state cannot be read: %s", err.message);
    }
    return 1;
}

/* Null for nil. */
static bool state_encode(lua_State *L, int index, struct slice *json, struct error *err)
{
    struct buffer *text = &vm_scratch(L)->text;
    text->size = 0;
    if (!lua_isnil(L, index) && !lua_json_append(L, index, SLICE_NULL, text, err) &&
        err->code != ERROR_TOO_LARGE) {
        return false;
    }
    *json = lua_isnil(L, index) ? SLICE_NULL : buffer_slice(text);
    return lua_isnil(L, index) || (text->size > 0 && text->size <= KEYED_STATE_BYTES_MAX) ||
           FAIL(err, ERROR_TOO_LARGE,
                "it is larger than %d MiB as JSON; keep less for each key, or use more keys",
                KEYED_STATE_BYTES_MAX >> 20);
}

static int state_save(lua_State *L)
{
    struct attempt *attempt = state_attempt(L);
    struct slice json;
    struct error err;
    lua_settop(L, 1);
    if (!state_encode(L, 1, &json, &err)) {
        return vm_fail(L, &err);
    }
    bool is_empty = slice_equal(json, SLICE("{}")) || slice_equal(json, SLICE("[]"));
    keyed_state_save(attempt, is_empty ? SLICE_NULL : json);
    return vm_result(L, true, &err);
}

static int state_set_timer(lua_State *L)
{
    struct attempt *attempt = state_attempt(L);
    struct slice name = vm_check_slice(L, 1);
    struct slice json;
    struct error err;
    lua_settop(L, 3);
    int64_t due_ms = (int64_t)luaL_optnumber(L, 2, 0);
    return vm_result(
        L, state_encode(L, 3, &json, &err) && timers_set(attempt, name, due_ms, json, &err), &err);
}

static int state_now_ms(lua_State *L)
{
    lua_pushnumber(L, (double)loop_wall_ceil_ms(vm_generation(L)->runtime->loop));
    return 1;
}

static int state_topic(lua_State *L)
{
    struct buffer *text = &vm_scratch(L)->text;
    char *topic = failure_group_topic(luaL_checkstring(L, 1), STATE_TOPIC_SUFFIX);
    text->size = 0;
    buffer_append(text, slice_of(topic));
    free(topic);
    vm_push_slice(L, buffer_slice(text));
    return 1;
}

void lua_state_push_record(lua_State *L, const struct state_record *record)
{
    lua_createtable(L, 0, 8);
    vm_set_slice(L, "kind", (struct slice){&(char){(char)record->kind}, 1});
    vm_set_slice(L, "key", record->key);
    vm_set_slice(L, "name", record->name);
    vm_set_slice(L, "data", record->data);
    vm_set_number(L, "time_ms", (double)record->time_ms);
    vm_set_number(L, "ttl_ms", (double)record->ttl_ms);
    vm_set_number(L, "attempt", (double)record->attempt);
    vm_set_number(L, "offset", (double)record->offset);
    vm_set_number(L, "rank", (double)record->rank);
    vm_set_boolean(L, "is_alone", record->is_alone);
}

int lua_state_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"load", state_load},     {"save", state_save},   {"set_timer", state_set_timer},
        {"now_ms", state_now_ms}, {"topic", state_topic}, {NULL, NULL},
    };
    vm_push_module(L, functions);
    vm_set_number(L, "TIMER_NAME_BYTES_MAX", TIMER_NAME_BYTES_MAX);
    return 1;
}
