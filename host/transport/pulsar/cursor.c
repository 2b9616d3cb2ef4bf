/* The statistics name cursors as Java's URLEncoder would, and places as "ledger:entry". */
#include "transport/pulsar/cursor.h"

#include <ctype.h>

#include "base/text.h"
#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/handle.h"

static yyjson_val *cursor_find(yyjson_val *stats, const char *subscription)
{
    struct buffer name = {0};
    for (const unsigned char *at = (const unsigned char *)subscription; *at; at++) {
        bool is_plain = isalnum(*at) || strchr(".-*_ ", *at);
        buffer_printf(&name, is_plain ? "%c" : "%%%02X", *at == ' ' ? '+' : *at);
    }
    yyjson_val *cursor = yyjson_obj_get(yyjson_obj_get(stats, "cursors"), buffer_string(&name));
    buffer_free(&name);
    return cursor;
}

bool cursor_read(yyjson_val *stats, const char *subscription, struct cursor_state *state)
{
    yyjson_val *cursor = cursor_find(stats, subscription);
    struct slice place = slice_of(yyjson_get_str(yyjson_obj_get(cursor, "markDeletePosition")));
    int64_t ledger = 0;
    int64_t entry = 0;
    if (!text_to_integer(slice_take(&place, ':'), &ledger) || !text_to_integer(place, &entry)) {
        return false;
    }
    *state = (struct cursor_state){position_after_entry(ledger, entry), POSITION_NONE, {{0}, 0, 0}};
    yyjson_obj_iter iter = yyjson_obj_iter_with(yyjson_obj_get(cursor, "properties"));
    for (yyjson_val *name; (name = yyjson_obj_iter_next(&iter));) {
        if (commit_note_read(slice_of(yyjson_get_str(name)), &state->noted, &state->finished)) {
            break;
        }
    }
    if (!position_less(position_ceiling(state->noted), state->offset)) {
        state->offset = state->noted;
    }
    return true;
}

bool cursor_has_note(yyjson_val *stats, const char *subscription, const char *note)
{
    yyjson_val *cursor = cursor_find(stats, subscription);
    return yyjson_obj_get(yyjson_obj_get(cursor, "properties"), note) &&
           !yyjson_equals_str(yyjson_obj_get(cursor, "state"), "SwitchingLedger") &&
           yyjson_get_int(yyjson_obj_get(cursor, "pendingReadOps")) == 0;
}

int64_t cursor_count_entries(yyjson_val *stats, struct position from)
{
    yyjson_arr_iter iter = yyjson_arr_iter_with(yyjson_obj_get(stats, "ledgers"));
    int64_t count = 0;
    for (yyjson_val *ledger; (ledger = yyjson_arr_iter_next(&iter));) {
        int64_t id = yyjson_get_sint(yyjson_obj_get(ledger, "ledgerId"));
        int64_t entries = yyjson_get_sint(yyjson_obj_get(ledger, "entries"));
        if (entries == 0 && !yyjson_arr_iter_has_next(&iter)) { /* It is still open. */
            entries = yyjson_get_sint(yyjson_obj_get(stats, "currentLedgerEntries"));
        }
        entries -= id == position_ledger(from) ? position_entry(from) : 0;
        count += id >= position_ledger(from) && entries > 0 ? entries : 0;
    }
    return count;
}
