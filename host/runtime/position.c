/* Positions as text and as JSON. */
#include "runtime/position.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

const char *position_format(struct position position, char text[POSITION_TEXT_BYTES])
{
    if (position_is_number(position)) {
        (void)snprintf(text, POSITION_TEXT_BYTES, "%" PRId64, position.index);
    } else {
        (void)snprintf(text, POSITION_TEXT_BYTES, "%" PRId64 ":%" PRId64, position.segment,
                       position.index);
    }
    return text;
}

bool position_parse(struct slice text, struct position *position)
{
    struct position parsed = POSITION_FIRST;
    const char *colon = text.size > 0 ? memchr(text.data, ':', text.size) : NULL;
    if (colon) {
        size_t size = (size_t)(colon - text.data);
        if (!text_to_integer((struct slice){text.data, size}, &parsed.segment) ||
            parsed.segment <= 0) {
            return false;
        }
        text = (struct slice){colon + 1, text.size - size - 1};
    }
    if (!text_to_integer(text, &parsed.index) || parsed.index < 0 || parsed.index == INT64_MAX) {
        return false;
    }
    *position = parsed;
    return true;
}

void position_append_json(struct buffer *out, struct position position)
{
    const char *quote = position_is_number(position) ? "" : "\"";
    buffer_printf(out, "%s%s%s", quote, POSITION_TEXT(position), quote);
}

yyjson_mut_val *position_to_json(struct position position, yyjson_mut_doc *doc)
{
    return position_is_number(position) ? yyjson_mut_int(doc, position.index)
                                        : yyjson_mut_strcpy(doc, POSITION_TEXT(position));
}

struct position position_from_json(yyjson_val *value)
{
    struct position position =
        yyjson_is_int(value) ? position_of_number(yyjson_get_sint(value)) : POSITION_NONE;
    if (yyjson_is_str(value)) {
        position_parse((struct slice){yyjson_get_str(value), yyjson_get_len(value)}, &position);
    }
    return position;
}
