/* Each header becomes a byte, which holds the number of its model and a form, and then whatever
 * that form leaves unsaid. */
#include "scheduler/shorthand.h"

#include "base/memory.h"

enum form {
    FORM_MODEL, /* It has its model's value. */
    FORM_KEY,   /* Its value is the record's key, as an event's id often is. */
    FORM_VALUE, /* One byte of size follows, then its value. */
    FORM_WHOLE, /* It follows, packed as usual. */
    FORM_COUNT,
};

enum { PART_BYTES_MAX = UINT8_MAX, MODEL_NONE = SHORTHAND_MODELS_MAX };

_Static_assert((MODEL_NONE + 1) * FORM_COUNT <= UINT8_MAX + 1, "a model and a form share a byte");

/* Finds or makes the model for `header`. Headers mostly keep their order, hence the `guess`. */
static size_t shorthand_model(struct shorthand *shorthand, struct header header,
                              struct slice packed, size_t guess)
{
    if (header.value.data == NULL || header.value.size > PART_BYTES_MAX ||
        header.name.size > PART_BYTES_MAX) {
        return MODEL_NONE;
    }
    for (size_t tries = shorthand->count; tries > 0; tries--, guess++) {
        guess = guess < shorthand->count ? guess : 0;
        if (slice_equal(shorthand->models[guess].name, header.name)) {
            return guess;
        }
    }
    if (shorthand->count == SHORTHAND_MODELS_MAX) {
        return MODEL_NONE;
    }
    packed = slice_copy(packed, &(char *){memory_alloc(packed.size)});
    shorthand->packed[shorthand->count] = packed;
    CHECK(headers_next(&packed, &shorthand->models[shorthand->count]));
    return shorthand->count++;
}

static char mark(size_t model, enum form form)
{
    return (char)(model * FORM_COUNT + form);
}

void shorthand_write(struct shorthand *shorthand, const struct record *record, struct buffer *out)
{
    /* A packed header has at least two bytes, so the mark never doubles it. */
    char *at = buffer_extend(out, 2 * record->headers.size);
    struct slice rest = record->headers;
    const char *start = rest.data;
    size_t model = MODEL_NONE;
    for (struct header header; headers_next(&rest, &header); start = rest.data) {
        struct slice packed = {start, (size_t)(rest.data - start)};
        model = model < shorthand->count ? model + 1 : 0;
        if (model < shorthand->count && slice_equal(packed, shorthand->packed[model])) {
            *at++ = mark(model, FORM_MODEL); /* The usual case, in one comparison. */
            continue;
        }
        model = shorthand_model(shorthand, header, packed, model);
        if (model == MODEL_NONE) {
            *at++ = mark(model, FORM_WHOLE);
            slice_copy(packed, &at);
        } else if (slice_equal(header.value, shorthand->models[model].value)) {
            *at++ = mark(model, FORM_MODEL);
        } else if (record->key.data && slice_equal(header.value, record->key)) {
            *at++ = mark(model, FORM_KEY);
        } else {
            *at++ = mark(model, FORM_VALUE);
            *at++ = (char)header.value.size;
            slice_copy(header.value, &at);
        }
    }
    out->size = (size_t)(at - out->data);
}

static struct slice take(struct slice *rest, size_t bytes)
{
    CHECK(bytes <= rest->size);
    struct slice taken = {rest->data, bytes};
    *rest = (struct slice){rest->data + bytes, rest->size - bytes};
    return taken;
}

static size_t take_byte(struct slice *rest)
{
    return (unsigned char)take(rest, 1).data[0];
}

void shorthand_read(const struct shorthand *shorthand, struct slice text, struct slice key,
                    struct buffer *headers)
{
    while (text.size > 0) {
        size_t byte = take_byte(&text);
        enum form form = byte % FORM_COUNT;
        struct header header;
        if (form == FORM_WHOLE) {
            CHECK(headers_next(&text, &header));
        } else {
            header = shorthand->models[byte / FORM_COUNT];
        }
        if (form == FORM_KEY) {
            header.value = key;
        } else if (form == FORM_VALUE) {
            header.value = take(&text, take_byte(&text));
        }
        headers_append(headers, header.name, header.value);
    }
}

void shorthand_free(struct shorthand *shorthand)
{
    for (size_t i = 0; i < shorthand->count; i++) {
        free((void *)shorthand->packed[i].data);
    }
    shorthand->count = 0;
}
