/* Names and other short text, which is nearly always ASCII. */
#pragma once

#include "base/text.h"

static inline char ascii_lower(char byte)
{
    return (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
}

/* These three are blind to the case of `text`. Their second argument is in lower case. */
static inline bool ascii_starts_with(struct slice text, struct slice prefix)
{
    if (text.size < prefix.size) {
        return false;
    }
    if (slice_starts_with(text, prefix)) {
        return true; /* The usual case, and far quicker. */
    }
    for (size_t i = 0; i < prefix.size; i++) {
        if (ascii_lower(text.data[i]) != prefix.data[i]) {
            return false;
        }
    }
    return true;
}

static inline bool ascii_equal(struct slice text, struct slice other)
{
    return text.size == other.size && ascii_starts_with(text, other);
}

static inline bool ascii_ends_with(struct slice text, struct slice suffix)
{
    return text.size >= suffix.size &&
           ascii_equal((struct slice){text.data + text.size - suffix.size, suffix.size}, suffix);
}

#define ASCII_INLINE static inline __attribute__((always_inline))

/* ORs up to 16 bytes into one word. */
ASCII_INLINE uint64_t ascii_fold(const char *at, size_t size)
{
    uint64_t words[2] = {0};
    memcpy(words, at, size);
    return words[0] | words[1];
}

/* Reads in the largest steps that fit. The last step may overlap the one before. */
ASCII_INLINE bool ascii_only(struct slice text)
{
    uint64_t seen = 0;
    if (text.size >= 16) {
        const char *last = text.data + text.size - 16;
        seen = ascii_fold(last, 16);
        for (const char *at = text.data; at < last; at += 16) {
            seen |= ascii_fold(at, 16);
        }
    } else if (text.size >= 8) {
        seen = ascii_fold(text.data, 8) | ascii_fold(text.data + text.size - 8, 8);
    } else if (text.size >= 4) {
        seen = ascii_fold(text.data, 4) | ascii_fold(text.data + text.size - 4, 4);
    } else {
        for (size_t at = 0; at < text.size; at++) {
            seen |= (uint8_t)text.data[at];
        }
    }
    return (seen & UINT64_C(0x8080808080808080)) == 0;
}

/* The same answer as text_is_utf8(), sooner for short ASCII. */
ASCII_INLINE bool ascii_or_utf8(struct slice text)
{
    return ascii_only(text) || text_is_utf8(text);
}
