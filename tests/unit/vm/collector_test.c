/* LuaJIT's minor collections and string tags. Each test runs interpreted, and then compiled. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <lauxlib.h>
#include <luajit.h>
#include <lualib.h>

enum { NURSERY_KIB = 1 };

/* After age(), all that is alive is old. churn() allocates enough for a minor collection. */
static const char prelude[] =
    "ffi = require 'ffi'\n"
    "function same(got, want) if got ~= want then error(tostring(got), 2) end end\n"
    "function step() repeat until collectgarbage('step') end\n"
    "function age() collectgarbage() step() end\n"
    "function churn(kib) local sink = {} for i = 1, (kib or 40) * 14 do sink[1] = { i } end end\n"
    "function weak(mode) return setmetatable({}, { __mode = mode }) end\n"
    "function fill(count) local t = {} for i = 1, count do t[i] = { i } end return t end\n"
    "function proxy(finalize)\n"
    "    local object = newproxy(true)\n"
    "    getmetatable(object).__gc = finalize\n"
    "    return object\n"
    "end\n"
    "function young(n) return { n, { 'text ' .. n }, n + 0LL } end\n"
    "function whole(value, n)\n"
    "    assert(value[1] == n and value[2][1] == 'text ' .. n and value[3] == n + 0LL)\n"
    "end\n"
    "function holds(make, store, load)\n"
    "    local holders = {}\n"
    "    for i = 1, 100 do holders[i] = make() end\n"
    "    age()\n"
    "    for round = 1000, 10000, 1000 do\n"
    "        for i = 1, 100 do store(holders[i], young(round + i)) end\n"
    "        churn()\n"
    "        for i = 1, 100 do whole(load(holders[i]), round + i) end\n"
    "    end\n"
    "    jit.flush()\n"
    "end\n";

struct vm {
    lua_State *L;
    size_t bytes;
    size_t peak_bytes;
    long allocations_left; /* Before one is refused. Negative for none. */
};

/* LuaJIT is built without the sanitizer, so a freed block is also wiped, for its reads to see. */
static void *vm_allocate(void *data, void *memory, size_t old_size, size_t size)
{
    struct vm *vm = data;
    if (size > old_size && vm->allocations_left >= 0 && vm->allocations_left-- == 0) {
        return NULL;
    }
    void *moved = size > 0 ? malloc(size) : NULL;
    if (memory) {
        if (moved) {
            memcpy(moved, memory, size < old_size ? size : old_size);
        }
        explicit_bzero(memory, old_size);
        free(memory);
    }
    vm->bytes += size - old_size;
    vm->peak_bytes = vm->bytes > vm->peak_bytes ? vm->bytes : vm->peak_bytes;
    return moved;
}

static void run(void **state, const char *code)
{
    const struct vm *vm = *state;
    if (luaL_dostring(vm->L, code)) {
        fail_msg("%s", lua_tostring(vm->L, -1));
    }
}

static int vm_open(void **state, int jit_mode)
{
    static struct vm vm;
    vm = (struct vm){.allocations_left = -1};
    vm.L = lua_newstate(vm_allocate, &vm);
    assert_non_null(vm.L);
    lua_gc(vm.L, LUA_GCNURSERY, NURSERY_KIB);
    luaL_openlibs(vm.L);
    assert_true(luaJIT_setmode(vm.L, 0, LUAJIT_MODE_ENGINE | jit_mode));
    *state = &vm;
    run(state, prelude);
    return 0;
}

static int vm_open_interpreted(void **state)
{
    return vm_open(state, LUAJIT_MODE_OFF);
}

static int vm_open_compiled(void **state)
{
    return vm_open(state, LUAJIT_MODE_ON);
}

static int vm_close(void **state)
{
    struct vm *vm = *state;
    if (vm->L) {
        lua_close(vm->L);
    }
    assert_int_equal(vm->bytes, 0);
    return 0;
}

/* ---- What must survive ---- */

static void test_old_tables_keep_young_values_keys_and_metatables(void **state)
{
    run(state, "local function new() return {} end\n"
               "holds(new, function(t, v) t[1] = v end, function(t) return t[1] end)\n"
               "holds(new, function(t, v) t.name = v end, function(t) return t.name end)\n"
               "holds(new, function(t, v) rawset(t, 0.5, v) end, function(t) return t[0.5] end)\n"
               "holds(new, function(t, v) table.insert(t, 1, v) end, function(t) return t[1] end)\n"
               "holds(new, function(t, v) t[next(t) or 1] = nil t[v] = true end, next)\n"
               "holds(new, setmetatable, getmetatable)");
}

