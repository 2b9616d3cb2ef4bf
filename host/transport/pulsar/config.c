/* The properties whose names begin with "pulsar-" are the options of those names, or what a script
 * gives for another cluster. The others are in librdkafka's spelling, as sinks have them. */
#include "transport/pulsar/config.h"

#include <ctype.h>

#include "base/ascii.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/http.h"
#include "runtime/record.h"

enum { PLAIN_PORT = 6650, TLS_PORT = 6651, BATCH_RECORDS = 1000, BATCH_BYTES = 128 * 1024 };

static const struct {
    const char *name;
    enum pulsar_codec codec;
} codec_names[] = {
    {"none", PULSAR_NONE}, {"lz4", PULSAR_LZ4},   {"gzip", PULSAR_ZLIB},
    {"zlib", PULSAR_ZLIB}, {"zstd", PULSAR_ZSTD}, {"snappy", PULSAR_SNAPPY},
};

/* The numbers that mean on Pulsar what they do on Kafka. */
static const struct {
    const char *name;
    const char *own_name;
    int64_t min;
    bool is_for_sink; /* The sink keeps to it, not the producer. */
} numbers[] = {
    {"batch.num.messages", "batch.num.messages", 1, false},
    {"batch.size", "batch.size", 1, false},
    {"linger.ms", "linger.ms", 0, false},
    {"delivery.timeout.ms", "message.timeout.ms", 0, true},
    {"message.timeout.ms", "message.timeout.ms", 0, true},
    {"queue.buffering.max.kbytes", "queue.buffering.max.kbytes", 1, true},
};

static bool codec_read(const char *text, enum pulsar_codec *codec, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(codec_names); i++) {
        if (ascii_equal(slice_of(text), slice_of(codec_names[i].name))) {
            *codec = codec_names[i].codec;
            return true;
        }
    }
    return FAIL(err, ERROR_INVALID, "compression.type must be none, lz4, zlib, zstd or snappy");
}

bool pulsar_add_property(struct properties *properties, const char *name, const char *value,
                         bool is_for_sink, struct error *err)
{
    if (strcmp(name, "compression.type") == 0) {
        properties_set(properties, name, value);
        return codec_read(value, &(enum pulsar_codec){0}, err);
    }
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        int64_t number = 0;
        if (strcmp(name, numbers[i].name) == 0 && (is_for_sink || !numbers[i].is_for_sink)) {
            properties_set(properties, numbers[i].own_name, value);
            return (text_to_integer(slice_of(value), &number) && number >= numbers[i].min &&
                    number <= INT32_MAX) ||
                   FAIL(err, ERROR_INVALID, "%s must be a whole number from %d, with no unit", name,
                        (int)numbers[i].min);
        }
    }
    return FAIL(err, ERROR_INVALID,
                "%.*s means nothing on Pulsar; remove it. Only compression.type, linger.ms, "
                "batch.size and batch.num.messages apply there%s",
                (int)strcspn(name, " =:"), name,
                is_for_sink ? ", and a sink's timeouts and buffer.memory" : "");
}

bool pulsar_check_topic_name(struct slice name, struct error *err)
{
    if (slice_starts_with(name, SLICE("non-persistent://"))) {
        return FAIL(err, ERROR_INVALID,
                    "a non-persistent topic keeps no records, so neap could not retry or resume; "
                    "use a persistent one");
    }
    if (topic_path_check(name, err)) {
        return true;
    }
    struct error rule = *err;
    return FAIL(err, ERROR_INVALID, "%s, alone or after TENANT/NAMESPACE/", rule.message);
}

/* ---- Addresses ---- */

