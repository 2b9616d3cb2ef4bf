/* JSON and 64-bit integers in a plain LuaJIT state. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <lauxlib.h>
#include <lualib.h>

#include "vm/bind/json/json.h"

static const char prelude[] =
    "function same(got, want) assert(got == want, tostring(got)) end\n"
    "function survives(text) same(json.encode(assert(json.decode(text))), text) end\n"
    "function fails(words, value, err)\n"
    "    assert(value == nil and err:find(words, 1, true), err or value)\n"
    "end\n"
    "function nest(depth) return ('['):rep(depth) .. (']'):rep(depth) end\n";

static void run(void **state, const char *code)
{
    lua_State *L = *state;
    if (luaL_dostring(L, code)) {
        fail_msg("%s", lua_tostring(L, -1));
    }
}

static int state_open(void **state)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_pushcfunction(L, lua_json_open);
    lua_call(L, 0, 1);
    lua_setglobal(L, "json");
    *state = L;
    run(state, prelude);
    return 0;
}

static int state_close(void **state)
{
    lua_close(*state);
    return 0;
}

static void test_a_round_trip_gives_the_same_json(void **state)
{
    run(state, "for _, text in ipairs {\n"
               "    '[]', '{}', 'null', '{\"a\":null}', '[1,null,2]', '[[],{},false,[null]]',\n"
               "    '{\"1\":true}', [[\"a\\u0000b\\n\\\"\\\\\\u001f\xc3\xa9\"]], nest(128),\n"
               "    '[9007199254740992,9007199254740993,-9007199254740993]',\n"
               "    '[9223372036854775807,-9223372036854775808,18446744073709551615]',\n"
               "    '[0.1,0.30000000000000004,5e-324,1.7976931348623157e308,-0.0]',\n"
               "} do survives(text) end");
}

static void test_numbers_are_boxed_only_beyond_what_a_double_holds(void **state)
{
    run(state,
        "same(type(json.decode('9007199254740992')), 'number')\n"
        "same(tostring(json.decode('9007199254740993')), '9007199254740993LL')\n"
        "same(tostring(json.decode('9223372036854775808')), '9223372036854775808ULL')\n"
        "same(json.decimal_text(json.decode('18446744073709551616')), '18446744073709551616')\n"
        "same(json.encode { 3.0, -1LL, 7ULL, 1e15 }, '[3,-1,7,1000000000000000]')\n"
        "math.randomseed(1)\n"
        "for _ = 1, 20000 do\n"
        "    local number = (math.random() - 0.5) * 10 ^ math.random(-300, 300)\n"
        "    same(json.decode(json.encode(number)), number)\n"
        "    local big = 2^32 * 1LL * math.random(-2^31, 2^31 - 1) + math.random(2^31)\n"
        "    same(json.decode(json.encode(big)), big)\n"
        "end");
}

static void test_tables_become_arrays_or_objects_with_sorted_keys(void **state)
{
    run(state, "same(json.encode {}, '{}')\n"
               "same(json.encode(json.array()), '[]')\n"
               "same(json.encode(json.array(json.array { 1 })), '[1]')\n"
               "same(json.encode { [2] = 'b', [1] = 'a' }, '[\"a\",\"b\"]')\n"
               "same(json.encode { b = { y = 1, x = 2 }, ['a b'] = 3, a = 4 },\n"
               "     '{\"a\":4,\"a b\":3,\"b\":{\"x\":2,\"y\":1}}')\n"
               "local members = {}\n"
               "for i = 1, 500 do members[i] = ('\"k%03d\":%d'):format(i, i) end\n"
               "survives('{' .. table.concat(members, ',') .. '}')\n"
               "assert(not pcall(json.array, setmetatable({}, {})))");
}

static void test_what_json_cannot_hold_fails_with_its_path_and_a_remedy(void **state)
{
    run(state, "fails('$.a[2] is a function', json.encode { a = { 1, print } })\n"
               "fails('$[1] is a cdata', json.encode { require('ffi').new('char[1]') })\n"
               "fails('$[1] is a cdata', json.encode { require('ffi').typeof('int64_t') })\n"
               "fails('$.n is NaN or infinite', json.encode { n = 0 / 0 })\n"
               "fails('$ is NaN or infinite', json.encode(math.huge))\n"
               "fails('$.s is not UTF-8; encode it', json.encode { s = '\\255' })\n"
               "fails('$ has a key that is not UTF-8', json.encode { ['\\255'] = 1 })\n"
               "fails('$ has a key that is not a string', json.encode { [true] = 1 })\n"
               "fails('$ mixes an array with named keys', json.encode { 1, a = 2 })\n"
               "fails('$ mixes an array', json.encode(json.array { a = 2 }))\n"
               "fails('gaps with neap.null', json.encode { 1, nil, 3 })\n"
               "fails('strings with neap.str', json.encode { [404] = 1 })\n"
               "fails('not 1 to n', json.encode { [0] = 1, [2] = 1 })\n"
               "fails('not 1 to n', json.encode { [1.5] = 1, [2] = 1 })\n"
               "fails('more than 128 levels', json.encode { json.decode(nest(128)) })\n"
               "local cycle = { a = {} }\n"
               "cycle.a.b = cycle\n"
               "fails('$.a.b is a table that contains itself', json.encode(cycle))");
}

static void test_bad_text_fails_with_its_position(void **state)
{
    run(state, "fails('line 2, column 6', json.decode('{\\n\"a\": x}'))\n"
               "fails('the text is empty', json.decode(''))\n"
               "fails('invalid JSON', json.decode('1e999'))\n"
               "fails('invalid JSON', json.decode('\"\\255\"'))\n"
               "fails('column 129: nested more than 128', json.decode(nest(129)))\n"
               "fails('nested more than 128', json.decode(nest(100000)))\n"
               "survives('[' .. ([[\"[\\\"[\",]]):rep(200) .. '1]')\n"
               "same(json.decode('\\239\\187\\191[7]\\r\\n\\r\\n')[1], 7)");
}

static void test_output_beyond_the_record_limit_is_refused(void **state)
{
    run(state, "local shared = { 'leaf' }\n"
               "for _ = 1, 100 do shared = { shared, shared } end\n"
               "fails('larger than 16 MiB', json.encode(shared))\n"
               "fails('larger than 16 MiB', json.encode(('x'):rep(2^24 - 1)))\n"
               "same(#json.encode(('x'):rep(2^24 - 2)), 2^24)");
}

static void test_a_finalizer_may_use_json_in_the_middle_of_a_call(void **state)
{
    run(state, "local text, runs = '[' .. ('[9007199254740993],'):rep(20000) .. '0]', 0\n"
               "collectgarbage()\n"
               "collectgarbage('stop')\n"
               "for _ = 1, 100 do\n"
               "    getmetatable(newproxy(true)).__gc = function()\n"
               "        survives('{\"a\":[1],\"b\":2}')\n"
               "        runs = runs + 1\n"
               "    end\n"
               "end\n"
               "collectgarbage('restart')\n"
               "local before, value = runs, json.decode(text)\n"
               "assert(runs > before)\n"
               "same(json.encode(value), text)");
}

/* A leak is LeakSanitizer's to report. Finalizers run newest first, so this one runs last. */
static void test_a_finalizer_may_use_json_while_the_state_closes(void **state)
{
    lua_State *L = *state;
    bool encoded = false;
    lua_pushlightuserdata(L, &encoded);
    lua_setglobal(L, "encoded");
    run(state, "local flag = require('ffi').cast('bool *', encoded)\n"
               "kept = newproxy(true)\n"
               "getmetatable(kept).__gc = function() flag[0] = json.encode { 1 } == '[1]' end\n"
               "survives('[]')");
    lua_close(L);
    assert_true(encoded);
}

