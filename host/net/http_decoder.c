/* A chain of decompressors, one for each coding, which passes small pieces along. */
#include "net/http_decoder.h"

#define ZLIB_CONST

#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>

#include "base/ascii.h"
#include "base/memory.h"

enum {
    DECODER_STAGES_MAX = 5,
    DECODER_PIECE_BYTES = 16 * 1024,

    GZIP_FIRST_BYTE = 0x1f,
    ZLIB_HEADER_DETECTED = 32, /* Added to the window's bits, it accepts gzip and zlib alike. */
};

enum coding { CODING_GZIP, CODING_DEFLATE, CODING_BROTLI, CODING_ZSTD };

static const struct coding_name {
    const char *name;
    enum coding coding;
} coding_names[] = {
    {"gzip", CODING_GZIP}, {"x-gzip", CODING_GZIP}, {"deflate", CODING_DEFLATE},
    {"br", CODING_BROTLI}, {"zstd", CODING_ZSTD},
};

struct decoder_stage {
    const struct coding_name *kind;
    bool has_ended;
    bool is_past_end; /* What still comes is padding. */
    size_t output_bytes;

    /* One of these is made when the first byte comes. */
    z_stream *zlib;
    BrotliDecoderState *brotli;
    ZSTD_DStream *zstd;
};

struct http_decoder {
    struct buffer *body;
    size_t bytes_max;
    struct decoder_stage stages[DECODER_STAGES_MAX]; /* The last gets the bytes first. */
    size_t stage_count;
};

/* ---- Steps ----
 *
 * Each takes what it can off `input`, and returns the size of what it has put in `piece`, or -1 if
 * the stream is corrupt. */

static void input_skip(struct slice *input, size_t left)
{
    *input = (struct slice){input->data + input->size - left, left};
}

/* Some servers send "deflate" without the zlib header that it should have. */
static int zlib_window_bits(enum coding coding, uint8_t first)
{
    bool has_header = coding == CODING_GZIP || first == GZIP_FIRST_BYTE ||
                      ((first & 0x0f) == Z_DEFLATED && first < 0x80);
    return has_header ? MAX_WBITS + ZLIB_HEADER_DETECTED : -MAX_WBITS;
}

static long stage_inflate(struct decoder_stage *stage, struct slice *input, uint8_t *piece)
{
    if (stage->zlib == NULL) {
        int bits = zlib_window_bits(stage->kind->coding, (uint8_t)input->data[0]);
        stage->zlib = memory_zeroed(1, sizeof *stage->zlib);
        CHECK(inflateInit2(stage->zlib, bits) == Z_OK);
    } else if (stage->has_ended) {
        if (stage->kind->coding != CODING_GZIP || input->data[0] != GZIP_FIRST_BYTE) {
            stage->is_past_end = true;
            return 0;
        }
        CHECK(inflateReset(stage->zlib) == Z_OK); /* For gzip's next member. */
    }
    z_stream *stream = stage->zlib;
    stream->next_in = (const uint8_t *)input->data;
    stream->avail_in = (uInt)input->size;
    stream->next_out = piece;
    stream->avail_out = DECODER_PIECE_BYTES;
    int status = inflate(stream, Z_NO_FLUSH);
    input_skip(input, stream->avail_in);
    stage->has_ended = status == Z_STREAM_END;
    bool is_sound = status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR;
    return is_sound ? DECODER_PIECE_BYTES - (long)stream->avail_out : -1;
}

static long stage_unbrotli(struct decoder_stage *stage, struct slice *input, uint8_t *piece)
{
    if (stage->brotli == NULL) {
        stage->brotli = BrotliDecoderCreateInstance(NULL, NULL, NULL);
        CHECK(stage->brotli != NULL);
    }
    const uint8_t *next = (const uint8_t *)input->data;
    size_t left = input->size;
    size_t room = DECODER_PIECE_BYTES;
    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(stage->brotli, &left, &next, &room, &piece, NULL);
    input_skip(input, left);
    stage->has_ended = stage->is_past_end = result == BROTLI_DECODER_RESULT_SUCCESS;
    return result == BROTLI_DECODER_RESULT_ERROR ? -1 : DECODER_PIECE_BYTES - (long)room;
}

static long stage_unzstd(struct decoder_stage *stage, struct slice *input, void *piece)
{
    if (stage->zstd == NULL) {
        stage->zstd = ZSTD_createDStream();
        CHECK(stage->zstd != NULL);
    }
    ZSTD_inBuffer in = {input->data, input->size, 0};
    ZSTD_outBuffer out = {piece, DECODER_PIECE_BYTES, 0};
    size_t result = ZSTD_decompressStream(stage->zstd, &out, &in);
    input_skip(input, in.size - in.pos);
    stage->has_ended = result == 0;
    return ZSTD_isError(result) ? -1 : (long)out.pos;
}

