/* Writes protobuf's well-known types from the forms that ProtoJSON gives them. */
#include "vm/bind/proto/encode.h"

#include <math.h>

#include "base/ascii.h"
#include "base/timestamp.h"
#include "format/protobuf/wire.h"
#include "vm/decimal.h"
#include "vm/int64.h"

#define DURATION_SECONDS_MAX INT64_C(315576000000) /* 10,000 years. */

enum { NS_PER_SECOND = 1000 * 1000 * 1000 };

/* Field numbers. */
enum { TIME_SECONDS = 1, TIME_NANOS };
enum { MASK_PATHS = 1 };
enum { ANY_TYPE_URL = 1, ANY_VALUE };
enum { VALUE_NULL = 1, VALUE_NUMBER, VALUE_STRING, VALUE_BOOL, VALUE_STRUCT, VALUE_LIST };

/* For a Timestamp or a Duration. */
static void append_time(struct buffer *out, int64_t seconds, int32_t nanos)
{
    if (seconds != 0) {
        wire_append_varint(out, TIME_SECONDS, (uint64_t)seconds);
    }
    if (nanos != 0) {
        wire_append_varint(out, TIME_NANOS, (uint64_t)(int64_t)nanos);
    }
}

/* Splits seconds so that the fraction counts forward. A double beyond 2^22 is too coarse to hold
 * nanoseconds, so it is rounded to microseconds: 1700000000.1 does not end in .099999905. */
static bool seconds_split(double value, struct timestamp *time)
{
    if (!(fabs(value) <= (double)DURATION_SECONDS_MAX)) {
        return false;
    }
    int32_t step_ns = fabs(value) < 0x1p22 ? 1 : 1000;
    double whole = floor(value);
    int32_t nanos = (int32_t)lround((value - whole) * NS_PER_SECOND / step_ns) * step_ns;
    *time = (struct timestamp){(int64_t)whole + nanos / NS_PER_SECOND, nanos % NS_PER_SECOND};
    return true;
}

static bool encode_timestamp(struct proto_encoder *encoder, const char *type, int index)
{
    lua_State *L = encoder->L;
    struct timestamp time;
    if (lua_type(L, index) == LUA_TSTRING) {
        if (!timestamp_parse(proto_encode_string_at(L, index), &time, encoder->err)) {
            return proto_encode_fail(encoder, "%s", encoder->err->message);
        }
    } else if (lua_type(L, index) != LUA_TNUMBER || encoder->is_json) {
        return proto_encode_fail_kind(encoder, index, type,
                                      encoder->is_json ? "give an RFC 3339 time"
                                                       : "give an RFC 3339 time, or Unix seconds");
    } else if (!seconds_split(lua_tonumber(L, index), &time) || !timestamp_is_valid(time)) {
        return proto_encode_fail(encoder, "the time is outside the years 1 to 9999; give Unix "
                                          "seconds, not milliseconds");
    }
    append_time(encoder->out, time.seconds, time.nanos);
    return true;
}

/* Reads the likes of "1.5s", with no sign. `at` has a NUL at `end`. */
static bool duration_parse(const char *at, const char *end, struct timestamp *span)
{
    const char *start = at;
    *span = (struct timestamp){0};
    for (; *at >= '0' && *at <= '9' && span->seconds <= DURATION_SECONDS_MAX; at++) {
        span->seconds = span->seconds * 10 + (*at - '0');
    }
    if (at == start || span->seconds > DURATION_SECONDS_MAX) {
        return false;
    }
    if (at[0] == '.' && at[1] != 's') {
        at++;
        for (int32_t weight = NS_PER_SECOND / 10; *at >= '0' && *at <= '9' && weight > 0; at++) {
            span->nanos += (*at - '0') * weight;
            weight /= 10;
        }
    }
    return *at == 's' && at + 1 == end;
}