static void test_old_functions_keep_young_upvalues_and_environments(void **state)
{
    run(state, "local function cell()\n"
               "    local kept\n"
               "    return function(value) kept = value or kept return kept end\n"
               "end\n"
               "local function call(f, value) return f(value) end\n"
               "holds(cell, call, call)\n"
               "holds(cell, function(f, value) debug.setupvalue(f, 1, value) end, call)\n"
               "holds(cell, setfenv, getfenv)");
}

static void test_open_upvalues_keep_young_values_even_if_their_thread_is_dead(void **state)
{
    run(state,
        "local function open()\n"
        "    local resume = coroutine.wrap(function()\n"
        "        local kept\n"
        "        kept = coroutine.yield(function(v) kept = v or kept return kept end)\n"
        "    end)\n"
        "    return { resume(), resume }\n"
        "end\n"
        "local function call(pair, value) return pair[1](value) end\n"
        "holds(open, call, call)\n"
        "holds(open, function(pair, value) table.remove(pair, 2) pair[1](value) end, call)\n"
        "holds(open, function(pair, value)\n"
        "    if table.remove(pair, 2) then pair[1] = open()[1] end -- Its thread dies young.\n"
        "    pair[1](value)\n"
        "end, call)\n"
        "holds(open, function(pair, value) (table.remove(pair, 2) or pair[1])(value) end,\n"
        "      call)");
}

static void test_old_userdata_keep_young_environments_metatables_and_text(void **state)
{
    run(state, "holds(newproxy, debug.setfenv, debug.getfenv)\n"
               "holds(newproxy, debug.setmetatable, getmetatable)\n"
               "local buffer = require 'string.buffer'\n"
               "holds(buffer.new, function(b, value) b:set(buffer.encode(value)) end,\n"
               "      function(b) return b:decode() end)");
}

static void test_old_coroutines_keep_what_is_on_their_stacks(void **state)
{
    run(state,
        "local function keep(kept) while true do kept = coroutine.yield(kept) or kept end end\n"
        "local function call(resume, value) return resume(value) end\n"
        "holds(function() return coroutine.wrap(keep) end, call, call)");
}

static void test_old_weak_tables_keep_their_strong_halves_and_lose_young_garbage(void **state)
{
    run(state, "holds(function() return weak('k') end, function(t, v) t[print] = v end,\n"
               "      function(t) return t[print] end)\n"
               "holds(function() return weak('v') end,\n"
               "      function(t, v) t[next(t) or 1] = nil t[v] = print end, next)\n"
               "local both, kept = weak('kv'), {}\n"
               "age()\n"
               "local function add()\n"
               "    for i = 1, 100 do\n"
               "        kept[i] = young(i)\n"
               "        both[i], both['key ' .. i] = kept[i], 'value ' .. i\n"
               "    end\n"
               "    step()\n"
               "    collectgarbage('stop')\n"
               "    both[{}], both.table, both.thread = 1, {}, coroutine.create(print)\n"
               "end\n"
               "add()\n"
               "step()\n"
               "for i = 1, 100 do\n"
               "    whole(both[i], i)\n"
               "    same(both['key ' .. i], 'value ' .. i)\n"
               "    both[i], both['key ' .. i] = nil\n"
               "end\n"
               "same(next(both), nil)");
}

static void test_code_keeps_its_constants_while_other_code_dies(void **state)
{
    run(state, "local source = [[local box, last = young(%d)\n"
               "    return function()\n"
               "        for _ = 1, 200 do last = { box, 'constant %d' } end\n"
               "        return last\n"
               "    end]]\n"
               "local kept = {}\n"
               "age()\n"
               "for i = 1, 200 do\n"
               "    kept[i % 10] = loadstring(source:format(i, i))\n"
               "    kept[i % 10] = kept[i % 10]()\n"
               "    for n = math.max(1, i - 9), i, 3 do\n"
               "        local last = kept[n % 10]()\n"
               "        whole(last[1], n)\n"
               "        same(last[2], 'constant ' .. n)\n"
               "    end\n"
               "    if i % 70 == 0 then jit.flush() end\n"
               "end\n"
               "same(require('jit.util').traceinfo(1) ~= nil, (jit.status()))");
}