char *pulsar_address_split(struct slice address, int *port)
{
    const char *colon = address.size > 0 ? memrchr(address.data, ':', address.size) : NULL;
    struct slice host = {address.data, colon ? (size_t)(colon - address.data) : 0};
    int64_t number = 0;
    if (host.size == 0 ||
        !text_to_integer((struct slice){colon + 1, address.size - host.size - 1}, &number) ||
        number < 1 || number > UINT16_MAX) {
        return NULL;
    }
    if (host.size > 2 && host.data[0] == '[' && host.data[host.size - 1] == ']') {
        host = (struct slice){host.data + 1, host.size - 2};
    }
    *port = (int)number;
    return memory_printf("%.*s", SLICE_ARGS(host));
}

/* Takes the next word of a list off `*at`, without the slashes at its end. Null after the last. */
static struct slice list_take_word(const char **at)
{
    static const char separators[] = ", \t\n";
    *at += strspn(*at, separators);
    struct slice word = {*at, strcspn(*at, separators)};
    *at += word.size;
    while (word.size > 1 && word.data[word.size - 1] == '/') {
        word.size--;
    }
    return word.size > 0 ? word : SLICE_NULL;
}

static bool config_add_service(struct pulsar_config *config, struct slice word, struct error *err)
{
    bool is_tls = ascii_starts_with(word, SLICE("pulsar+ssl://"));
    size_t skipped = is_tls                                        ? strlen("pulsar+ssl://")
                     : ascii_starts_with(word, SLICE("pulsar://")) ? strlen("pulsar://")
                                                                   : 0;
    if (skipped > 0 && config->services.count > 0 && is_tls != config->is_tls) {
        return FAIL(err, ERROR_INVALID, "the addresses mix pulsar:// and pulsar+ssl://; use one");
    }
    config->is_tls = skipped > 0 ? is_tls : config->is_tls;
    word = (struct slice){word.data + skipped, word.size - skipped};
    bool has_port = memchr(word.data, ':', word.size) && word.data[word.size - 1] != ']';
    char *address = has_port ? memory_printf("%.*s", SLICE_ARGS(word))
                             : memory_printf("%.*s:%d", SLICE_ARGS(word),
                                             config->is_tls ? TLS_PORT : PLAIN_PORT);
    char *host = pulsar_address_split(slice_of(address), &(int){0});
    bool ok = host && !strpbrk(host, "/@?");
    properties_set(&config->services, address, "");
    free(host);
    free(address);
    return ok || FAIL(err, ERROR_INVALID, "a Pulsar address looks like pulsar://HOST:6650");
}

static bool config_add_admin(struct pulsar_config *config, struct slice word, struct error *err)
{
    struct buffer url = {0};
    bool ok = http_url_origin(word, &url, err);
    if (ok && memchr(word.data, '@', word.size)) {
        ok = FAIL(err, ERROR_INVALID, "it cannot hold a login; give a token or a certificate");
    }
    if (ok && ascii_ends_with(word, SLICE("/admin/v2"))) {
        ok = FAIL(err, ERROR_INVALID, "leave /admin/v2 off its end");
    }
    url.size = 0;
    buffer_append(&url, word);
    properties_set(&config->admins, buffer_string(&url), "");
    buffer_free(&url);
    if (!ok) {
        error_wrap(err, "the admin API's URL");
    }
    return ok;
}

static bool config_read_addresses(struct pulsar_config *config, const char *services,
                                  const char *admins, struct error *err)
{
    for (struct slice word; (word = list_take_word(&services)).data;) {
        if (!config_add_service(config, word, err)) {
            return false;
        }
    }
    for (struct slice word; admins && (word = list_take_word(&admins)).data;) {
        if (!config_add_admin(config, word, err)) {
            return false;
        }
    }
    return config->admins.count > 0 ||
           FAIL(err, ERROR_INVALID,
                "Pulsar needs the URL of its admin API too; add --pulsar-admin http://HOST:8080");
}

/* ---- Logging in ---- */

/* It has to fit in an HTTP header. */
static bool token_check(struct slice token, struct error *err)
{
    bool is_word = token.size > 0;
    for (size_t i = 0; i < token.size; i++) {
        is_word = is_word && isgraph((unsigned char)token.data[i]);
    }
    return is_word ||
           FAIL(err, ERROR_INVALID,
                "the token must be one word in ASCII, as `pulsar tokens create` prints it");
}

