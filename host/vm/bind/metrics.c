/* The module `neap.host.metrics`. Each call names its metric, so that Lua holds no pointer.
 *
 * While scripts load, they record in a registry of their own. It joins the worker's only if they
 * load to the end, so a refused reload changes no metric. */
#include <math.h>

#include "vm/bind/bindings.h"

enum { SCRIPT_SERIES_MAX = 1000 };

static struct metrics *module_metrics(lua_State *L)
{
    const struct generation *generation = vm_generation(L);
    return generation->draft_metrics ? generation->draft_metrics : generation->runtime->metrics;
}

static int module_check_name(lua_State *L)
{
    struct error err;
    return vm_result(L, metric_name_check(vm_check_slice(L, 1), &err), &err);
}

static int module_is_common_label(lua_State *L)
{
    const struct properties *common = &vm_generation(L)->runtime->settings->metric_labels;
    lua_pushboolean(L, properties_get(common, luaL_checkstring(L, 1)) != NULL);
    return 1;
}

static int module_define(lua_State *L)
{
    struct generation *generation = vm_generation(L);
    struct scratch *scratch = vm_scratch(L);
    double buckets[METRIC_BUCKETS_MAX];
    luaL_checktype(L, 5, LUA_TTABLE);
    struct metric_spec spec = {
        .name = luaL_checkstring(L, 1),
        .kind = (enum metric_kind)luaL_checkoption(L, 2, NULL, metric_kind_names),
        .help = luaL_checkstring(L, 3),
        .labels = luaL_checkstring(L, 4),
        .buckets = buckets,
        .bucket_count = lua_objlen(L, 5),
        .series_max = SCRIPT_SERIES_MAX,
        .loaded_ns = generation->loaded_ns,
    };
    luaL_argcheck(L, spec.bucket_count <= METRIC_BUCKETS_MAX, 5, "too many buckets");
    for (size_t i = 0; i < spec.bucket_count; i++) {
        lua_rawgeti(L, 5, (int)i + 1);
        buckets[i] = lua_tonumber(L, -1);
        lua_pop(L, 1);
    }
    struct error err;
    struct metric *metric = metrics_define(module_metrics(L), &spec, &err);
    if (metric == NULL) {
        /* A handler that has outlived its scripts is not at fault for what newer ones define. */
        const struct metric *holder = metrics_find(module_metrics(L), slice_of(spec.name));
        if (holder == NULL || holder->spec.loaded_ns <= spec.loaded_ns) {
            return vm_fail(L, &err);
        }
        lua_pushliteral(L, "");
        return 1;
    }
    if (metric->label_count == 0 && spec.kind != METRIC_GAUGE) {
        metric_series(metric, NULL); /* So that its first rise is from a 0 that was seen. */
    }
    /* Pushing a string may first run a finalizer, which may define a metric. */
    scratch->text.size = 0;
    buffer_append(&scratch->text, slice_of(metric->shape));
    vm_push_slice(L, buffer_slice(&scratch->text));
    return 1;
}

static int module_record(lua_State *L)
{
    struct slice name = vm_check_slice(L, 1);
    const char *shape = luaL_checkstring(L, 2);
    double value = luaL_checknumber(L, 3);
    luaL_argcheck(L, isfinite(value), 3, "not finite");
    luaL_checktype(L, 4, LUA_TTABLE);
    struct metric *metric = metrics_find(module_metrics(L), name);
    if (metric == NULL || strcmp(metric->shape, shape) != 0) {
        return 0; /* Newer scripts have redefined it. */
    }
    struct slice labels[METRIC_LABELS_MAX];
    luaL_argcheck(L, metric->label_count <= METRIC_LABELS_MAX, 4, "too many labels");
    for (size_t i = 0; i < metric->label_count; i++) {
        lua_rawgeti(L, 4, (int)i + 1);
        labels[i] = vm_to_slice(L, -1);
        lua_pop(L, 1);
    }
    struct series *series = metric_series(metric, labels);
    switch (metric->spec.kind) {
    case METRIC_COUNTER:
        series_add(series, value);
        break;
    case METRIC_GAUGE:
        series_set(series, value);
        break;
    case METRIC_HISTOGRAM:
        series_observe(series, value);
        break;
    }
    return 0;
}

int lua_metrics_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"check_name", module_check_name},
        {"is_common_label", module_is_common_label},
        {"define", module_define},
        {"record", module_record},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    vm_set_number(L, "labels_max", METRIC_LABELS_MAX);
    vm_set_number(L, "buckets_max", METRIC_BUCKETS_MAX);
    return 1;
}
