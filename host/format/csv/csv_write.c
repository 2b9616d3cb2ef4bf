/* Writes JSON rows as CSV, so that csv_read() gives the same text back for each cell. */
#include "base/memory.h"
#include "format/csv/csv.h"
#include "format/json/json.h"
#include "runtime/record.h"

struct csv_writer {
    struct buffer *out;
    struct buffer nested;
    bool is_for_spreadsheet;
    struct slice *names;
    size_t name_count;
};

static bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte) != NULL;
}

static bool cell_needs_quotes(struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (is_among(text.data[i], i == 0 || i == text.size - 1 ? "\",;\t\r\n " : "\",;\t\r\n")) {
            return true;
        }
    }
    /* As the first name, these would be taken for a byte order mark and for Excel's hint. */
    return slice_starts_with(text, SLICE("\xef\xbb\xbf")) || slice_starts_with(text, SLICE("sep="));
}

static void writer_append_text(struct csv_writer *writer, struct slice text)
{
    bool is_formula =
        writer->is_for_spreadsheet && text.size > 0 && is_among(text.data[0], "=+-@\t\r");
    struct slice quote = cell_needs_quotes(text) ? SLICE("\"") : SLICE("");
    buffer_append(writer->out, quote);
    buffer_append(writer->out, is_formula ? SLICE("'") : SLICE(""));
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"') {
            buffer_append_byte(writer->out, '"');
        }
        buffer_append_byte(writer->out, text.data[i]);
    }
    buffer_append(writer->out, quote);
}

static void writer_append_value(struct csv_writer *writer, yyjson_val *value)
{
    if (yyjson_is_str(value)) {
        writer_append_text(writer, json_text(value));
    } else if (yyjson_is_ctn(value)) {
        writer->nested.size = 0;
        json_append_value(&writer->nested, value);
        writer_append_text(writer, buffer_slice(&writer->nested));
    } else if (value && !yyjson_is_null(value)) {
        json_append_value(writer->out, value);
    }
}

/* With no row, it appends the header. */
static void writer_append_line(struct csv_writer *writer, yyjson_val *row)
{
    struct buffer *out = writer->out;
    size_t start = out->size;
    for (size_t i = 0; i < writer->name_count; i++) {
        struct slice name = writer->names[i];
        buffer_append(out, i > 0 ? SLICE(",") : SLICE(""));
        if (row) {
            writer_append_value(writer, yyjson_obj_getn(row, name.data, name.size));
        } else {
            writer_append_text(writer, name);
        }
    }
    if (out->size - start < writer->name_count) {
        buffer_append(out, SLICE("\"\"")); /* Commas alone would be read as a blank row. */
    }
    buffer_append(out, SLICE("\r\n"));
}

static int name_compare(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

static void writer_gather_names(struct csv_writer *writer, yyjson_val *const *rows,
                                size_t row_count)
{
    size_t count = 0;
    for (size_t i = 0; i < row_count; i++) {
        count += yyjson_obj_size(rows[i]);
    }
    struct slice *names = writer->names = memory_zeroed(count + 1, sizeof *names);
    for (size_t i = 0, filled = 0; i < row_count; i++) {
        yyjson_obj_iter members = yyjson_obj_iter_with(rows[i]);
        for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
            names[filled++] = json_text(key);
        }
    }
    qsort(names, count, sizeof *names, name_compare);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || !slice_equal(names[i], names[i - 1])) {
            names[writer->name_count++] = names[i];
        }
    }
}

static void writer_take_names(struct csv_writer *writer, yyjson_val *columns)
{
    writer->names = memory_zeroed(yyjson_arr_size(columns) + 1, sizeof *writer->names);
    yyjson_arr_iter names = yyjson_arr_iter_with(columns);
    for (yyjson_val *name; (name = yyjson_arr_iter_next(&names));) {
        writer->names[writer->name_count++] = json_text(name);
    }
}

static bool writer_append_all(struct csv_writer *writer, yyjson_val *const *rows, size_t row_count,
                              struct error *err)
{
    for (size_t i = 0; i < row_count; i++) {
        if (!yyjson_is_obj(rows[i])) {
            return FAIL(err, ERROR_INVALID,
                        "row %zu has no named fields; give an object, or a list of them", i + 1);
        }
    }
    if (writer->name_count == 0) {
        return FAIL(err, ERROR_INVALID, "the data has no fields to make a header of; set columns");
    }
    size_t start = writer->out->size;
    writer_append_line(writer, NULL);
    for (size_t i = 0; i < row_count; i++) {
        writer_append_line(writer, rows[i]);
        if (writer->out->size - start > RECORD_BYTES_MAX) {
            return FAIL(err, ERROR_TOO_LARGE, "the rows come to over %d MiB; put fewer in a record",
                        RECORD_BYTES_MAX >> 20);
        }
    }
    return true;
}

bool csv_write(yyjson_val *rows, struct csv_style style, struct buffer *out, struct error *err)
{
    yyjson_doc *columns = style.columns.data ? json_parse(style.columns, 0, err) : NULL;
    if (style.columns.data && columns == NULL) {
        return false;
    }
    size_t count = yyjson_is_arr(rows) ? yyjson_arr_size(rows) : 1;
    yyjson_val **list = (yyjson_val **)memory_zeroed(count + 1, sizeof(yyjson_val *));
    yyjson_arr_iter elements = yyjson_arr_iter_with(rows);
    for (size_t i = 0; i < count; i++) {
        list[i] = yyjson_is_arr(rows) ? yyjson_arr_iter_next(&elements) : rows;
    }
    struct csv_writer writer = {.out = out, .is_for_spreadsheet = style.is_for_spreadsheet};
    if (columns) {
        writer_take_names(&writer, yyjson_doc_get_root(columns));
    } else {
        writer_gather_names(&writer, list, count);
    }
    bool ok = writer_append_all(&writer, list, count, err);
    buffer_free(&writer.nested);
    free(writer.names);
    free((void *)list);
    yyjson_doc_free(columns);
    return ok;
}