/* ---- What must be freed ---- */

/* The ordinary collector would let the garbage grow as large as the ballast. */
static void test_young_garbage_is_freed_without_a_full_cycle(void **state)
{
    struct vm *vm = *state;
    run(state, "ballast, old, watched = fill(20000), {}, weak('v')\n"
               "watched[1] = old\n"
               "age()\n"
               "old = nil");
    size_t before = vm->peak_bytes = vm->bytes;
    run(state, "local sink = {}\n"
               "for i = 1, 10000 do sink[1] = young(i) end\n"
               "for i = 1, 10000 do sink[1] = { newproxy(), function() return i end } end\n"
               "assert(watched[1])");
    assert_in_range(vm->peak_bytes - before, 0, 400 * 1024);
}

static void test_memory_stays_bounded_when_everything_grows_old(void **state)
{
    struct vm *vm = *state;
    run(state, "collectgarbage('setstepmul', 2000)\n"
               "ring = {}\n"
               "function turn(from, to)\n"
               "    for i = from, to do\n"
               "        ring[i % 1000 + 1] = { young(i), coroutine.create(print) }\n"
               "    end\n"
               "end\n"
               "turn(1, 1000)\n"
               "age()");
    size_t live = vm->bytes;
    run(state, "turn(1, 20000)");
    assert_in_range(vm->peak_bytes, live, 4 * live);
}

static void test_old_garbage_is_finalized_even_if_the_heap_never_grows(void **state)
{
    run(state, "local runs = 0\n"
               "local function count() runs = runs + 1 end\n"
               "old = { proxy(count), ffi.gc(ffi.new('int[1]'), count) }\n"
               "age()\n"
               "old = nil\n"
               "for _ = 1, 5000 do step() end\n"
               "same(runs, 2)");
}

static void test_young_objects_are_finalized_promptly_whole_and_once(void **state)
{
    run(state, "ballast = fill(5000)\n"
               "local function cdata(finalize) return ffi.gc(ffi.new('int[1]'), finalize) end\n"
               "for _, make in ipairs { proxy, cdata } do\n"
               "    local runs, revived = 0, {}\n"
               "    local function drop(n)\n"
               "        local value = young(n)\n"
               "        make(function(object) runs, revived[n] = runs + 1, { value, object } end)\n"
               "    end\n"
               "    age()\n"
               "    collectgarbage('stop')\n"
               "    for n = 1, 100 do drop(n) end\n"
               "    step()\n"
               "    same(runs, 100)\n"
               "    age()\n"
               "    churn()\n"
               "    for n = 1, 100 do whole(revived[n][1], n) assert(tostring(revived[n][2])) end\n"
               "    revived = {}\n"
               "    age()\n"
               "    age()\n"
               "    same(runs, 100)\n"
               "end");
}

static void test_userdata_from_before_the_cycle_is_finalized_with_its_young_metatable(void **state)
{
    run(state, "local runs = 0\n"
               "early = newproxy()\n"
               "collectgarbage()\n"
               "collectgarbage('setstepmul', 1)\n"
               "assert(not collectgarbage('step'))\n"
               "debug.setmetatable(early, { __gc = function() runs = runs + 1 end })\n"
               "early = nil\n"
               "step()\n"
               "same(runs, 1)");
}

/* ---- Awkward moments ---- */

static void test_a_finalizer_may_collect(void **state)
{
    run(state, "local kept = {}\n"
               "for n = 1, 60 do\n"
               "    proxy(function()\n"
               "        kept[n] = young(n)\n"
               "        if n % 3 == 0 then collectgarbage() else step() step() churn() end\n"
               "    end)\n"
               "    if n % 4 == 0 then collectgarbage() else churn() end\n"
               "end\n"
               "collectgarbage()\n"
               "for n = 1, 60 do whole(kept[n], n) end");
}

/* Those of cdata run first, and then those of userdata, newest first. */
static void test_a_finalizer_may_collect_while_the_state_closes(void **state)
{
    struct vm *vm = *state;
    bool is_whole = false;
    lua_pushlightuserdata(vm->L, &is_whole);
    lua_setglobal(vm->L, "is_whole");
    run(state, "last = proxy(function()\n"
               "    step()\n"
               "    step()\n"
               "    whole(debug.getfenv(kept.userdata), 1)\n"
               "    ffi.cast('bool *', is_whole)[0] = kept.cdata[0] == 7\n"
               "end)\n"
               "kept = { cdata = ffi.gc(ffi.new('int[1]', 7), type) }\n"
               "kept.userdata = debug.setfenv(proxy(type), young(1))\n"
               "age()");
    lua_close(vm->L);
    vm->L = NULL;
    assert_true(is_whole);
}

