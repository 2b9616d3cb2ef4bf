/* The patched table.concat, which calls the __concat of cdata. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <lauxlib.h>
#include <lualib.h>

/* A trace that took in the metamethod would go on to give its result for tables without cdata. */
static void test_the_metamethod_is_not_compiled_into_the_caller(void **state)
{
    (void)state;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    const char *code = "debug.getmetatable(7LL).__concat = function() return '7' end\n"
                       "local function join(parts) return table.concat(parts, '-') .. '!' end\n"
                       "for _ = 1, 300 do assert(join { 'a', 7LL } == 'a-7!') end\n"
                       "for _ = 1, 300 do assert(join { 'a', 'b' } == 'a-b!') end";
    if (luaL_dostring(L, code)) {
        fail_msg("%s", lua_tostring(L, -1));
    }
    lua_close(L);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_metamethod_is_not_compiled_into_the_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
