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
        (void)snprintf(text, POSITION_TEXT_BYTES, "%" PRId64 ":%" PRId64 ":%" PRId64,
                       position_ledger(position), position_entry(position),
                       position_batch(position));
    }
    return text;
}

bool position_parse(struct slice text, struct position *position)
{
    int64_t parts[3];
    size_t count = 0;
    for (; text.data; count++) {
        if (count == COUNT_OF(parts) || !text_to_integer(slice_take(&text, ':'), &parts[count])) {
            return false;
        }
    }
    struct position parsed = POSITION_NONE;
    if (count == 1 && parts[0] < INT64_MAX) {
        parsed = position_of_number(parts[0]);
    } else if (count == COUNT_OF(parts)) {
        parsed = position_of_entry(parts[0], parts[1], parts[2]);
    }
    if (position_is_known(parsed)) {
        *position = parsed;
    }
    return position_is_known(parsed);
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
