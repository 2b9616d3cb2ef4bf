/* The list is short and nearly always empty, so it is a plain array. */
#include "runtime/suspects.h"

#include "base/memory.h"

struct place place_make(const char *group, const char *topic, int32_t partition,
                        struct position offset)
{
    struct place place = {.partition = partition, .offset = offset};
    memcpy(place.group, group, strnlen(group, sizeof place.group - 1));
    memcpy(place.topic, topic, strnlen(topic, sizeof place.topic - 1));
    return place;
}

yyjson_mut_val *place_to_json(const struct place *place, yyjson_mut_doc *doc)
{
    yyjson_mut_val *object = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_str(doc, object, "group", place->group);
    yyjson_mut_obj_add_str(doc, object, "topic", place->topic);
    yyjson_mut_obj_add_int(doc, object, "partition", place->partition);
    yyjson_mut_obj_add_val(doc, object, "offset", position_to_json(place->offset, doc));
    return object;
}

static struct place place_from_json(yyjson_val *object)
{
    const char *group = yyjson_get_str(yyjson_obj_get(object, "group"));
    const char *topic = yyjson_get_str(yyjson_obj_get(object, "topic"));
    CHECK(group && topic);
    return place_make(group, topic, yyjson_get_int(yyjson_obj_get(object, "partition")),
                      position_from_json(yyjson_obj_get(object, "offset")));
}

static bool place_shares_partition(const struct place *a, const struct place *b)
{
    return a->partition == b->partition && strcmp(a->topic, b->topic) == 0 &&
           strcmp(a->group, b->group) == 0;
}

struct suspect *suspects_find(const struct suspects *suspects, const struct place *place)
{
    struct suspect *found = NULL;
    for (size_t i = 0; i < suspects->count; i++) {
        struct suspect *suspect = &suspects->items[i];
        if (!position_less(place->offset, suspect->place.offset) &&
            !position_less(suspect->last_offset, place->offset) &&
            place_shares_partition(&suspect->place, place)) {
            if (suspect->verdict) {
                return suspect;
            }
            found = suspect;
        }
    }
    return found;
}

static void suspects_remove(struct suspects *suspects, size_t index)
{
    struct suspect *suspect = &suspects->items[index];
    free(suspect->verdict);
    suspects->count--;
    memmove(suspect, suspect + 1, (suspects->count - index) * sizeof *suspect);
}

struct suspect *suspects_add(struct suspects *suspects, const struct place *place)
{
    if (suspects->count == SUSPECTS_MAX) {
        suspects_remove(suspects, 0);
    }
    suspects->items =
        memory_resize(suspects->items, (suspects->count + 1) * sizeof *suspects->items);
    struct suspect *suspect = &suspects->items[suspects->count++];
    *suspect = (struct suspect){.place = *place, .last_offset = place->offset};
    return suspect;
}

bool suspects_forget_before(struct suspects *suspects, const struct place *committed)
{
    size_t count = suspects->count;
    for (size_t i = count; i-- > 0;) {
        const struct suspect *suspect = &suspects->items[i];
        if (position_less(suspect->last_offset, committed->offset) &&
            place_shares_partition(&suspect->place, committed)) {
            suspects_remove(suspects, i);
        }
    }
    return suspects->count < count;
}

void suspects_clear(struct suspects *suspects)
{
    for (size_t i = 0; i < suspects->count; i++) {
        free(suspects->items[i].verdict);
    }
    free(suspects->items);
    *suspects = (struct suspects){0};
}

yyjson_mut_val *suspects_to_json(const struct suspects *suspects, yyjson_mut_doc *doc)
{
    yyjson_mut_val *array = yyjson_mut_arr(doc);
    for (size_t i = 0; i < suspects->count; i++) {
        const struct suspect *suspect = &suspects->items[i];
        yyjson_mut_val *object = place_to_json(&suspect->place, doc);
        yyjson_mut_obj_add_val(doc, object, "last_offset",
                               position_to_json(suspect->last_offset, doc));
        if (suspect->verdict) {
            yyjson_mut_obj_add_str(doc, object, "verdict", suspect->verdict);
        }
        yyjson_mut_arr_append(array, object);
    }
    return array;
}

void suspects_from_json(struct suspects *suspects, yyjson_val *array)
{
    suspects_clear(suspects);
    yyjson_arr_iter objects = yyjson_arr_iter_with(array);
    for (yyjson_val *object; (object = yyjson_arr_iter_next(&objects));) {
        struct place place = place_from_json(object);
        const char *verdict = yyjson_get_str(yyjson_obj_get(object, "verdict"));
        struct suspect *suspect = suspects_add(suspects, &place);
        suspect->last_offset = position_from_json(yyjson_obj_get(object, "last_offset"));
        suspect->verdict = verdict ? memory_strdup(verdict) : NULL;
    }
}
