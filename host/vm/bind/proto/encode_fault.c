/* Says why a value cannot be a protobuf message: where it is, what it is, and what to do. */
#include "vm/bind/proto/encode.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/spelling.h"
#include "base/text.h"
#include "runtime/record.h"
#include "vm/decimal.h"
#include "vm/int64.h"

enum { PATH_STEPS_SHOWN = 12 };

static void path_append_step(struct buffer *out, const struct encode_step *step)
{
    switch (step->kind) {
    case STEP_FIELD:
        buffer_append(out, step->parent ? SLICE(".") : SLICE(""));
        text_append_clean(out, text_prefix(step->text, ENCODE_TEXT_BYTES_SHOWN));
        break;
    case STEP_TEXT_KEY:
        buffer_append(out, SLICE("[\""));
        text_append_clean(out, text_prefix(step->text, ENCODE_TEXT_BYTES_SHOWN));
        buffer_append(out, SLICE("\"]"));
        break;
    case STEP_BOOL_KEY:
        buffer_append(out, step->integer ? SLICE("[true]") : SLICE("[false]"));
        break;
    case STEP_SIGNED:
        buffer_printf(out, "[%" PRId64 "]", (int64_t)step->integer);
        break;
    case STEP_UNSIGNED:
        buffer_printf(out, "[%" PRIu64 "]", step->integer);
        break;
    }
}

/* Shows the start and the last step of a long path. Returns how many steps it has. */
static int path_append(struct buffer *out, const struct encode_step *step, bool is_last)
{
    int position = 1 + (step->parent ? path_append(out, step->parent, false) : 0);
    if (position < PATH_STEPS_SHOWN || is_last) {
        path_append_step(out, step);
    } else if (position == PATH_STEPS_SHOWN) {
        buffer_append(out, SLICE(".(...)"));
    }
    return position;
}

bool proto_encode_fail(struct proto_encoder *encoder, const char *format, ...)
{
    char cause[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    struct buffer text = {0};
    const struct encode_step *first = encoder->path;
    while (first && first->parent) {
        first = first->parent;
    }
    if (first == NULL || first->kind != STEP_FIELD) {
        buffer_append(&text, encoder->levels[0].message->name);
    }
    if (encoder->path) {
        path_append(&text, encoder->path, true);
    }
    buffer_append(&text, SLICE(": "));
    text_append_clean(&text, slice_of(cause));
    error_set(encoder->err, ERROR_INVALID, "%s", buffer_string(&text));
    buffer_free(&text);
    return false;
}

const char *proto_encode_kind(struct proto_encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    uint64_t bits = 0;
    bool is_unsigned = false;
    switch (lua_type(L, index)) {
    case LUA_TNONE:
    case LUA_TNIL:
        return "nil";
    case LUA_TBOOLEAN:
        return "a boolean";
    case LUA_TNUMBER:
        return "a number";
    case LUA_TSTRING:
        return "a string";
    case LUA_TTABLE:
        if (lua_objlen(L, index) > 0 || lua_json_is_array(L, index)) {
            return "a list";
        }
        return encoder->is_json ? "an object" : "a table";
    case LUA_TFUNCTION:
        return "a function";
    case LUA_TTHREAD:
        return "a coroutine";
    case LUA_TLIGHTUSERDATA:
    case LUA_TUSERDATA:
        return lua_is_null(L, index) ? "null" : "a userdata";
    default:
        if (lua_decimal_text(L, index).data) {
            return "a decimal";
        }
        return lua_int64_unbox(L, index, &bits, &is_unsigned) ? "a 64-bit integer" : "a cdata";
    }
}

const char *proto_encode_type_name(const struct schema_field *field)
{
    static const char *const scalars[] = {
        [SCHEMA_DOUBLE] = "double",     [SCHEMA_FLOAT] = "float",   [SCHEMA_INT64] = "int64",
        [SCHEMA_UINT64] = "uint64",     [SCHEMA_INT32] = "int32",   [SCHEMA_FIXED64] = "fixed64",
        [SCHEMA_FIXED32] = "fixed32",   [SCHEMA_BOOL] = "bool",     [SCHEMA_STRING] = "string",
        [SCHEMA_BYTES] = "bytes",       [SCHEMA_UINT32] = "uint32", [SCHEMA_SFIXED32] = "sfixed32",
        [SCHEMA_SFIXED64] = "sfixed64", [SCHEMA_SINT32] = "sint32", [SCHEMA_SINT64] = "sint64",
    };
    if (field->message) {
        return field->message->name.data;
    }
    return field->enumeration ? field->enumeration->name.data : scalars[field->type];
}

bool proto_encode_fail_kind(struct proto_encoder *encoder, int index, const char *type,
                            const char *remedy)
{
    return proto_encode_fail(encoder, "expected %s, got %s; %s", type,
                             proto_encode_kind(encoder, index), remedy);
}

bool proto_encode_fail_name(struct proto_encoder *encoder, const struct schema_message *message,
                            struct slice name)
{
    struct spelling spelling = {.word = name};
    for (size_t i = 0; i < message->field_count; i++) {
        spelling_consider(&spelling, message->fields[i].name);
        spelling_consider(&spelling, message->fields[i].json_name);
    }
    struct encode_step step = {.parent = encoder->path, .kind = STEP_FIELD, .text = name};
    encoder->path = &step;
    if (spelling.best.data) {
        proto_encode_fail(encoder, "%s has no such field (did you mean \"%s\"?)",
                          message->name.data, spelling.best.data);
    } else {
        proto_encode_fail(encoder, "%s has no such field; remove it, or add it to the schema",
                          message->name.data);
    }
    encoder->path = step.parent;
    return false;
}

/* A cycle is looked for only here, at the depth limit, which every cycle reaches. One table can
 * stand for two messages without a cycle: a Value and its Struct, or an Any and what it holds. */
bool proto_encode_fail_depth(struct proto_encoder *encoder)
{
    const struct encode_level *levels = encoder->levels;
    for (int inner = 1; inner < encoder->depth; inner++) {
        for (int outer = 0; outer < inner; outer++) {
            if (levels[inner].table == levels[outer].table &&
                levels[inner].message == levels[outer].message) {
                encoder->path = levels[inner].path;
                return proto_encode_fail(encoder, "the table contains itself; remove the cycle");
            }
        }
    }
    return proto_encode_fail(encoder, "messages are nested more than %d levels deep; flatten them",
                             PROTO_DEPTH_MAX);
}

bool proto_encode_check_room(struct proto_encoder *encoder, size_t bytes)
{
    if (encoder->out->size + bytes <= encoder->out_max) {
        return true;
    }
    proto_encode_fail(
        encoder, "the message grows larger than %d MiB, the most that a record holds; split it",
        RECORD_BYTES_MAX / (1024 * 1024));
    encoder->err->code = ERROR_TOO_LARGE;
    return false;
}
