/* Sorts a message's bytes by field, checking their framing and applying the merge rules. */
#include "vm/bind/proto/decode.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    FIELD_NUMBER_MAX = (1 << 29) - 1,
    FIELDS_PER_VALUE = 16, /* So many unset fields take about as long as making one value. */
};

static const char *const wire_type_names[] = {
    [WIRE_VARINT] = "a varint",
    [WIRE_FIXED64] = "a 64-bit number",
    [WIRE_BYTES] = "length-delimited data",
    [WIRE_GROUP_START] = "a group",
    [WIRE_FIXED32] = "a 32-bit number",
};

static const struct {
    const char *name;
    enum wire_type wire;
} types[] = {
    [SCHEMA_DOUBLE] = {"a double", WIRE_FIXED64},
    [SCHEMA_FLOAT] = {"a float", WIRE_FIXED32},
    [SCHEMA_INT64] = {"an int64", WIRE_VARINT},
    [SCHEMA_UINT64] = {"a uint64", WIRE_VARINT},
    [SCHEMA_INT32] = {"an int32", WIRE_VARINT},
    [SCHEMA_FIXED64] = {"a fixed64", WIRE_FIXED64},
    [SCHEMA_FIXED32] = {"a fixed32", WIRE_FIXED32},
    [SCHEMA_BOOL] = {"a bool", WIRE_VARINT},
    [SCHEMA_STRING] = {"a string", WIRE_BYTES},
    [SCHEMA_GROUP] = {"a group", WIRE_GROUP_START},
    [SCHEMA_MESSAGE] = {"a message", WIRE_BYTES},
    [SCHEMA_BYTES] = {"bytes", WIRE_BYTES},
    [SCHEMA_UINT32] = {"a uint32", WIRE_VARINT},
    [SCHEMA_ENUM] = {"an enum", WIRE_VARINT},
    [SCHEMA_SFIXED32] = {"an sfixed32", WIRE_FIXED32},
    [SCHEMA_SFIXED64] = {"an sfixed64", WIRE_FIXED64},
    [SCHEMA_SINT32] = {"an sint32", WIRE_VARINT},
    [SCHEMA_SINT64] = {"an sint64", WIRE_VARINT},
};

bool decode_spend(struct decoder *decoder, size_t count)
{
    if (count > decoder->values_left) {
        return FAIL(decoder->err, ERROR_TOO_LARGE,
                    "too large: the payload makes more than %d values, defaults included; split it "
                    "into several events",
                    DECODE_VALUES_MAX);
    }
    decoder->values_left -= count;
    return true;
}

bool decode_fail_depth(struct decoder *decoder)
{
    return FAIL(decoder->err, ERROR_INVALID,
                "too deeply nested: there are more than %d levels of messages", PROTO_DEPTH_MAX);
}

bool decode_blame(struct decoder *decoder, const char *format, ...)
{
    char step[DECODE_PATH_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);

    char path[2 * DECODE_PATH_BYTES];
    size_t size = (size_t)snprintf(path, sizeof path, "%s%s", step, decoder->path);
    if (size >= DECODE_PATH_BYTES) {
        memcpy(path + DECODE_PATH_BYTES - sizeof "...", "...", sizeof "...");
    }
    memcpy(decoder->path, path, strlen(path) + 1);
    return false;
}

static bool fail_truncated(struct decoder *decoder)
{
    return FAIL(decoder->err, ERROR_INVALID,
                "truncated: the bytes end in the middle of a field; the payload was cut short, or "
                "is not protobuf");
}

static bool fail_malformed(struct decoder *decoder, const char *fault)
{
    return FAIL(decoder->err, ERROR_INVALID,
                "malformed: %s; the payload is damaged, or is not protobuf", fault);
}

/* Explains why no varint could be taken from `rest`. */
static bool fail_varint(struct decoder *decoder, struct slice rest, size_t bytes_max)
{
    return rest.size < bytes_max ? fail_truncated(decoder)
                                 : fail_malformed(decoder, "a varint is too long");
}

static bool cells_grow(struct decoder *decoder, size_t count)
{
    if (decoder->cell_count + count > DECODE_VALUES_MAX) {
        return decode_spend(decoder, SIZE_MAX);
    }
    size_t capacity = 2 * (decoder->cell_count + count);
    capacity = capacity < DECODE_VALUES_MAX ? capacity : DECODE_VALUES_MAX;
    union cell *cells = lua_newuserdata(decoder->L, capacity * sizeof *cells);
    memcpy(cells, decoder->cells, decoder->cell_count * sizeof *cells);
    lua_replace(decoder->L, decoder->cells_anchor);
    decoder->cells = cells;
    decoder->cell_capacity = capacity;
    return true;
}

