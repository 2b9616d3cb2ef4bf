/* Writes the well-known types that ProtoJSON gives as text, and that hold no other message. */
#include "vm/bind/proto/encode.h"

#include <math.h>

#include "base/ascii.h"
#include "base/timestamp.h"
#include "format/protobuf/wire.h"

#define DURATION_SECONDS_MAX INT64_C(315576000000) /* 10,000 years. */

enum { NS_PER_SECOND = 1000 * 1000 * 1000 };

/* Field numbers. */
enum { TIME_SECONDS = 1, TIME_NANOS };
enum { MASK_PATHS = 1 };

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

bool proto_encode_timestamp(struct proto_encoder *encoder, const char *type, int index)
{
    lua_State *L = encoder->L;
    struct timestamp time;
    if (lua_type(L, index) == LUA_TSTRING) {
        if (!timestamp_parse(vm_check_slice(L, index), &time, encoder->err)) {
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

bool proto_encode_duration(struct proto_encoder *encoder, const char *type, int index)
{
    lua_State *L = encoder->L;
    struct timestamp span;
    bool is_negative = false;
    if (lua_type(L, index) == LUA_TSTRING) {
        struct slice text = vm_check_slice(L, index);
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
bool proto_encode_field_mask(struct proto_encoder *encoder, const char *type, int index)
{
    if (lua_type(encoder->L, index) != LUA_TSTRING) {
        return proto_encode_fail_kind(encoder, index, type, "give its paths, like \"a.b,c\"");
    }
    struct slice text = vm_check_slice(encoder->L, index);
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
