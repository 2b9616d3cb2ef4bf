/* The module `neap.host.regex`: PCRE2, set as near to ECMAScript as it goes, for JSON Schema. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "vm/bind/bindings.h"

#define REGEX_TYPE "neap.Regex"

/* A match may take a fixed number of steps and a few for each byte, so that a long text passes a
 * simple pattern and a short one cannot backtrack for ever. */
enum { REGEX_STEPS = 1000000, REGEX_STEPS_PER_BYTE = 8, REGEX_HEAP_KIB = 32 * 1024 };

static const uint32_t regex_options = PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C | PCRE2_DOLLAR_ENDONLY |
                                      PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS |
                                      PCRE2_MATCH_UNSET_BACKREF;

struct regex {
    pcre2_code *code;
};

static int regex_fail(lua_State *L, int code)
{
    PCRE2_UCHAR message[256] = "";
    pcre2_get_error_message(code, message, sizeof message);
    lua_pushnil(L);
    lua_pushstring(L, (const char *)message);
    return 2;
}

static int regex_collect(lua_State *L)
{
    struct regex *regex = luaL_checkudata(L, 1, REGEX_TYPE);
    pcre2_code_free(regex->code);
    regex->code = NULL;
    return 0;
}

static int module_compile(lua_State *L)
{
    struct slice source = vm_check_slice(L, 1);
    struct regex *regex = lua_newuserdata(L, sizeof *regex);
    regex->code = NULL;
    luaL_setmetatable(L, REGEX_TYPE);
    int code = 0;
    PCRE2_SIZE offset = 0;
    regex->code =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, regex_options, &code, &offset, NULL);
    return regex->code ? 1 : regex_fail(L, code);
}

static int module_test(lua_State *L)
{
    const struct regex *regex = luaL_checkudata(L, 1, REGEX_TYPE);
    struct slice text = vm_check_slice(L, 2);
    size_t steps = REGEX_STEPS + (REGEX_STEPS_PER_BYTE * text.size);
    /* Match data keeps the memory that a match grew, so none is kept between calls. */
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    CHECK(match && limits);
    pcre2_set_match_limit(limits, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
    pcre2_set_heap_limit(limits, REGEX_HEAP_KIB);
    int code = pcre2_match(regex->code, (PCRE2_SPTR)text.data, text.size, 0, 0, match, limits);
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    if (code < 0 && code != PCRE2_ERROR_NOMATCH) {
        return regex_fail(L, code);
    }
    lua_pushboolean(L, code >= 0);
    return 1;
}

int lua_regex_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"compile", module_compile},
        {"test", module_test},
        {NULL, NULL},
    };
    luaL_newmetatable(L, REGEX_TYPE);
    lua_pushcfunction(L, regex_collect);
    lua_setfield(L, -2, "__gc");
    vm_push_module(L, functions);
    return 1;
}