static void test_appending_from_c_keeps_the_stack_and_fails_cleanly(void **state)
{
    lua_State *L = *state;
    struct buffer out = {0};
    struct error err;
    assert_false(lua_json_push(L, SLICE("{"), &err));
    assert_true(lua_json_push(L, SLICE("{\"b\":1,\"a\":[]}"), &err));
    buffer_append(&out, SLICE("kept "));
    assert_true(lua_json_append(L, -1, SLICE_NULL, &out, &err));
    run(state, "return { 1, { print } }");
    assert_false(lua_json_append(L, -1, SLICE_NULL, &out, &err));
    assert_string_equal(buffer_string(&out), "kept {\"a\":[],\"b\":1}");
    assert_int_equal(lua_gettop(L), 2);
    buffer_free(&out);
}

struct budget {
    lua_Alloc allocate;
    void *context;
    int allocations_left;
};

static void *budget_allocate(void *context, void *memory, size_t old_size, size_t size)
{
    struct budget *budget = context;
    if (size > old_size && budget->allocations_left-- <= 0) {
        return NULL;
    }
    return budget->allocate(budget->context, memory, old_size, size);
}

/* Fails each allocation in turn. A leak is LeakSanitizer's to report, when the program exits. */
static void test_running_out_of_memory_leaks_nothing(void **state)
{
    lua_State *L = *state;
    run(state, "function work() survives('{\"a\":[[],\"text\",9007199254740993],\"b\":{}}') end");
    struct budget budget = {0};
    budget.allocate = lua_getallocf(L, &budget.context);
    int failures = 0;
    for (int status = -1; status != 0; failures += status != 0) {
        lua_settop(L, 0);
        lua_gc(L, LUA_GCCOLLECT, 0);
        lua_getglobal(L, "work");
        budget.allocations_left = failures;
        lua_setallocf(L, budget_allocate, &budget);
        status = lua_pcall(L, 0, 0, 0);
        lua_setallocf(L, budget.allocate, budget.context);
        assert_true(status == 0 || status == LUA_ERRMEM);
    }
    assert_true(failures > 5);
}

