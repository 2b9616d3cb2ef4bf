/* Reads and writes the headers of retries and dead letters. */
#include "format/failure.h"

#include <stdio.h>

#include <openssl/evp.h>

#include "base/memory.h"
#include "base/text.h"
#include "format/header_names.h"

#define RETRY_PREFIX HEADER_OWN("origin-")
#define RETRY_GROUP HEADER_OWN("origin-group")
#define RETRY_TOPIC HEADER_OWN("origin-topic")
#define RETRY_PARTITION HEADER_OWN("origin-partition")
#define RETRY_OFFSET HEADER_OWN("origin-offset")
#define RETRY_TIMESTAMP HEADER_OWN("origin-timestamp")
#define RETRY_REPLAY HEADER_OWN("origin-replay")

#define LETTER_DISPOSITION HEADER_SHARED("disposition")
#define LETTER_PREFIX HEADER_SHARED("original-")
#define LETTER_TOPIC HEADER_SHARED("original-topic")
#define LETTER_PARTITION HEADER_SHARED("original-partition")
#define LETTER_OFFSET HEADER_SHARED("original-offset")
#define LETTER_TIMESTAMP HEADER_OWN("original-timestamp")
#define LETTER_RETRY_TOPIC HEADER_OWN("retry-topic")
#define LETTER_GROUP HEADER_OWN("group")
#define LETTER_ERROR HEADER_OWN("error")
#define LETTER_PLAIN_PREFIX HEADER_OWN("plain-")
#define LETTER_PLAIN_FORMAT HEADER_OWN("plain-format")
#define LETTER_PLAIN_ID HEADER_OWN("plain-id")
#define LETTER_PLAIN_TYPE HEADER_OWN("plain-type")
#define LETTER_TARGET_ID SLICE(HEADER_TARGET_ID_NAME)
#define LETTER_OMITTED_PREFIX HEADER_OWN("omitted-")
#define LETTER_OMITTED_BYTES HEADER_OWN("omitted-bytes")
#define LETTER_OMITTED_DIGEST HEADER_OWN("omitted-sha256")

enum { REFERENCE_TEXT_BYTES_MAX = 256, REFERENCE_REASON_BYTES_MAX = 1024 };

static bool failure_read_integer(const struct record *record, struct slice name, int64_t *value)
{
    return text_to_integer(headers_find(record->headers, name), value);
}

/* Returns false, having spoilt `*origin`, if the retry does not say. */
static bool retry_read_origin(const struct record *retry, struct origin *origin)
{
    int64_t partition = -1;
    origin->topic = headers_find(retry->headers, RETRY_TOPIC);
    bool has_partition = failure_read_integer(retry, RETRY_PARTITION, &partition) &&
                         partition >= 0 && partition <= INT32_MAX;
    origin->partition = (int32_t)partition;
    return has_partition &&
           position_parse(headers_find(retry->headers, RETRY_OFFSET), &origin->offset) &&
           failure_read_integer(retry, RETRY_TIMESTAMP, &origin->timestamp_ms) &&
           topic_path_check(origin->topic, &(struct error){0});
}

/* Each record takes this path, and returning the origin would stall the copy that follows. */
static void origin_read(struct origin *origin, const struct record *record, bool is_retry)
{
    if (!is_retry || !retry_read_origin(record, origin)) {
        *origin = (struct origin){slice_of(record->topic), record->partition, record->offset,
                                  record->timestamp_ms};
    }
}

struct origin failure_read_origin(const struct record *record, bool is_retry)
{
    struct origin origin;
    origin_read(&origin, record, is_retry);
    return origin;
}

static int32_t failure_read_attempt(const struct record *record, bool is_retry)
{
    int64_t attempt = 0;
    if (!failure_read_integer(record, HEADER_ATTEMPT, &attempt) || attempt < 1 ||
        attempt > INT32_MAX) {
        return 1;
    }
    /* The attempts on a dead letter were those of the group that gave up on it. */
    bool is_dead_letter = !is_retry && headers_find(record->headers, LETTER_DISPOSITION).data;
    return is_dead_letter ? 1 : (int32_t)attempt;
}

