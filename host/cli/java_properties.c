/* Joins continued lines, then splits each into a name and a value, and resolves their escapes. */
#include "cli/java_properties.h"

#include <stdint.h>
#include <stdlib.h>

#include "base/buffer.h"

#define BLANKS " \t\f"

struct properties_reader {
    const char *at;
    int line; /* How many have been read. */
};

/* The next line, without its leading blanks and its ending. */
static struct slice reader_next_line(struct properties_reader *reader)
{
    const char *start = reader->at + strspn(reader->at, BLANKS);
    const char *end = start + strcspn(start, "\r\n");
    reader->at = end + (end[0] == '\r');
    reader->at += reader->at[0] == '\n';
    reader->line++;
    return (struct slice){start, (size_t)(end - start)};
}

static bool line_is_continued(struct slice line)
{
    size_t backslashes = 0;
    while (backslashes < line.size && line.data[line.size - 1 - backslashes] == '\\') {
        backslashes++;
    }
    return backslashes % 2 == 1;
}

/* Leaves `entry` empty for a blank line or a comment. */
static void reader_next_entry(struct properties_reader *reader, struct buffer *entry)
{
    entry->size = 0;
    struct slice line = reader_next_line(reader);
    if (line.data[0] == '#' || line.data[0] == '!') {
        return;
    }
    for (; line_is_continued(line); line = reader_next_line(reader)) {
        buffer_append(entry, (struct slice){line.data, line.size - 1});
    }
    buffer_append(entry, line);
}

/* Reads "\uXXXX". Returns 0, and does not move, if that is not what comes next. */
static uint32_t read_utf16_unit(const char **at)
{
    if (strncmp(*at, "\\u", 2) != 0 || strspn(*at + 2, "0123456789abcdefABCDEF") < 4) {
        return 0;
    }
    char digits[5] = {0};
    memcpy(digits, *at + 2, 4);
    *at += 6;
    return (uint32_t)strtoul(digits, NULL, 16);
}

static bool append_unicode_escape(struct buffer *out, const char **at)
{
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    uint32_t point = read_utf16_unit(at);
    if (point >= 0xd800 && point <= 0xdfff) {
        uint32_t low = read_utf16_unit(at);
        if (point > 0xdbff || low < 0xdc00 || low > 0xdfff) {
            return false;
        }
        point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
    }
    int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    buffer_append_byte(out, (char)(leads[tail] | point >> (6 * tail)));
    while (tail-- > 0) {
        buffer_append_byte(out, (char)(0x80 | (point >> (6 * tail) & 0x3f)));
    }
    return point != 0;
}

/* Reads up to the first unescaped byte that is in `stops`, without trailing blanks. */
static bool read_escaped(const char **cursor, const char *stops, struct buffer *out,
                         struct error *err)
{
    static const char letters[] = "tnrf";
    static const char controls[] = "\t\n\r\f";
    const char *at = *cursor;
    size_t kept = 0;
    for (out->size = 0; *at && !strchr(stops, *at);) {
        bool blank = strchr(BLANKS, *at) != NULL;
        if (at[0] != '\\' || at[1] == '\0') {
            buffer_append_byte(out, *at++);
        } else if (at[1] != 'u') {
            const char *letter = strchr(letters, at[1]);
            buffer_append_byte(out, *(letter ? &controls[letter - letters] : &at[1]));
            at += 2;
        } else if (!append_unicode_escape(out, &at)) {
            return FAIL(err, ERROR_INVALID,
                        "\\u must begin the four hex digits of a character; write a backslash "
                        "as \\\\");
        }
        kept = blank ? kept : out->size;
    }
    out->size = kept;
    *cursor = at;
    return true;
}

static bool entry_split(const char *entry, struct buffer *name, struct buffer *value,
                        struct error *err)
{
    if (!read_escaped(&entry, BLANKS "=:", name, err)) {
        return false;
    }
    entry += strspn(entry, BLANKS);
    if (*entry == '=' || *entry == ':') {
        entry += 1 + strspn(entry + 1, BLANKS);
    }
    return read_escaped(&entry, "", value, err);
}

bool java_properties_parse(const char *text, const char *origin, java_properties_callback *on_entry,
                           void *data, struct error *err)
{
    struct buffer entry = {0};
    struct buffer name = {0};
    struct buffer value = {0};
    bool ok = true;
    for (struct properties_reader reader = {text, 0}; ok && *reader.at;) {
        int line = reader.line + 1;
        reader_next_entry(&reader, &entry);
        ok = entry.size == 0 || (entry_split(buffer_string(&entry), &name, &value, err) &&
                                 on_entry(data, buffer_string(&name), buffer_string(&value), err));
        if (!ok) {
            error_wrap(err, "%s:%d", origin, line);
        }
    }
    buffer_free(&entry);
    buffer_free(&name);
    buffer_free(&value);
    return ok;
}
