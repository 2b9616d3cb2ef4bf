/* Base64. OpenSSL's block decoder is not used: it counts padding as data, and needs it present. */
#include "base/base64.h"

#include <stdint.h>

void base64_encode(struct buffer *out, struct slice bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *at = buffer_extend(out, (bytes.size + 2) / 3 * 4);
    for (size_t start = 0; start < bytes.size; start += 3, at += 4) {
        size_t count = bytes.size - start < 3 ? bytes.size - start : 3;
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++) {
            group |= (uint32_t)(uint8_t)bytes.data[start + i] << (16 - 8 * i);
        }
        memset(at, '=', 4);
        for (size_t i = 0; i <= count; i++) {
            at[i] = digits[group >> (18 - 6 * i) & 0x3f];
        }
    }
}

static int base64_digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z') {
        return digit - 'A';
    }
    if (digit >= 'a' && digit <= 'z') {
        return digit - 'a' + 26;
    }
    if (digit >= '0' && digit <= '9') {
        return digit - '0' + 52;
    }
    if (digit == '+' || digit == '-') {
        return 62;
    }
    return digit == '/' || digit == '_' ? 63 : -1;
}

bool base64_decode(struct buffer *out, struct slice text)
{
    size_t start = out->size;
    char *at = buffer_extend(out, text.size / 4 * 3 + 2);
    out->size = start;

    uint32_t bits = 0;
    int bit_count = 0;
    int padding = 0;
    for (size_t i = 0; i < text.size; i++) {
        int value = base64_digit_value(text.data[i]);
        if (value >= 0 && padding == 0) {
            bits = bits << 6 | (uint32_t)value;
            bit_count += 6;
            if (bit_count >= 8) {
                bit_count -= 8;
                *at++ = (char)(bits >> bit_count);
            }
        } else if (text.data[i] == '=' && padding < bit_count / 2) {
            padding++; /* Each stands for two of the bits left over. */
        } else if (text.data[i] != '\r' && text.data[i] != '\n') {
            return false;
        }
    }
    if (bit_count == 6) {
        return false; /* A lone last digit is less than a byte. */
    }
    out->size = (size_t)(at - out->data);
    return true;
}