void failure_read_history(struct received *received, bool is_retry)
{
    origin_read(&received->origin, &received->record, is_retry);
    received->attempt = failure_read_attempt(&received->record, is_retry);
}

bool failure_is_replay(const struct record *retry)
{
    return headers_find(retry->headers, RETRY_REPLAY).data != NULL;
}

char *failure_group_topic(const char *group, const char *suffix)
{
    char *topic = memory_printf("%s%s", group, suffix);
    struct error ignored;
    if (topic_name_check(slice_of(topic), &ignored)) {
        return topic;
    }
    free(topic);
    char digest[FAILURE_DIGEST_BYTES + 1];
    failure_digest(&(struct record){.key = slice_of(group)}, digest);
    return memory_printf("neap.%.16s%s", digest, suffix);
}

bool failure_is_for_another(const struct record *retry, const char *group)
{
    struct slice named = headers_find(retry->headers, RETRY_GROUP);
    return named.size > 0 && !slice_equal(named, slice_of(group));
}

static bool is_retry_header(struct slice name)
{
    return slice_equal(name, HEADER_ATTEMPT) || slice_starts_with(name, RETRY_PREFIX);
}

static bool is_letter_header(struct slice name)
{
    return slice_equal(name, HEADER_ATTEMPT) || slice_starts_with(name, LETTER_PREFIX) ||
           slice_equal(name, LETTER_DISPOSITION) || slice_equal(name, LETTER_TIMESTAMP) ||
           slice_equal(name, LETTER_RETRY_TOPIC) || slice_equal(name, LETTER_GROUP) ||
           slice_equal(name, LETTER_ERROR) || slice_equal(name, LETTER_TARGET_ID) ||
           slice_starts_with(name, LETTER_PLAIN_PREFIX) ||
           slice_starts_with(name, LETTER_OMITTED_PREFIX);
}

static bool is_failure_header(struct slice name)
{
    return is_retry_header(name) || is_letter_header(name);
}

static void failure_copy_except(struct buffer *headers, const struct record *record,
                                bool (*is_replaced)(struct slice name))
{
    struct slice rest = record->headers;
    for (struct header header; headers_next(&rest, &header);) {
        if (!is_replaced(header.name)) {
            headers_append(headers, header.name, header.value);
        }
    }
}

void failure_write_retry(struct buffer *headers, const struct record *record,
                         const struct origin *origin, const char *group)
{
    failure_copy_except(headers, record, is_retry_header);
    headers_append(headers, RETRY_GROUP, slice_of(group));
    headers_append(headers, RETRY_TOPIC, origin->topic);
    headers_append_integer(headers, RETRY_PARTITION, origin->partition);
    headers_append_position(headers, RETRY_OFFSET, origin->offset);
    headers_append_integer(headers, RETRY_TIMESTAMP, origin->timestamp_ms);
}

void failure_write_dead_letter(struct buffer *headers, const struct record *record,
                               const struct dead_letter *letter)
{
    struct buffer reason = {0};
    text_append_clean(&reason, text_prefix(letter->reason, FAILURE_REASON_BYTES_MAX));

    failure_copy_except(headers, record, is_failure_header);
    headers_append(headers, LETTER_DISPOSITION,
                   letter->is_rejection ? SLICE("reject") : SLICE("dead_letter"));
    headers_append(headers, LETTER_TOPIC, letter->origin->topic);
    headers_append_integer(headers, LETTER_PARTITION, letter->origin->partition);
    headers_append_position(headers, LETTER_OFFSET, letter->origin->offset);
    headers_append_integer(headers, HEADER_ATTEMPT, letter->attempt);
    headers_append_integer(headers, LETTER_TIMESTAMP, letter->origin->timestamp_ms);
    headers_append(headers, LETTER_GROUP, slice_of(letter->group));
    if (letter->retry_topic) {
        headers_append(headers, LETTER_RETRY_TOPIC, slice_of(letter->retry_topic));
    }
    if (letter->format.data) {
        headers_append(headers, LETTER_PLAIN_FORMAT, letter->format);
        headers_append(headers, LETTER_PLAIN_ID, text_prefix(letter->id, FAILURE_REASON_BYTES_MAX));
        headers_append(headers, LETTER_PLAIN_TYPE,
                       text_prefix(letter->type, FAILURE_REASON_BYTES_MAX));
    }
    headers_append(headers, LETTER_ERROR,
                   text_prefix(buffer_slice(&reason), FAILURE_REASON_BYTES_MAX));
    buffer_free(&reason);
}