static bool config_read_token_file(struct pulsar_config *config, struct error *err)
{
    struct buffer token = {0};
    bool ok = file_read_value(config->token_file, &token, err);
    while (token.size > 0 && isspace((unsigned char)token.data[token.size - 1])) {
        token.size--;
    }
    if (ok && !token_check(buffer_slice(&token), err)) {
        error_wrap(err, "%s", config->token_file);
        ok = false;
    }
    buffer_free(ok ? &config->token : &token);
    config->token = ok ? token : config->token;
    return ok;
}

struct slice pulsar_config_token(struct pulsar_config *config)
{
    struct error ignored; /* It may be halfway through being replaced. */
    if (config->token_file) {
        (void)config_read_token_file(config, &ignored);
    }
    return config->token.size > 0 ? buffer_slice(&config->token) : SLICE_NULL;
}

/* NULL for an empty one. */
static const char *property_given(const struct properties *properties, const char *name)
{
    const char *value = properties_get(properties, name);
    return value && *value ? value : NULL;
}

static bool config_read_login(struct pulsar_config *config, const struct properties *properties,
                              struct error *err)
{
    struct tls_files *tls = &config->tls;
    tls->ca_file = properties_get(properties, "pulsar-ca-file");
    tls->cert_file = properties_get(properties, "pulsar-cert-file");
    tls->key_file = properties_get(properties, "pulsar-key-file");
    config->token_file = property_given(properties, "pulsar-token-file");
    struct slice token = slice_of(property_given(properties, "pulsar-token"));
    buffer_append(&config->token, token);
    if ((tls->cert_file == NULL) != (tls->key_file == NULL)) {
        return FAIL(err, ERROR_INVALID, "a client certificate and its key go together; give both");
    }
    if ((tls->cert_file || tls->ca_file) && !config->is_tls) {
        return FAIL(err, ERROR_INVALID,
                    "certificates are given, but pulsar:// has no TLS; use pulsar+ssl://");
    }
    return (token.data == NULL || token_check(token, err)) &&
           (config->token_file == NULL || config_read_token_file(config, err)) &&
           ((tls->cert_file == NULL && tls->ca_file == NULL) || tls_files_check(tls, err));
}

/* ---- The whole ---- */

static int64_t number_or(const struct properties *properties, const char *name, int64_t fallback)
{
    int64_t number = 0;
    return text_to_integer(slice_of(properties_get(properties, name)), &number) ? number : fallback;
}

static bool namespace_check(const char *namespace, struct error *err)
{
    char *topic = memory_printf("%s/a", namespace);
    bool ok = strchr(namespace, ':') == NULL && topic_path_check(slice_of(topic), err);
    free(topic);
    return ok || FAIL(err, ERROR_INVALID,
                      "--pulsar-namespace must be TENANT/NAMESPACE, such as public/default");
}

bool pulsar_config_read(struct pulsar_config *config, const struct settings *settings,
                        struct error *err)
{
    const struct properties *properties = &settings->properties;
    const char *codec = properties_get(properties, "compression.type");
    *config = (struct pulsar_config){
        .namespace = settings->pulsar_namespace ? settings->pulsar_namespace : "public/default",
        .batch_records_max = number_or(properties, "batch.num.messages", BATCH_RECORDS),
        .batch_bytes_max = number_or(properties, "batch.size", BATCH_BYTES),
        .linger_ms = number_or(properties, "linger.ms", 0),
    };
    return config_read_addresses(config, settings->brokers,
                                 properties_get(properties, "pulsar-admin"), err) &&
           namespace_check(config->namespace, err) && config_read_login(config, properties, err) &&
           (codec == NULL || codec_read(codec, &config->codec, err));
}

void pulsar_config_free(struct pulsar_config *config)
{
    properties_free(&config->services);
    properties_free(&config->admins);
    buffer_free(&config->token);
}