static inline bool cells_reserve(struct decoder *decoder, size_t count)
{
    return decoder->cell_count + count <= decoder->cell_capacity || cells_grow(decoder, count);
}

/* Adds to the chain of the field at `position`, or of the unknown fields after the last. */
static inline bool chain_append(struct decoder *decoder, struct scan scan, size_t position,
                                struct occurrence occurrence)
{
    if (!cells_reserve(decoder, 1)) {
        return false;
    }
    uint32_t cell = (uint32_t)decoder->cell_count++;
    struct chain *chain = &decoder->cells[scan.base + position].chain;
    decoder->cells[cell].occurrence = occurrence;
    if (chain->count++ == 0) {
        chain->first = cell;
    } else {
        decoder->cells[chain->last].occurrence.next = cell;
    }
    chain->last = cell;
    return true;
}

/* `whole` is a field with its tag. Neighbours are kept as one. */
static bool keep_unknown(struct decoder *decoder, struct scan scan, struct slice whole)
{
    struct chain unknown = scan_unknown(decoder, scan);
    if (unknown.count > 0) {
        struct occurrence *last = &decoder->cells[unknown.last].occurrence;
        if (last->data && last->data + last->value == whole.data) {
            last->value += whole.size;
            return true;
        }
    }
    return chain_append(decoder, scan, scan.message->field_count,
                        (struct occurrence){.data = whole.data, .value = whole.size});
}

static bool take_group(struct decoder *decoder, struct slice *rest, int depth,
                       struct wire_field *group);

/* Takes what wire_next() stopped at if it is a group or the end of one, and else explains it. */
static bool take_unusual(struct decoder *decoder, struct slice *rest, int depth,
                         struct wire_field *field)
{
    uint64_t tag = 0;
    *field = (struct wire_field){0};
    if (!wire_take_varint(rest, WIRE_PREFIX_BYTES_MAX, &tag)) {
        return fail_varint(decoder, *rest, WIRE_PREFIX_BYTES_MAX);
    }
    if (tag >> WIRE_TYPE_BITS == 0 || tag >> WIRE_TYPE_BITS > FIELD_NUMBER_MAX) {
        return fail_malformed(decoder, "a field number is out of range");
    }
    field->number = (uint32_t)(tag >> WIRE_TYPE_BITS);
    field->type = (enum wire_type)(tag & ((1U << WIRE_TYPE_BITS) - 1));
    switch (field->type) {
    case WIRE_GROUP_START:
        return take_group(decoder, rest, depth + 1, field);
    case WIRE_GROUP_END:
        return true;
    case WIRE_VARINT:
        return fail_varint(decoder, *rest, WIRE_VARINT_BYTES_MAX);
    case WIRE_BYTES:
    case WIRE_FIXED32:
    case WIRE_FIXED64:
        return fail_truncated(decoder);
    }
    return fail_malformed(decoder, "a wire type does not exist");
}

/* After a failure, `field->number` is that of the field at fault, or 0. */
WIRE_INLINE bool take_field(struct decoder *decoder, struct slice *rest, int depth,
                            struct wire_field *field)
{
    struct slice after = *rest;
    if (wire_next(&after, field) && field->number > 0 && field->number <= FIELD_NUMBER_MAX) {
        *rest = after;
        return true;
    }
    return take_unusual(decoder, rest, depth, field);
}

/* Takes a group's fields, as its bytes, and its end. Groups have no length, so what is in one is
 * passed over once for each level around it; the allowance bounds that. */
static bool take_group(struct decoder *decoder, struct slice *rest, int depth,
                       struct wire_field *group)
{
    if (depth > PROTO_DEPTH_MAX) {
        return decode_fail_depth(decoder);
    }
    const char *start = rest->data;
    for (;;) {
        group->bytes = (struct slice){start, (size_t)(rest->data - start)};
        struct wire_field field;
        if (!take_field(decoder, rest, depth, &field) || !decode_spend(decoder, 1)) {
            return false;
        }
        if (field.type == WIRE_GROUP_END) {
            return field.number == group->number ||
                   fail_malformed(decoder, "a group ends with another's number");
        }
    }
}

