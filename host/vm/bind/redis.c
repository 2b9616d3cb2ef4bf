/* The module `neap.host.redis`. lua/neap/redis.lua has checked what it is given. */
#include "net/redis.h"
#include "vm/bind/bindings.h"
#include "vm/bind/json/literals.h"
#include "vm/int64.h"
#include "vm/shared_state.h"
#include "vm/task.h"

/* The check of the Lua stack also bounds the recursion. */
static void reply_push(lua_State *L, const redisReply *reply)
{
    luaL_checkstack(L, 4, "a reply from Redis is nested too deeply");
    switch (reply->type) {
    case REDIS_REPLY_STRING:
    case REDIS_REPLY_STATUS:
        lua_pushlstring(L, reply->str, reply->len);
        break;
    case REDIS_REPLY_INTEGER:
        lua_int64_push(L, reply->integer);
        break;
    case REDIS_REPLY_ERROR:
        lua_newtable(L);
        vm_set_slice(L, "err", (struct slice){reply->str, reply->len});
        break;
    case REDIS_REPLY_ARRAY:
        lua_createtable(L, (int)reply->elements, 0);
        lua_json_push_array_mark(L);
        lua_setmetatable(L, -2);
        for (size_t i = 0; i < reply->elements; i++) {
            reply_push(L, reply->element[i]);
            lua_rawseti(L, -2, (int)i + 1);
        }
        break;
    default:
        lua_pushlightuserdata(L, NULL);
        break; /* Nil is the only other type in RESP2. */
    }
}

static int module_push_reply(lua_State *L, void *data)
{
    reply_push(L, data);
    return 1;
}

static void module_on_done(void *data, const redisReply *reply, const struct error *err)
{
    if (reply) {
        task_wake(data, module_push_reply, (void *)reply);
    } else {
        task_wake(data, task_push_error, (void *)err);
    }
}

static void module_on_cancel(void *data)
{
    redis_call_cancel(data);
}

static int module_send(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    struct redis_request request = {
        .identity = vm_field_slice(L, 1, "identity"),
        .server.host = vm_field_slice(L, 1, "host").data,
        .server.port = (int)vm_field_number(L, 1, "port", 0),
        .server.database = (int)vm_field_number(L, 1, "database", 0),
        .server.user = vm_field_slice(L, 1, "user"),
        .server.password = vm_field_slice(L, 1, "password"),
        .timeout_ms = (int64_t)vm_field_number(L, 1, "timeout_ms", 0),
        .command = vm_check_slice(L, 2),
    };
    luaL_argcheck(L, request.server.host, 1, "not a server");
    struct task *task = task_current(L);
    const struct runtime *runtime = task->generation->runtime;
    struct redis_pool *pool = shared_state_redis(runtime->shared_state, runtime->loop);
    struct error err;
    struct redis_call *call = redis_call_start(pool, &request, module_on_done, task, &err);
    if (call == NULL) {
        return vm_fail(L, &err);
    }
    task_wait(task, module_on_cancel, call);
    return task_push_true(L, NULL);
}

int lua_redis_open(lua_State *L)
{
    static const luaL_Reg functions[] = {{"send", module_send}, {NULL, NULL}};
    vm_push_module(L, functions);
    return 1;
}