/* ---- Templates, which an object gets once its names have come twice running ---- */

static void test_objects_of_one_shape_keep_their_own_values(void **state)
{
    run(state,
        "local kept = {}\n"
        "for i = 1, 500 do\n"
        "    kept[i] = json.decode(('{\"n\":%d,\"in\":{\"n\":[%d],\"in\":\"%d\"},\"b\":false}')\n"
        "        :format(i, -i, i))\n"
        "    if i % 100 == 0 then collectgarbage() end\n"
        "end\n"
        "for i, value in ipairs(kept) do\n"
        "    same(json.encode(value),\n"
        "         ('{\"b\":false,\"in\":{\"in\":\"%d\",\"n\":[%d]},\"n\":%d}'):format(i, -i, i))\n"
        "end");
}

/* The hash takes in each name's size, and its first and last bytes. */
static void test_shapes_with_one_hash_keep_their_own_names(void **state)
{
    run(state, "for _, text in ipairs {\n"
               "    '{\"a1z\":1,\"b1z\":2}', '{\"a2z\":1,\"b1z\":2}', '{\"a1z\":1,\"b2z\":2}',\n"
               "    '{\"a\\\\u0000z\":1,\"b1z\":2}', '{\"\":1}', '{\"a1z\":1,\"b1z\":2}',\n"
               "} do for _ = 1, 4 do survives(text) end end");
}

/* If a template's names were freed, a string of the same size would take their place. */
static void test_a_template_keeps_its_names_through_a_collection(void **state)
{
    run(state,
        "for _ = 1, 3 do survives('{\"a1z\":1}') end\n"
        "local others = require('table.new')(5000, 0)\n"
        "collectgarbage()\n"
        "for i = 1, 5000 do others[i] = string.char(3, 97, 50, 122, 0, i % 256, i / 256) end\n"
        "survives('{\"a2z\":1}')");
}

static void test_a_template_may_be_replaced_while_its_object_is_decoded(void **state)
{
    run(state,
        "local items = {}\n"
        "for size = 1, 60 do\n"
        "    for byte = 97, 122 do\n"
        "        local item = ('{\"%s\":%d}'):format(string.char(byte):rep(size), size)\n"
        "        items[#items + 1] = item .. ',' .. item\n"
        "    end\n"
        "end\n"
        "for _ = 1, 3 do survives('{\"first\":1,\"items\":[],\"last\":2}') end\n"
        "survives('{\"first\":1,\"items\":[' .. table.concat(items, ',') .. '],\"last\":2}')");
}

