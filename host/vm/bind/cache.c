/* The module `neap.host.cache`. Each call names its cache, so that Lua holds no pointer. */
#include "vm/bind/bindings.h"
#include "vm/shared_state.h"

static struct cache *check_cache(lua_State *L)
{
    struct cache *cache =
        shared_state_cache(vm_generation(L)->runtime->shared_state, vm_check_slice(L, 1));
    if (cache == NULL) {
        luaL_error(L, "a worker can have %d caches; put what varies in the key, not in the name",
                   SHARED_STATE_CACHES_MAX);
    }
    return cache;
}

static int64_t now_ms(lua_State *L)
{
    return loop_now_ms(vm_generation(L)->runtime->loop);
}

static int module_limit(lua_State *L)
{
    struct cache_limits limits = {
        .entries = (size_t)luaL_checkinteger(L, 2),
        .bytes = (size_t)luaL_checkinteger(L, 3),
        .ttl_ms = luaL_checkinteger(L, 4),
    };
    cache_limit(check_cache(L), &limits, now_ms(L));
    return 0;
}

static int module_get(lua_State *L)
{
    struct slice key = vm_check_slice(L, 2);
    struct slice value = cache_get(check_cache(L), key, now_ms(L));
    if (value.data == NULL) {
        return 0;
    }
    /* Pushing a string may first run a finalizer, which may change the cache. */
    struct buffer *copy = &vm_scratch(L)->text;
    copy->size = 0;
    buffer_append(copy, value);
    vm_push_slice(L, buffer_slice(copy));
    return 1;
}

static int module_set(lua_State *L)
{
    struct slice key = vm_check_slice(L, 2);
    struct slice value = vm_check_slice(L, 3);
    int64_t ttl_ms = luaL_checkinteger(L, 4);
    struct error err;
    return vm_result(L, cache_set(check_cache(L), key, value, ttl_ms, now_ms(L), &err), &err);
}

static int module_delete(lua_State *L)
{
    struct slice key = vm_check_slice(L, 2);
    cache_delete(check_cache(L), key);
    return 0;
}

int lua_cache_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"limit", module_limit},   {"get", module_get}, {"set", module_set},
        {"delete", module_delete}, {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