struct slice failure_digest(const struct record *record, char out[FAILURE_DIGEST_BYTES + 1])
{
    char key_size[24];
    int length = snprintf(key_size, sizeof key_size, "%zu:", record->key.size);
    unsigned char digest[FAILURE_DIGEST_BYTES / 2];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    CHECK(context && EVP_DigestInit_ex(context, EVP_sha256(), NULL) &&
          EVP_DigestUpdate(context, key_size, (size_t)length) &&
          EVP_DigestUpdate(context, record->key.data, record->key.size) &&
          EVP_DigestUpdate(context, record->value.data, record->value.size) &&
          EVP_DigestFinal_ex(context, digest, NULL));
    EVP_MD_CTX_free(context);
    for (size_t i = 0; i < sizeof digest; i++) {
        (void)snprintf(out + 2 * i, 3, "%02x", digest[i]);
    }
    return (struct slice){out, FAILURE_DIGEST_BYTES};
}

void failure_write_reference(struct buffer *headers, const struct record *record,
                             const struct dead_letter *letter, struct record *out)
{
    struct dead_letter brief = *letter;
    brief.reason = text_prefix(letter->reason, REFERENCE_REASON_BYTES_MAX);
    brief.format = SLICE_NULL;
    failure_write_dead_letter(headers, &(struct record){0}, &brief);
    headers_append(headers, LETTER_PLAIN_ID, text_prefix(letter->id, REFERENCE_TEXT_BYTES_MAX));
    headers_append(headers, LETTER_PLAIN_TYPE, text_prefix(letter->type, REFERENCE_TEXT_BYTES_MAX));
    char digest[FAILURE_DIGEST_BYTES + 1];
    headers_append_integer(headers, LETTER_OMITTED_BYTES,
                           (int64_t)(record->key.size + record->value.size));
    headers_append(headers, LETTER_OMITTED_DIGEST, failure_digest(record, digest));
    *out = (struct record){
        .partition = PARTITION_ANY,
        .key = record->key.size <= REFERENCE_TEXT_BYTES_MAX ? record->key : SLICE_NULL,
        .value = SLICE(""),
        .headers = buffer_slice(headers),
    };
}

struct slice failure_read_format(const struct record *letter)
{
    return headers_find(letter->headers, LETTER_PLAIN_FORMAT);
}

void failure_write_replay(struct buffer *headers, const struct record *letter, bool is_retry)
{
    /* A parked retry is the only dead letter with a retry's headers, and it needs them. */
    failure_copy_except(headers, letter, is_retry ? is_failure_header : is_letter_header);
    if (!is_retry) {
        return;
    }
    int64_t timestamp_ms = 0;
    if (!failure_read_integer(letter, LETTER_TIMESTAMP, &timestamp_ms)) {
        timestamp_ms = letter->timestamp_ms;
    }
    headers_append(headers, RETRY_GROUP, headers_find(letter->headers, LETTER_GROUP));
    headers_append(headers, RETRY_TOPIC, headers_find(letter->headers, LETTER_TOPIC));
    headers_append(headers, RETRY_PARTITION, headers_find(letter->headers, LETTER_PARTITION));
    headers_append(headers, RETRY_OFFSET, headers_find(letter->headers, LETTER_OFFSET));
    headers_append_integer(headers, RETRY_TIMESTAMP, timestamp_ms);
    headers_append(headers, RETRY_REPLAY, SLICE("true"));
    headers_append_integer(headers, HEADER_ATTEMPT, 1);
}
