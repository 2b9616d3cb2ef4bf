/* Records with no envelope. One is read as an event whose data is its rows, and is written from an
 * event's data alone. */
#pragma once

#include "format/cloudevents/cloudevent.h"
#include "format/csv/csv.h"
#include "format/failure.h"

enum plain_format {
    PLAIN_NONE, /* The record is a CloudEvent. */
    PLAIN_JSON_OBJECT,
    PLAIN_JSON_ARRAY,
    PLAIN_JSON_OBJECT_LINE,
    PLAIN_CSV,
    PLAIN_RAW,
    PLAIN_FORMAT_COUNT,
};

/* As scripts spell it. Any other name is PLAIN_NONE, whose own is null. */
enum plain_format plain_format_named(struct slice name);
struct slice plain_format_name(enum plain_format format);

/* Whether the data of a record in this format is always an array of rows. */
bool plain_format_has_rows(enum plain_format format);

/* The format in which plain_write() would have written this record. */
enum plain_format plain_format_guess(const struct record *record);

struct plain_reading {
    enum plain_format format;

    /* JSON Pointers, or NULL. Each leads to a text or number in the data, or else to the one that
     * all of its rows share. Failing both, the type is the origin's topic and the id its position.
     */
    char *type_from;
    char *id_from;
};

/* The data is JSON unless the format is raw. `event` points into `value`, `origin` and `scratch`,
 * which is overwritten. Fails with ERROR_INVALID or ERROR_TOO_LARGE. */
bool plain_read(struct cloudevent *event, const struct plain_reading *reading, struct slice value,
                const struct origin *origin, struct buffer *scratch, struct error *err);

struct plain_writing {
    enum plain_format format;
    struct csv_style csv;
};

/* Appends the data to `value`, and its content type to `headers`. An array is a list of rows.
 * Data that was read in the same format is written as the very bytes that it was read from. With
 * DATA_NONE it appends nothing: the record's value is null. Fails as plain_read() does, and may
 * then have appended a part. */
bool plain_write(const struct cloudevent *event, const struct plain_writing *writing,
                 struct buffer *value, struct buffer *headers, struct error *err);
