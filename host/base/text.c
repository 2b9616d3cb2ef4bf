/* UTF-8 checks and repairs. */
#include "base/text.h"

static bool text_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* The length of the character at `at`, or 0 if it is cut short, overlong or no scalar value. */
static size_t text_character_size(struct slice text, size_t at)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)text.data[at];
    if (lead < 0x80) {
        return 1;
    }
    if (lead < 0xc0 || lead >= 0xf8) {
        return 0;
    }
    size_t size = 2 + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
    if (size > text.size - at) {
        return 0;
    }
    uint32_t point = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if (!text_is_continuation(text.data[at + i])) {
            return 0;
        }
        point = point << 6 | ((unsigned char)text.data[at + i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= smallest[size] && point <= 0x10ffff && !surrogate ? size : 0;
}

bool text_is_utf8(struct slice text)
{
    for (size_t at = 0; at < text.size;) {
        uint64_t word = 0;
        if (text.size - at >= sizeof word) {
            memcpy(&word, text.data + at, sizeof word);
            if ((word & UINT64_C(0x8080808080808080)) == 0) {
                at += sizeof word;
                continue;
            }
        }
        size_t size = text_character_size(text, at);
        if (size == 0) {
            return false;
        }
        at += size;
    }
    return true;
}

struct slice text_prefix(struct slice text, size_t bytes_max)
{
    if (text.size > bytes_max) {
        text.size = bytes_max;
        for (int i = 0; i < 3 && text.size > 0 && text_is_continuation(text.data[text.size]); i++) {
            text.size--;
        }
    }
    return text;
}

void text_append_clean(struct buffer *out, struct slice text)
{
    for (size_t at = 0; at < text.size;) {
        size_t size = text_character_size(text, at);
        buffer_append(out, size > 0 ? (struct slice){text.data + at, size} : SLICE("\xef\xbf\xbd"));
        at += size > 0 ? size : 1;
    }
}

yyjson_mut_val *text_to_json(yyjson_mut_doc *doc, struct slice text)
{
    struct buffer clean = {0};
    text_append_clean(&clean, text);
    yyjson_mut_val *value = yyjson_mut_strncpy(doc, buffer_slice(&clean).data, clean.size);
    buffer_free(&clean);
    return value;
}

bool text_to_integer(struct slice text, int64_t *value)
{
    bool negative = text.size > 0 && text.data[0] == '-';
    if (text.size == (size_t)negative) {
        return false;
    }
    int64_t sum = 0;
    for (size_t at = negative; at < text.size; at++) {
        int digit = text.data[at] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum)) {
            return false;
        }
    }
    *value = sum;
    return true;
}