static bool encode_duration(struct proto_encoder *encoder, const char *type, int index)
{
    lua_State *L = encoder->L;
    struct timestamp span;
    bool is_negative = false;
    if (lua_type(L, index) == LUA_TSTRING) {
        struct slice text = proto_encode_string_at(L, index);
        is_negative = text.data[0] == '-';
        if (!duration_parse(text.data + is_negative, text.data + text.size, &span)) {
            struct slice shown = text_prefix(text, ENCODE_TEXT_BYTES_SHOWN);
            return proto_encode_fail(encoder,
                                     "\"%.*s\" is not a protobuf duration; write seconds, like "
                                     "\"90s\" or \"1.5s\", for at most 10,000 years",
                                     SLICE_ARGS(shown));
        }
    } else if (lua_type(L, index) != LUA_TNUMBER || encoder->is_json) {
        return proto_encode_fail_kind(encoder, index, type, "give seconds, like \"1.5s\"");
    } else {
        is_negative = lua_tonumber(L, index) < 0;
        if (!seconds_split(fabs(lua_tonumber(L, index)), &span)) {
            return proto_encode_fail(encoder, "the number is out of range for a duration; give "
                                              "seconds, for at most 10,000 years");
        }
    }
    append_time(encoder->out, is_negative ? -span.seconds : span.seconds,
                is_negative ? -span.nanos : span.nanos);
    return true;
}

/* The text has its names in lowerCamelCase, and the wire in snake_case. */
static bool encode_field_mask(struct proto_encoder *encoder, const char *type, int index)
{
    if (lua_type(encoder->L, index) != LUA_TSTRING) {
        return proto_encode_fail_kind(encoder, index, type, "give its paths, like \"a.b,c\"");
    }
    struct slice text = proto_encode_string_at(encoder->L, index);
    if (!ascii_or_utf8(text)) {
        return proto_encode_fail(encoder, "the string is not UTF-8; give paths, like \"a.b,c\"");
    }
    if (!proto_encode_check_room(encoder, text.size)) {
        return false;
    }
    for (size_t at = 0; at < text.size; at++) { /* Steps over each comma. */
        size_t begun = wire_begin(encoder->out, MASK_PATHS);
        for (; at < text.size && text.data[at] != ','; at++) {
            if (text.data[at] == '_' &&
                (at + 1 == text.size || text.data[at + 1] < 'a' || text.data[at + 1] > 'z')) {
                return proto_encode_fail(encoder,
                                         "a '_' in a path must have a lower-case letter after it");
            }
            char lower = ascii_lower(text.data[at]);
            if (lower != text.data[at]) {
                buffer_append_byte(encoder->out, '_');
            }
            buffer_append_byte(encoder->out, lower);
        }
        wire_end(encoder->out, begun);
    }
    return true;
}

/* Which field of a Value holds what is at `index`; 0 if none does. */
static uint32_t value_field_number(struct proto_encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    uint64_t bits = 0;
    bool is_unsigned = false;
    switch (lua_type(L, index)) {
    case LUA_TNUMBER:
        return VALUE_NUMBER;
    case LUA_TSTRING:
        return VALUE_STRING;
    case LUA_TBOOLEAN:
        return VALUE_BOOL;
    case LUA_TTABLE:
        return lua_objlen(L, index) > 0 || lua_json_is_array(L, index) ? VALUE_LIST : VALUE_STRUCT;
    default:
        if (!lua_int64_unbox(L, index, &bits, &is_unsigned)) {
            bool is_number = encoder->is_json && lua_decimal_text(L, index).data;
            return is_number ? VALUE_NUMBER : lua_is_null(L, index) ? VALUE_NULL : 0;
        }
        /* A Value's numbers are doubles. In JSON that is understood; a script would lose digits. */
        uint64_t magnitude = !is_unsigned && (int64_t)bits < 0 ? -bits : bits;
        return encoder->is_json || magnitude <= UINT64_C(1) << 53 ? VALUE_NUMBER : 0;
    }
}

static bool encode_value(struct proto_encoder *encoder, const struct schema_message *message,
                         int index)
{
    const struct schema_field *field =
        schema_field_numbered(message, value_field_number(encoder, index));
    if (field == NULL) {
        return proto_encode_fail_kind(encoder, index, message->name.data,
                                      "give plain data, with integers beyond 2^53 as strings");
    }
    return proto_encode_field(encoder, field, index);
}

/* Fails if the Any at `index` has a key but "@type" and `other`. */
static bool any_check_keys(struct proto_encoder *encoder, int index, const char *other)
{
    lua_State *L = encoder->L;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        struct slice key =
            lua_type(L, -2) == LUA_TSTRING ? proto_encode_string_at(L, -2) : SLICE("");
        if (!slice_equal(key, SLICE("@type")) && !slice_equal(key, slice_of(other))) {
            return proto_encode_fail(
                encoder, "this Any takes only \"@type\" and \"%s\"; remove its other keys", other);
        }
    }
    return true;
}

