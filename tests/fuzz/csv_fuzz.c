/* CSV, and the other plain formats. Rows that were read must survive being written. */
#include "format/json/json.h"
#include "format/plain.h"
#include "fuzz.h"

static void check_rows_survive(struct slice rows_text)
{
    struct buffer csv = {0};
    struct buffer again_text = {0};
    struct error err;
    yyjson_doc *rows = json_parse(rows_text, JSON_RAW_NUMBERS, &err);
    CHECK(rows);
    if (csv_write(yyjson_doc_get_root(rows), (struct csv_style){0}, &csv, &err) &&
        yyjson_arr_size(yyjson_doc_get_root(rows)) > 0) {
        CHECK(csv_read(buffer_slice(&csv), &again_text, &err));
        yyjson_doc *again = json_parse(buffer_slice(&again_text), JSON_RAW_NUMBERS, &err);
        CHECK(again && yyjson_equals(yyjson_doc_get_root(rows), yyjson_doc_get_root(again)));
        yyjson_doc_free(again);
    }
    yyjson_doc_free(rows);
    buffer_free(&csv);
    buffer_free(&again_text);
}

static void check_format(enum plain_format format, struct slice input)
{
    struct plain_reading reading = {format, .type_from = "/type", .id_from = "/0/id"};
    struct buffer scratch = {0};
    struct buffer value = {0};
    struct buffer headers = {0};
    struct cloudevent event;
    struct error err;
    if (plain_read(&event, &reading, input, &(struct origin){.topic = SLICE("t")}, &scratch,
                   &err)) {
        CHECK(format == PLAIN_RAW || json_check(event.data, &err));
        for (enum plain_format to = PLAIN_NONE + 1; to < PLAIN_FORMAT_COUNT; to++) {
            struct plain_writing writing = {to, .csv.is_for_spreadsheet = true};
            plain_write(&event, &writing, &value, &headers, &err);
        }
    }
    buffer_free(&scratch);
    buffer_free(&value);
    buffer_free(&headers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = input_of(data, size);
    struct buffer rows = {0};
    struct error err;
    if (csv_read(input, &rows, &err)) {
        check_rows_survive(buffer_slice(&rows));
    }
    buffer_free(&rows);
    for (enum plain_format format = PLAIN_NONE + 1; format < PLAIN_FORMAT_COUNT; format++) {
        check_format(format, input);
    }
    return 0;
}