static long stage_step(struct decoder_stage *stage, struct slice *input, uint8_t *piece)
{
    switch (stage->kind->coding) {
    case CODING_BROTLI:
        return stage_unbrotli(stage, input, piece);
    case CODING_ZSTD:
        return stage_unzstd(stage, input, piece);
    default:
        return stage_inflate(stage, input, piece);
    }
}

/* ---- The chain ---- */

static bool decoder_refuse_size(const struct http_decoder *decoder, struct error *err)
{
    return FAIL(err, ERROR_TOO_LARGE,
                "the response is over %zu bytes; ask for less, or raise max_response_bytes",
                decoder->bytes_max);
}

/* Passes `input` through the first `depth` stages, and into the body. */
static bool decoder_pass(struct http_decoder *decoder, size_t depth, struct slice input,
                         struct error *err)
{
    if (depth == 0) {
        if (input.size > decoder->bytes_max - decoder->body->size) {
            return decoder_refuse_size(decoder, err);
        }
        buffer_append(decoder->body, input);
        return true;
    }
    struct decoder_stage *stage = &decoder->stages[depth - 1];
    uint8_t piece[DECODER_PIECE_BYTES];
    long size = 0;
    while (!stage->is_past_end &&
           (input.size > 0 || (size == DECODER_PIECE_BYTES && !stage->has_ended))) {
        size = stage_step(stage, &input, piece);
        if (size < 0) {
            return FAIL(err, ERROR_FAILED, "the response's body is not the %s that it claims to be",
                        stage->kind->name);
        }
        /* An inner stream could be endless and yet hold nothing. No honest one is this large. */
        stage->output_bytes += (size_t)size;
        if (stage->output_bytes > 2 * decoder->bytes_max + DECODER_PIECE_BYTES) {
            return decoder_refuse_size(decoder, err);
        }
        if (!decoder_pass(decoder, depth - 1, (struct slice){(char *)piece, (size_t)size}, err)) {
            return false;
        }
    }
    return true;
}

bool http_decoder_expands(const struct http_decoder *decoder)
{
    return decoder->stage_count > 0;
}

bool http_decoder_expect(const struct http_decoder *decoder, size_t bytes, struct error *err)
{
    return http_decoder_expands(decoder) || bytes <= decoder->bytes_max ||
           decoder_refuse_size(decoder, err);
}

bool http_decoder_write(struct http_decoder *decoder, struct slice bytes, struct error *err)
{
    return decoder_pass(decoder, decoder->stage_count, bytes, err);
}

bool http_decoder_finish(const struct http_decoder *decoder, struct error *err)
{
    for (size_t i = decoder->stage_count; i-- > 0;) {
        if (!decoder->stages[i].has_ended) {
            return FAIL(err, ERROR_UNAVAILABLE, "the response was cut off inside its %s body",
                        decoder->stages[i].kind->name);
        }
    }
    return true;
}

static const struct coding_name *coding_find(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(coding_names); i++) {
        if (ascii_equal(name, slice_of(coding_names[i].name))) {
            return &coding_names[i];
        }
    }
    return NULL;
}

bool http_decoder_add(struct http_decoder *decoder, const char *codings, struct error *err)
{
    for (const char *at = codings; *(at += strspn(at, ", \t")) != '\0';) {
        struct slice name = {at, strcspn(at, ", \t")};
        const struct coding_name *kind = coding_find(name);
        at += name.size;
        if (kind && decoder->stage_count == DECODER_STAGES_MAX) {
            return FAIL(err, ERROR_FAILED, "the response is compressed more than %d times over",
                        DECODER_STAGES_MAX);
        }
        if (kind) {
            decoder->stages[decoder->stage_count++].kind = kind;
        }
    }
    return true;
}

struct http_decoder *http_decoder_new(struct buffer *body, size_t bytes_max)
{
    struct http_decoder *decoder = memory_zeroed(1, sizeof *decoder);
    decoder->body = body;
    decoder->bytes_max = bytes_max;
    return decoder;
}

void http_decoder_free(struct http_decoder *decoder)
{
    for (size_t i = 0; decoder && i < decoder->stage_count; i++) {
        struct decoder_stage *stage = &decoder->stages[i];
        if (stage->zlib) {
            inflateEnd(stage->zlib);
            free(stage->zlib);
        }
        BrotliDecoderDestroyInstance(stage->brotli);
        ZSTD_freeDStream(stage->zstd);
    }
    free(decoder);
}