/* Writes what the Any at `index` has under `key`: a well-known `message`, or else plain bytes. */
static bool any_encode_member(struct proto_encoder *encoder, const struct schema_message *message,
                              int index, const char *key)
{
    static const struct schema_field bytes = {.number = ANY_VALUE, .type = SCHEMA_BYTES};
    lua_State *L = encoder->L;
    if (!any_check_keys(encoder, index, key)) {
        return false;
    }
    struct encode_step step = {.parent = encoder->path, .kind = STEP_FIELD, .text = slice_of(key)};
    encoder->path = &step;
    lua_literals_push_with_nulls(L, index);
    lua_pushstring(L, key);
    lua_rawget(L, -2);
    lua_replace(L, -2);
    bool valid = message ? proto_encode_message(encoder, message, lua_gettop(L))
                         : proto_encode_scalar(encoder, &bytes, lua_gettop(L), FORM_UNLESS_DEFAULT);
    encoder->path = step.parent;
    lua_pop(L, 1);
    return valid;
}

static bool any_encode_contents(struct proto_encoder *encoder, struct slice url, int index)
{
    lua_State *L = encoder->L;
    lua_pushliteral(L, "@bytes");
    lua_rawget(L, index);
    bool is_opaque = !lua_isnil(L, -1);
    lua_pop(L, 1);
    if (is_opaque) {
        return any_encode_member(encoder, NULL, index, "@bytes");
    }
    const struct schema_message *held = schema_find_message(encoder->pool, url);
    if (held == NULL) {
        return proto_encode_fail(encoder,
                                 "no schema has the type \"%.*s\"; add its .proto file, or give "
                                 "the encoded message as \"@bytes\"",
                                 SLICE_ARGS(text_prefix(url, 4 * (size_t)ENCODE_TEXT_BYTES_SHOWN)));
    }
    size_t start = encoder->out->size;
    size_t begun = wire_begin(encoder->out, ANY_VALUE);
    if (!(held->known == KNOWN_NONE ? proto_encode_inlined(encoder, held, index)
                                    : any_encode_member(encoder, held, index, "value"))) {
        return false;
    }
    if (encoder->out->size == begun) {
        encoder->out->size = start;
    } else {
        wire_end(encoder->out, begun);
    }
    return true;
}

static bool encode_any(struct proto_encoder *encoder, const char *type, int index)
{
    lua_State *L = encoder->L;
    if (!lua_istable(L, index) || lua_json_is_array(L, index)) {
        return proto_encode_fail_kind(encoder, index, type,
                                      "give \"@type\" and the fields by name");
    }
    lua_pushnil(L);
    if (!lua_next(L, index)) {
        return true;
    }
    lua_pop(L, 2);
    lua_pushliteral(L, "@type");
    lua_rawget(L, index);
    if (lua_type(L, -1) != LUA_TSTRING || !ascii_or_utf8(proto_encode_string_at(L, -1))) {
        return proto_encode_fail(encoder, "an Any must name what it holds; set \"@type\" to the "
                                          "likes of \"type.googleapis.com/acme.Order\"");
    }
    struct slice url = proto_encode_string_at(L, -1);
    if (url.size > 0) {
        wire_append_bytes(encoder->out, ANY_TYPE_URL, url);
    }
    bool valid = any_encode_contents(encoder, url, index);
    lua_pop(L, 1);
    return valid;
}

bool proto_encode_known(struct proto_encoder *encoder, const struct schema_message *message,
                        int index)
{
    switch (message->known) {
    case KNOWN_ANY:
        return encode_any(encoder, message->name.data, index);
    case KNOWN_DURATION:
        return encode_duration(encoder, message->name.data, index);
    case KNOWN_FIELD_MASK:
        return encode_field_mask(encoder, message->name.data, index);
    case KNOWN_TIMESTAMP:
        return encode_timestamp(encoder, message->name.data, index);
    case KNOWN_VALUE:
        return encode_value(encoder, message, index);
    default: /* A ListValue, a Struct and a wrapper each stand for their one field. */
        CHECK(message->field_count == 1);
        return proto_encode_field(encoder, &message->fields[0], index);
    }
}