size_t packed_count(const struct schema_field *field, struct slice packed)
{
    enum wire_type wire = types[field->type].wire;
    if (wire != WIRE_VARINT) {
        size_t size = wire == WIRE_FIXED64 ? 8 : 4;
        return (packed.size + size - 1) / size;
    }
    size_t count = packed.size > 0;
    for (size_t i = 0; i + 1 < packed.size; i++) {
        count += (uint8_t)packed.data[i] < 0x80;
    }
    return count;
}

bool packed_take(struct decoder *decoder, const struct schema_field *field, struct slice *rest,
                 uint64_t *value)
{
    enum wire_type wire = types[field->type].wire;
    if (wire == WIRE_VARINT) {
        return wire_take_varint(rest, WIRE_VARINT_BYTES_MAX, value) ||
               fail_varint(decoder, *rest, WIRE_VARINT_BYTES_MAX);
    }
    return wire_take_fixed(rest, wire == WIRE_FIXED64 ? 8 : 4, value) || fail_truncated(decoder);
}

static bool is_closed_enum(const struct schema_field *field)
{
    return field->type == SCHEMA_ENUM && field->enumeration->is_closed;
}

static bool enum_lacks(const struct schema_field *field, uint64_t value)
{
    return schema_value_numbered(field->enumeration, (int32_t)value) == NULL;
}

/* A number that a closed enum lacks makes an unknown field, and so does a map's entry with one. */
static bool has_unknown_value(const struct schema_field *field, const struct wire_field *wire)
{
    if (field->shape != SCHEMA_MAP) {
        return is_closed_enum(field) && enum_lacks(field, wire->integer);
    }
    const struct schema_field *value = &field->message->fields[1];
    bool lacks = false;
    if (is_closed_enum(value)) {
        struct slice rest = wire->bytes;
        for (struct wire_field part; wire_next(&rest, &part);) {
            if (part.number == value->number && part.type == WIRE_VARINT) {
                lacks = enum_lacks(value, part.integer);
            }
        }
    }
    return lacks;
}

/* A packed run stays whole, unless some of its numbers may be unknown. */
static bool keep_packed(struct decoder *decoder, struct scan scan, const struct schema_field *field,
                        struct slice packed)
{
    size_t position = (size_t)(field - scan.message->fields);
    if (!is_closed_enum(field)) {
        struct occurrence run = {.data = packed.data, .value = packed.size};
        return packed.size == 0 || chain_append(decoder, scan, position, run);
    }
    while (packed.size > 0) {
        struct occurrence item = {.number = field->number};
        if (!packed_take(decoder, field, &packed, &item.value) ||
            !chain_append(decoder, scan,
                          enum_lacks(field, item.value) ? scan.message->field_count : position,
                          item)) {
            return false;
        }
    }
    return true;
}

/* Makes `field` the member of its oneof that is set, and forgets the one that was. */
static void oneof_choose(struct decoder *decoder, struct scan scan,
                         const struct schema_field *field)
{
    union cell *cells = &decoder->cells[scan.base];
    union cell *oneof = &cells[scan.message->field_count + 1 + field->oneof];
    if (oneof->oneof_member && oneof->oneof_member != field) {
        cells[oneof->oneof_member - scan.message->fields].occurrence.last = 0;
    }
    oneof->oneof_member = field;
}

/* The last scalar wins, and the parts of a message add up. */
static bool keep_singular(struct decoder *decoder, struct scan scan, size_t position,
                          struct occurrence occurrence)
{
    uint32_t own = scan.base + (uint32_t)position;
    uint32_t last = decoder->cells[own].occurrence.last;
    uint32_t cell = own;
    if (last != 0 && scan.message->fields[position].message) {
        if (!cells_reserve(decoder, 1)) {
            return false;
        }
        cell = (uint32_t)decoder->cell_count++;
        decoder->cells[last].occurrence.next = cell;
    }
    decoder->cells[cell].occurrence = occurrence;
    decoder->cells[own].occurrence.last = cell;
    return true;
}

