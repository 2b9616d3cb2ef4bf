/* What the settings say about a Pulsar cluster: where it is, who we are, and how to write. */
#pragma once

#include "net/stream.h"
#include "runtime/settings.h"
#include "transport/pulsar/compression.h"

/* Borrows from the settings. */
struct pulsar_config {
    bool is_tls;
    struct properties services; /* The names are the brokers' addresses, as "host:port". */
    struct properties admins;   /* The names are URLs, with no slash at the end. */
    const char *namespace;

    struct tls_files tls;
    const char *token_file;
    struct buffer token; /* Empty if there is none. */

    enum pulsar_codec codec;
    int64_t batch_records_max;
    int64_t batch_bytes_max;
    int64_t linger_ms;
};

/* Reads the files that the settings name. Fails with ERROR_INVALID, and must be freed even then. */
bool pulsar_config_read(struct pulsar_config *config, const struct settings *settings,
                        struct error *err);
void pulsar_config_free(struct pulsar_config *config);

/* The token as its file now has it, or as it last did. Null if there is none. */
struct slice pulsar_config_token(struct pulsar_config *config);

/* Splits "host:port" or "[host]:port". The caller frees the host. NULL if it is neither. */
char *pulsar_address_split(struct slice address, int *port);

/* As in struct driver. */
bool pulsar_add_property(struct properties *properties, const char *name, const char *value,
                         bool is_for_sink, struct error *err);
bool pulsar_check_topic_name(struct slice name, struct error *err);
