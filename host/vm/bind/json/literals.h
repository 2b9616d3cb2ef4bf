/* The literals of a decoded table that the table cannot show: its null members, which read as nil,
 * and the text of numbers such as 1.0 or 12345678901234567.89, which read as the nearest double.
 *
 * They are kept beside the table, under a weak key, and so follow it wherever a script puts it. A
 * table that has none costs nothing. All of these may raise for lack of memory, and use up to four
 * slots of the stack. */
#pragma once

#include "vm/vm.h"

/* Pushes the weak table, and the metatable that lets an assignment remove a null member. Must have
 * run before the calls below. */
void lua_literals_open(lua_State *L);

/* Adds to a packed list of literals. An array's item has a null `name`, and follows the item before
 * it. `text` is "null", a number, or empty for an item that needs no literal. */
void lua_literals_pack(struct buffer *packed, struct slice name, struct slice text);

/* Gives the table on top of the stack the packed literals. They are unpacked on first use. */
void lua_literals_attach(lua_State *L, struct slice packed, bool has_nulls);

/* Whether the table on top of the stack has just these literals, still packed. */
bool lua_literals_are(lua_State *L, struct slice packed);

/* As lua_rawset(L, -3), but the NULL light userdata becomes a null member. */
void lua_literals_set_member(lua_State *L);

/* Adds to the metatable on top of the stack what lets an assignment remove a null member. */
void lua_literals_watch_nulls(lua_State *L);

/* Pushes the literals of the table at `index`, by key: the NULL light userdata, or a number's text,
 * which holds only while the table has that number there. Pushes nothing if there are none. */
bool lua_literals_push(lua_State *L, int index);

/* Pushes the value at `index`; or if that is a table with null members, a shallow copy which has
 * the NULL light userdata for each. */
void lua_literals_push_with_nulls(lua_State *L, int index);

static inline bool lua_is_null(lua_State *L, int index)
{
    return lua_islightuserdata(L, index) && lua_touserdata(L, index) == NULL;
}

/* Nor can a table show that it is an array, so an array has a metatable that marks it. The mark of
 * a record's rows raises when they are indexed by a name. Make the marks once, before any use. */
void lua_json_make_marks(lua_State *L);
void lua_json_push_array_mark(lua_State *L);
void lua_json_push_rows_mark(lua_State *L);

/* Whether the value at `index` has either mark. */
bool lua_json_is_array(lua_State *L, int index);
