/* Follows the file that the SASL password came from, so that rotating it needs no restart. */
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/internal.h"

enum { PASSWORD_POLL_MS = 1000 };

/* Returns true if there is a new password. A file that is missing or empty is taken to be in the
 * middle of its replacement, and a pipe has been read already. */
static bool password_read(struct kafka *kafka)
{
    const char *path = kafka->settings->kafka_password_file;
    const char *known = kafka->password.text
                            ? kafka->password.text
                            : properties_get(&kafka->settings->properties, "sasl.password");
    struct stat status;
    struct buffer text = {0};
    struct error ignored;
    bool is_new = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                  file_read_value(path, &text, &ignored) && text.size > 0 &&
                  strcmp(buffer_string(&text), known) != 0;
    if (is_new) {
        free(kafka->password.text);
        kafka->password.text = memory_strdup(buffer_string(&text));
        kafka->password.version++;
    }
    buffer_free(&text);
    return is_new;
}

void password_apply(const struct kafka *kafka, struct client *client)
{
    const char *user = properties_get(&kafka->settings->properties, "sasl.username");
    if (user && client->password_version != kafka->password.version) {
        client->password_version = kafka->password.version;
        rd_kafka_error_destroy(
            rd_kafka_sasl_set_credentials(client->rk, user, kafka->password.text));
    }
}

void password_configure(const struct kafka *kafka, rd_kafka_conf_t *conf)
{
    if (kafka->password.text) {
        client_conf_set(conf, "sasl.password", kafka->password.text);
    }
}

static void password_on_poll(void *data)
{
    struct kafka *kafka = data;
    if (password_read(kafka)) {
        LOG(LOG_INFO, "the Kafka password has changed",
            log_text("file", kafka->settings->kafka_password_file));
        password_apply(kafka, &kafka->producer);
    }
    timer_start_aligned(&kafka->password.poll, PASSWORD_POLL_MS);
}

void password_open(struct kafka *kafka)
{
    timer_init(&kafka->password.poll, kafka->loop, password_on_poll, kafka);
    if (kafka->settings->kafka_password_file) {
        password_read(kafka); /* A worker's settings are as old as its supervisor. */
        timer_start_aligned(&kafka->password.poll, PASSWORD_POLL_MS);
    }
}

void password_close(struct kafka *kafka)
{
    timer_stop(&kafka->password.poll);
    free(kafka->password.text);
    kafka->password.text = NULL;
}