static void test_the_last_of_a_repeated_name_wins_in_a_template(void **state)
{
    run(state,
        "for _ = 1, 4 do\n"
        "    same(json.encode(json.decode('{\"a\":1,\"b\":2,\"a\":3}')), '{\"a\":3,\"b\":2}')\n"
        "    same(json.decode('{\"a\":null,\"b\":2,\"a\":3}').a, 3)\n"
        "    same(json.decode('{\"a\":1,\"b\":2,\"a\":null}').a, nil)\n"
        "end");
}

static void test_null_members_of_a_template_are_absent_and_written_back(void **state)
{
    run(state, "for _ = 1, 4 do\n"
               "    survives('{\"a\":1.0,\"b\":null}')\n"
               "    survives('{\"a\":1,\"b\":2}')\n"
               "    local value = json.decode('{\"a\":null,\"b\":null}')\n"
               "    same(next(value), nil)\n"
               "    collectgarbage()\n"
               "    value.b = 5\n"
               "    same(json.encode(value), '{\"a\":null,\"b\":5}')\n"
               "end");
}

/* The values of all the levels are on the stack at once when each nests in its last member. */
static void test_the_widest_objects_may_nest_to_the_greatest_depth(void **state)
{
    run(state, "for _, shape in ipairs { { 48, 3 }, { 48, 64 }, { 49, 64 }, { 48, 65 } } do\n"
               "    local count, name = shape[1], '\"%0' .. shape[2] .. 'd\":'\n"
               "    local level = '{'\n"
               "    for i = 1, count - 1 do level = level .. name:format(i) .. -i .. ',' end\n"
               "    level = level .. name:format(count)\n"
               "    for _ = 1, 2 do survives(level:rep(128) .. 'true' .. ('}'):rep(128)) end\n"
               "end");
}

static void test_changing_a_decoded_table_does_not_affect_later_ones(void **state)
{
    run(state, "for _ = 1, 5 do\n"
               "    local value = json.decode('{\"a\":7,\"b\":8,\"c\":9}')\n"
               "    same(json.encode(value), '{\"a\":7,\"b\":8,\"c\":9}')\n"
               "    same(getmetatable(value), nil)\n"
               "    value.a, value.b = nil, 1\n"
               "    for i = 1, 20 do value['k' .. i] = i end\n"
               "    same(setmetatable(value, {}).c + value.k20, 29)\n"
               "end");
}

#define LUA_TEST(test) cmocka_unit_test_setup_teardown(test, state_open, state_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LUA_TEST(test_a_round_trip_gives_the_same_json),
        LUA_TEST(test_numbers_are_boxed_only_beyond_what_a_double_holds),
        LUA_TEST(test_tables_become_arrays_or_objects_with_sorted_keys),
        LUA_TEST(test_what_json_cannot_hold_fails_with_its_path_and_a_remedy),
        LUA_TEST(test_bad_text_fails_with_its_position),
        LUA_TEST(test_output_beyond_the_record_limit_is_refused),
        LUA_TEST(test_a_finalizer_may_use_json_in_the_middle_of_a_call),
        cmocka_unit_test_setup(test_a_finalizer_may_use_json_while_the_state_closes, state_open),
        LUA_TEST(test_appending_from_c_keeps_the_stack_and_fails_cleanly),
        LUA_TEST(test_running_out_of_memory_leaks_nothing),
        LUA_TEST(test_objects_of_one_shape_keep_their_own_values),
        LUA_TEST(test_shapes_with_one_hash_keep_their_own_names),
        LUA_TEST(test_a_template_keeps_its_names_through_a_collection),
        LUA_TEST(test_a_template_may_be_replaced_while_its_object_is_decoded),
        LUA_TEST(test_the_last_of_a_repeated_name_wins_in_a_template),
        LUA_TEST(test_null_members_of_a_template_are_absent_and_written_back),
        LUA_TEST(test_the_widest_objects_may_nest_to_the_greatest_depth),
        LUA_TEST(test_changing_a_decoded_table_does_not_affect_later_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