static void test_running_out_of_memory_leaves_the_heap_whole(void **state)
{
    struct vm *vm = *state;
    run(state, "kept = {}\n"
               "function work() for n = 1, 40 do kept[n] = young(n + base) end step() end\n"
               "function check() for _, value in pairs(kept) do whole(value, value[1]) end end");
    int failures = 0;
    for (int refused = 0; refused < 200; refused++) {
        run(state, "base = (base or 0) + 100 age()");
        lua_getglobal(vm->L, "work");
        vm->allocations_left = refused;
        int status = lua_pcall(vm->L, 0, 0, 0);
        vm->allocations_left = -1;
        assert_true(status == LUA_OK || status == LUA_ERRMEM);
        failures += status == LUA_ERRMEM;
        lua_settop(vm->L, 0);
        run(state, "step() check()");
    }
    assert_true(failures > 100);
}

/* ---- Strings ---- */

/* Strings are compared by address, so a second copy of one would differ from it. */
static const char string_checks[] =
    "function stay_identical(name, count)\n"
    "    local kept = {}\n"
    "    local function check(from, to) for i = from, to do same(kept[i], name(i)) end end\n"
    "    age()\n"
    "    for i = 1, count do\n"
    "        kept[i] = name(i)\n"
    "        assert(name(-i) ~= kept[i])\n"
    "        check(math.max(1, i - 3), i)\n"
    "        if i % (count / 20) == 0 then check(1, i) end\n"
    "    end\n"
    "    step()\n"
    "    check(1, count)\n"
    "    for i = 101, count do kept[i] = nil end\n"
    "    for _ = 1, 8 do age() check(1, 100) end\n"
    "end";

static void test_equal_strings_stay_identical_as_their_table_grows_and_shrinks(void **state)
{
    run(state, string_checks);
    run(state, "stay_identical(function(i) return 'name ' .. i end, 10000)");
}

/* The first hash of a long string does not look at the bytes that differ here. */
static void test_equal_strings_stay_identical_when_their_hashes_collide(void **state)
{
    run(state, string_checks);
    run(state, "for group = 1, 10 do\n"
               "    local format = ('x'):rep(40) .. '%8d' .. ('y'):rep(14) .. 10 + group\n"
               "    stay_identical(function(i) return format:format(i) end, 400)\n"
               "end");
}

#define BOTH_WAYS(test)                                                  \
    {#test " (interpreted)", test, vm_open_interpreted, vm_close, NULL}, \
    {                                                                    \
        #test " (compiled)", test, vm_open_compiled, vm_close, NULL      \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(test_old_tables_keep_young_values_keys_and_metatables),
        BOTH_WAYS(test_old_functions_keep_young_upvalues_and_environments),
        BOTH_WAYS(test_open_upvalues_keep_young_values_even_if_their_thread_is_dead),
        BOTH_WAYS(test_old_userdata_keep_young_environments_metatables_and_text),
        BOTH_WAYS(test_old_coroutines_keep_what_is_on_their_stacks),
        BOTH_WAYS(test_old_weak_tables_keep_their_strong_halves_and_lose_young_garbage),
        BOTH_WAYS(test_code_keeps_its_constants_while_other_code_dies),
        BOTH_WAYS(test_young_garbage_is_freed_without_a_full_cycle),
        BOTH_WAYS(test_memory_stays_bounded_when_everything_grows_old),
        BOTH_WAYS(test_old_garbage_is_finalized_even_if_the_heap_never_grows),
        BOTH_WAYS(test_young_objects_are_finalized_promptly_whole_and_once),
        BOTH_WAYS(test_userdata_from_before_the_cycle_is_finalized_with_its_young_metatable),
        BOTH_WAYS(test_a_finalizer_may_collect),
        BOTH_WAYS(test_a_finalizer_may_collect_while_the_state_closes),
        BOTH_WAYS(test_running_out_of_memory_leaves_the_heap_whole),
        BOTH_WAYS(test_equal_strings_stay_identical_as_their_table_grows_and_shrinks),
        BOTH_WAYS(test_equal_strings_stay_identical_when_their_hashes_collide),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
