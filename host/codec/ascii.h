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

/* The same answer as text_is_utf8(), sooner for short ASCII. */
static inline bool ascii_or_utf8(struct slice text)
{
    uint64_t seen = 0;
    if (text.size >= sizeof seen) {
        size_t last = text.size - sizeof seen;
        memcpy(&seen, text.data + last, sizeof seen);
        for (size_t at = 0; at < last; at += sizeof seen) {
            uint64_t word = 0;
            memcpy(&word, text.data + at, sizeof word);
            seen |= word;
        }
    } else {
        for (size_t at = 0; at < text.size; at++) {
            seen |= (uint8_t)text.data[at];
        }
    }
    return (seen & UINT64_C(0x8080808080808080)) == 0 || text_is_utf8(text);
}
