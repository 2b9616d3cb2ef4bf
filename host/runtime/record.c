/* Records, and the packed form of their headers: two 32-bit sizes, the name, then the value. */
#include "runtime/record.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

void record_copy(struct record *copy, const struct record *record, char *memory)
{
    *copy = *record;
    copy->key = slice_copy(record->key, &memory);
    copy->value = slice_copy(record->value, &memory);
    copy->headers = slice_copy(record->headers, &memory);
}

bool topic_name_check(struct slice name, struct error *err)
{
    bool valid = name.size > 0 && name.size <= TOPIC_NAME_BYTES_MAX &&
                 !slice_equal(name, SLICE(".")) && !slice_equal(name, SLICE(".."));
    for (size_t i = 0; valid && i < name.size; i++) {
        unsigned char byte = (unsigned char)name.data[i];
        valid = (byte >= '0' && byte <= '9') || ((byte | ' ') >= 'a' && (byte | ' ') <= 'z') ||
                byte == '.' || byte == '_' || byte == '-';
    }
    if (valid) {
        return true;
    }
    struct slice shown = text_prefix(name, TOPIC_NAME_BYTES_MAX);
    return FAIL(err, ERROR_INVALID,
                "\"%.*s\" is not a topic name; use 1 to %d letters, digits, '.', '_' and '-'",
                SLICE_ARGS(shown), TOPIC_NAME_BYTES_MAX);
}

void headers_append(struct buffer *headers, struct slice name, struct slice value)
{
    CHECK(name.size <= INT32_MAX && value.size <= INT32_MAX);
    int32_t sizes[2] = {(int32_t)name.size, value.data ? (int32_t)value.size : -1};
    char *at = buffer_extend(headers, sizeof sizes + name.size + value.size);
    memcpy(at, sizes, sizeof sizes);
    at += sizeof sizes;
    slice_copy(name, &at);
    slice_copy(value, &at);
}

void headers_append_integer(struct buffer *headers, struct slice name, int64_t value)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    headers_append(headers, name, slice_of(digits));
}

void headers_append_position(struct buffer *headers, struct slice name, struct position value)
{
    headers_append(headers, name, slice_of(POSITION_TEXT(value)));
}

struct slice headers_find(struct slice headers, struct slice name)
{
    struct slice value = SLICE_NULL;
    for (struct header header; headers_next(&headers, &header);) {
        if (slice_equal(header.name, name)) {
            value = header.value;
        }
    }
    return value;
}