static inline bool keep_known(struct decoder *decoder, struct scan scan,
                              const struct schema_field *field, const struct wire_field *wire,
                              struct slice whole)
{
    enum wire_type expected = types[field->type].wire;
    if (wire->type != expected) {
        if (wire->type == WIRE_BYTES && field->shape == SCHEMA_REPEATED && !field->message) {
            return keep_packed(decoder, scan, field, wire->bytes);
        }
        return FAIL(decoder->err, ERROR_INVALID,
                    "wrongly typed: field %u should be %s, but is %s; the payload may be another "
                    "message than %s",
                    field->number, field->shape == SCHEMA_MAP ? "a map" : types[field->type].name,
                    wire_type_names[wire->type], scan.message->name.data);
    }
    if (has_unknown_value(field, wire)) {
        return keep_unknown(decoder, scan, whole);
    }
    if (field->oneof != SCHEMA_NO_ONEOF) {
        oneof_choose(decoder, scan, field);
    }
    struct occurrence occurrence = {
        .data = wire->bytes.data,
        .value = wire->bytes.data ? wire->bytes.size : wire->integer,
    };
    size_t position = (size_t)(field - scan.message->fields);
    return field->shape == SCHEMA_SINGULAR ? keep_singular(decoder, scan, position, occurrence)
                                           : chain_append(decoder, scan, position, occurrence);
}

/* Takes the first field off `*rest`, whatever it is. Out of line, to keep the loop below small. */
static __attribute__((noinline)) bool scan_any_field(struct decoder *decoder, struct scan scan,
                                                     struct slice *rest)
{
    const char *start = rest->data;
    struct wire_field wire;
    bool valid =
        take_field(decoder, rest, decoder->depth, &wire) &&
        (wire.type != WIRE_GROUP_END || fail_malformed(decoder, "a group ends that never began"));
    const struct schema_field *field = schema_field_numbered(scan.message, wire.number);
    struct slice whole = {start, (size_t)(rest->data - start)};
    if (!field) {
        return valid && keep_unknown(decoder, scan, whole);
    }
    return (valid && keep_known(decoder, scan, field, &wire, whole)) ||
           decode_blame(decoder, ".%s", field->name.data);
}

/* Most fields need only be put in their own cell: a scalar, or the first part of a message. */
static inline bool field_takes_own_cell(const struct schema_field *field,
                                        const struct occurrence *own)
{
    return field->is_simple || (field->type == SCHEMA_MESSAGE && field->shape == SCHEMA_SINGULAR &&
                                field->oneof == SCHEMA_NO_ONEOF && own->last == 0);
}

static bool scan_part(struct decoder *decoder, struct scan scan, struct slice rest)
{
    const struct schema_field *fields = scan.message->fields;
    size_t field_count = scan.message->field_count;
    while (rest.size > 0) {
        struct slice after = rest;
        struct wire_field wire;
        const struct schema_field *field = NULL;
        uint32_t cell = 0;
        if (wire_next(&after, &wire)) {
            /* Most messages number their fields from 1, with no gaps. */
            cell = wire.number - 1;
            if (cell < field_count && fields[cell].number == wire.number) {
                field = &fields[cell];
            } else if ((field = schema_field_numbered(scan.message, wire.number))) {
                cell = (uint32_t)(field - fields);
            }
        }
        struct occurrence *own = &decoder->cells[scan.base + (field ? cell : 0)].occurrence;
        if (field && types[field->type].wire == wire.type && field_takes_own_cell(field, own)) {
            own->data = wire.bytes.data;
            own->value = wire.type == WIRE_BYTES ? wire.bytes.size : wire.integer;
            own->last = scan.base + cell;
            rest = after;
            continue;
        }
        struct slice other = rest;
        if (!scan_any_field(decoder, scan, &other)) {
            return false;
        }
        rest = other;
    }
    return true;
}

bool scan_open(struct decoder *decoder, const struct schema_message *message,
               struct occurrence first, struct scan *scan)
{
    size_t count = message->field_count + 1 + message->oneof_count;
    if (!decode_spend(decoder, 1 + count / FIELDS_PER_VALUE) || !cells_reserve(decoder, count)) {
        return false;
    }
    *scan = (struct scan){message, (uint32_t)decoder->cell_count};
    memset(&decoder->cells[scan->base], 0, count * sizeof *decoder->cells);
    decoder->cell_count += count;
    for (struct occurrence part = first;; part = decoder->cells[part.next].occurrence) {
        if (!scan_part(decoder, *scan, occurrence_bytes(part))) {
            return false;
        }
        if (part.next == 0) {
            return true;
        }
    }
}
