/* Records, and the packed form of their headers. */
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

bool topic_path_check(struct slice name, struct error *err)
{
    struct slice scheme = SLICE("persistent://");
    struct slice rest = name;
    if (slice_starts_with(rest, scheme)) {
        rest = (struct slice){rest.data + scheme.size, rest.size - scheme.size};
    }
    bool is_path = name.size <= TOPIC_NAME_BYTES_MAX;
    for (int part = 0; is_path && part < 3; part++) {
        is_path = topic_name_check(slice_take(&rest, '/'), err);
    }
    return (is_path && rest.data == NULL) || topic_name_check(name, err);
}

static inline char *headers_put_part(char *at, struct slice part, bool is_null)
{
    size_t zigzag = is_null ? 1 : 2 * part.size;
    for (; zigzag >= 0x80; zigzag >>= 7) {
        *at++ = (char)(zigzag | 0x80);
    }
    *at++ = (char)zigzag;
    slice_copy(part, &at);
    return at;
}

void headers_append(struct buffer *headers, struct slice name, struct slice value)
{
    enum { SIZES_BYTES_MAX = 10 };
    CHECK(name.size <= INT32_MAX && value.size <= INT32_MAX);
    char *at = buffer_extend(headers, SIZES_BYTES_MAX + name.size + value.size);
    at = headers_put_part(at, name, false);
    at = headers_put_part(at, value, value.data == NULL);
    headers->size = (size_t)(at - headers->data);
}

size_t headers_count(struct slice headers)
{
    size_t count = 0;
    for (struct header header; headers_next(&headers, &header);) {
        count++;
    }
    return count;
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

struct slice topic_path_shorten(struct slice name, const char *namespace)
{
    struct slice scheme = SLICE("persistent://");
    struct slice own = slice_of(namespace ? namespace : "public/default");
    size_t skipped = slice_starts_with(name, scheme) ? scheme.size : 0;
    name = (struct slice){name.data + skipped, name.size - skipped};
    bool is_own =
        name.size > own.size && slice_starts_with(name, own) && name.data[own.size] == '/';
    skipped = is_own ? own.size + 1 : 0;
    return (struct slice){name.data + skipped, name.size - skipped};
}
