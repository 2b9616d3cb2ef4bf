/* The well-known types that do not read as a table of their fields. The pool has checked that each
 * has the fields of its standard definition. */
#include "vm/bind/proto/decode.h"

#include <inttypes.h>
#include <stdio.h>

#include <lauxlib.h>

#include "base/ascii.h"
#include "base/timestamp.h"
#include "vm/bind/json/literals.h"

#define DURATION_SECONDS_MAX INT64_C(315576000000) /* 10,000 years. */

enum { NS_PER_SECOND = 1000 * 1000 * 1000, DURATION_TEXT_BYTES = 48 };

/* The singular scalar field at `position`, or its default. */
static struct occurrence known_scalar(const struct decoder *decoder, struct scan scan,
                                      size_t position)
{
    const struct schema_field *field = &scan.message->fields[position];
    struct chain chain = scan_chain(decoder, scan, field);
    return chain.count > 0 ? decoder->cells[chain.first].occurrence : decode_default(field);
}

static bool push_timestamp(struct decoder *decoder, struct scan scan)
{
    struct timestamp time = {
        .seconds = (int64_t)known_scalar(decoder, scan, 0).value,
        .nanos = (int32_t)known_scalar(decoder, scan, 1).value,
    };
    if (!timestamp_is_valid(time)) {
        return FAIL(decoder->err, ERROR_INVALID,
                    "the Timestamp is out of range; its seconds must fall in the years 1 to 9999, "
                    "and its nanos be 0 to 999999999");
    }
    char memory[TIMESTAMP_TEXT_BYTES];
    struct slice text = timestamp_format(time, memory);
    lua_pushlstring(decoder->L, text.data, text.size);
    return true;
}

static bool push_duration(struct decoder *decoder, struct scan scan)
{
    int64_t seconds = (int64_t)known_scalar(decoder, scan, 0).value;
    int32_t nanos = (int32_t)known_scalar(decoder, scan, 1).value;
    bool negative = seconds < 0 || nanos < 0;
    if (seconds < -DURATION_SECONDS_MAX || seconds > DURATION_SECONDS_MAX ||
        nanos <= -NS_PER_SECOND || nanos >= NS_PER_SECOND ||
        (negative && (seconds > 0 || nanos > 0))) {
        return FAIL(decoder->err, ERROR_INVALID,
                    "the Duration is out of range; it must be within 10000 years, and its nanos "
                    "less than a second and of the same sign as its seconds");
    }
    int fraction = negative ? -nanos : nanos;
    int decimals = 9;
    for (; decimals > 0 && fraction % 1000 == 0; fraction /= 1000) {
        decimals -= 3;
    }
    char text[DURATION_TEXT_BYTES];
    int size = snprintf(text, sizeof text, "%s%" PRId64 "%s%.*ds", negative ? "-" : "",
                        negative ? -seconds : seconds, decimals > 0 ? "." : "", decimals, fraction);
    CHECK(size < DURATION_TEXT_BYTES);
    lua_pushlstring(decoder->L, text, (size_t)size);
    return true;
}

/* Adds a path in lowerCamelCase, unless the path could not be told from that again. */
static bool mask_add_path(luaL_Buffer *text, struct slice path)
{
    for (size_t i = 0; i < path.size; i++) {
        char byte = path.data[i];
        if (byte == ',' || (byte >= 'A' && byte <= 'Z')) {
            return false;
        }
        if (byte == '_') {
            if (++i == path.size || path.data[i] < 'a' || path.data[i] > 'z') {
                return false;
            }
            byte = (char)(path.data[i] - 'a' + 'A');
        }
        luaL_addchar(text, byte);
    }
    return ascii_or_utf8(path);
}

static bool push_field_mask(struct decoder *decoder, struct scan scan)
{
    luaL_Buffer text;
    luaL_buffinit(decoder->L, &text);
    uint32_t cell = scan_chain(decoder, scan, &scan.message->fields[0]).first;
    for (int position = 1; cell != 0; position++) {
        struct occurrence path = decoder->cells[cell].occurrence;
        if (!mask_add_path(&text, occurrence_bytes(path))) {
            return FAIL(decoder->err, ERROR_INVALID,
                        "path %d of the FieldMask has no ProtoJSON form; it must be field names in "
                        "lower_snake_case, joined by dots",
                        position);
        }
        cell = path.next;
        if (cell != 0) {
            luaL_addchar(&text, ',');
        }
    }
    luaL_pushresult(&text);
    return true;
}

static bool push_value(struct decoder *decoder, struct scan scan)
{
    for (size_t i = 0; i < scan.message->field_count; i++) {
        const struct schema_field *kind = &scan.message->fields[i];
        if (scan_chain(decoder, scan, kind).count == 0) {
            continue;
        }
        if (!decode_field(decoder, scan, kind)) {
            return false;
        }
        /* "NaN" would come back as a string. */
        return kind->type != SCHEMA_DOUBLE || lua_type(decoder->L, -1) == LUA_TNUMBER ||
               FAIL(decoder->err, ERROR_INVALID,
                    "the Value is NaN or infinite, which JSON cannot hold");
    }
    lua_pushlightuserdata(decoder->L, NULL);
    return true;
}

static bool push_any(struct decoder *decoder, struct scan scan)
{
    lua_State *L = decoder->L;
    struct occurrence url = known_scalar(decoder, scan, 0);
    struct occurrence content = known_scalar(decoder, scan, 1);
    if (url.value == 0 && content.value == 0) {
        lua_newtable(L);
        return true;
    }
    if (!decode_spend(decoder, 2) || !decode_field(decoder, scan, &scan.message->fields[0])) {
        return false;
    }
    const struct schema_message *held = schema_find_message(decoder->pool, occurrence_bytes(url));
    if (!held) {
        lua_createtable(L, 0, 2);
        decode_bytes(decoder, occurrence_bytes(content));
        lua_setfield(L, -2, "@bytes");
    } else if (held->known != KNOWN_NONE) {
        lua_createtable(L, 0, 2);
        lua_pushliteral(L, "value");
        if (!decode_message(decoder, held, content)) {
            return decode_blame(decoder, ".value");
        }
        lua_literals_set_member(L);
    } else if (!decode_message(decoder, held, content)) {
        return false;
    }
    lua_insert(L, -2); /* table url */
    lua_setfield(L, -2, "@type");
    return true;
}

bool decode_known(struct decoder *decoder, struct scan scan)
{
    switch (scan.message->known) {
    case KNOWN_ANY:
        return push_any(decoder, scan);
    case KNOWN_DURATION:
        return push_duration(decoder, scan);
    case KNOWN_FIELD_MASK:
        return push_field_mask(decoder, scan);
    case KNOWN_TIMESTAMP:
        return push_timestamp(decoder, scan);
    case KNOWN_VALUE:
        return push_value(decoder, scan);
    default: /* A Struct, a ListValue or a wrapper is its one field. */
        return decode_field(decoder, scan, &scan.message->fields[0]);
    }
}
