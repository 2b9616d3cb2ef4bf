/* The commit window. Settled records leave it at once: the oldest open one is all that a commit
 * depends on. */
#include "engine/window.h"

#include "base/memory.h"

void window_init(struct window *window)
{
    *window = (struct window){.end = POSITION_NONE, .settled_end = POSITION_NONE};
    list_init(&window->open);
}

void window_open(struct window *window, struct window_entry *entry, struct position offset,
                 size_t bytes)
{
    CHECK(position_is_known(offset) && !position_less(offset, window->end));
    entry->offset = offset;
    entry->number = window->next_number++;
    entry->bytes = bytes;
    entry->is_finished = false;
    list_append(&window->open, &entry->link);
    window->open_count++;
    window->open_bytes += bytes;
    window->end = position_next(offset);
}

static void window_remove(struct window *window, struct window_entry *entry)
{
    CHECK(!list_is_empty(&entry->link));
    list_remove(&entry->link);
    window->open_count--;
    window->open_bytes -= entry->bytes;
}

void window_settle(struct window *window, struct window_entry *entry)
{
    window_remove(window, entry);
    window->settled_end = position_max(window->settled_end, position_next(entry->offset));
}

void window_skip_to(struct window *window, struct position offset)
{
    window->end = position_max(window->end, offset);
}

void window_rewind(struct window *window, struct position offset)
{
    const struct window_entry *last = window_last(window);
    CHECK(last == NULL || position_less(last->offset, offset));
    window->end = offset;
    window->settled_end = position_min(window->settled_end, offset);
}

struct window_entry *window_first(const struct window *window)
{
    return window->open_count ? CONTAINER_OF(window->open.next, struct window_entry, link) : NULL;
}

struct window_entry *window_last(const struct window *window)
{
    return window->open_count ? CONTAINER_OF(window->open.prev, struct window_entry, link) : NULL;
}

void window_retract(struct window *window, struct window_entry *entry)
{
    CHECK(entry == window_last(window));
    window_remove(window, entry);
    window->end = entry->offset;
}

struct position window_commit_offset(const struct window *window)
{
    const struct window_entry *first = window_first(window);
    return first ? first->offset : window->end;
}

struct position window_finished_offset(const struct window *window)
{
    LIST_EACH (link, &window->open) {
        if (!CONTAINER_OF(link, struct window_entry, link)->is_finished) {
            return CONTAINER_OF(link, struct window_entry, link)->offset;
        }
    }
    return window->end;
}

/* Above all that is settled or finished. */
static struct position window_finished_end(const struct window *window)
{
    for (struct list *link = window->open.prev; link != &window->open; link = link->prev) {
        const struct window_entry *entry = CONTAINER_OF(link, struct window_entry, link);
        if (entry->is_finished) {
            return position_max(window->settled_end, position_next(entry->offset));
        }
    }
    return window->settled_end;
}

void window_note_finished(const struct window *window, struct finished *finished)
{
    size_t delivered = finished_count_below(finished, window->end);
    struct finished noted = {
        .end = position_max(finished->end, window_finished_end(window)),
        .open =
            memory_zeroed(window->open_count + finished->count - delivered + 1, sizeof *noted.open),
    };
    LIST_EACH (link, &window->open) {
        const struct window_entry *entry = CONTAINER_OF(link, struct window_entry, link);
        if (!position_less(entry->offset, noted.end)) {
            break;
        }
        if (!entry->is_finished) {
            noted.open[noted.count++] = entry->offset;
        }
    }
    for (size_t i = delivered; i < finished->count; i++) {
        noted.open[noted.count++] = finished->open[i];
    }
    finished_free(finished);
    *finished = noted;
}

bool window_is_full(const struct window *window, struct window_limits limits)
{
    const struct window_entry *first = window_first(window);
    return first &&
           (window->open_count >= limits.open_count || window->open_bytes >= limits.open_bytes ||
            window->next_number - first->number >= limits.span);
}

bool window_has_room(const struct window *window, struct window_limits limits)
{
    return !window_is_full(window, (struct window_limits){limits.open_count / 2,
                                                          limits.open_bytes / 2, limits.span / 2});
}
