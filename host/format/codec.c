/* The table of formats. */
#include "format/codec.h"

const struct codec *const codecs[] = {
    &codec_cloudevents,
    &codec_ce_protobuf,
    &codec_ce_json,
    &codec_ce_binary,
    &codec_json_object,
    &codec_json_array,
    &codec_json_object_line,
    &codec_csv,
    &codec_raw,
    NULL,
};

const struct codec *codec_named(struct slice name)
{
    const struct codec *const *row = codecs;
    while (*row && !slice_equal(name, slice_of((*row)->name))) {
        row++;
    }
    return *row;
}

const struct codec *codec_guess_plain(const struct record *record)
{
    struct slice content_type = headers_find(record->headers, SLICE("content-type"));
    bool is_array = slice_starts_with(json_trim(record->value), SLICE("["));
    for (const struct codec *const *row = codecs; *row; row++) {
        if ((*row)->content_type && slice_equal(content_type, slice_of((*row)->content_type))) {
            return *row == &codec_json_object && is_array ? &codec_json_array : *row;
        }
    }
    return &codec_raw;
}
