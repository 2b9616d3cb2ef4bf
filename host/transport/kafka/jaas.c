/* Reads the one JAAS entry that a Kafka client takes. */
#include "transport/kafka/jaas.h"

#include "base/buffer.h"

#define BLANKS " \t\r\n"

/* Reads a bare word or a quoted string, and the blanks after it. False if there is neither. */
static bool jaas_read_token(const char **cursor, struct buffer *token)
{
    const char *at = *cursor;
    token->size = 0;
    if (*at == '"' || *at == '\'') {
        char quote = *at++;
        for (; *at != quote; at++) {
            at += *at == '\\';
            if (*at == '\0') {
                return false;
            }
            buffer_append_byte(token, *at);
        }
        at++;
    } else {
        buffer_append(token, (struct slice){at, strcspn(at, BLANKS "=;")});
        at += token->size;
    }
    bool found = at != *cursor;
    *cursor = at + strspn(at, BLANKS);
    return found;
}

static bool jaas_read_sign(const char **cursor, char sign)
{
    if (**cursor != sign) {
        return false;
    }
    *cursor += 1 + strspn(*cursor + 1, BLANKS);
    return true;
}

static bool jaas_parse(const char *text, struct buffer *module, struct properties *options)
{
    struct buffer name = {0};
    struct buffer value = {0};
    const char *at = text + strspn(text, BLANKS);
    bool ok = jaas_read_token(&at, module) && jaas_read_token(&at, &value); /* "required" */
    while (ok && *at != '\0' && !jaas_read_sign(&at, ';')) {
        ok =
            jaas_read_token(&at, &name) && jaas_read_sign(&at, '=') && jaas_read_token(&at, &value);
        if (ok) {
            properties_set(options, buffer_string(&name), buffer_string(&value));
        }
    }
    buffer_free(&name);
    buffer_free(&value);
    return ok && *at == '\0';
}

bool jaas_translate(struct properties *properties, const char *text, struct error *err)
{
    struct buffer module = {0};
    struct properties options = {0};
    bool parsed = jaas_parse(text, &module, &options);
    const char *username = properties_get(&options, "username");
    const char *password = properties_get(&options, "password");
    const char *class_name = buffer_string(&module);

    bool ok = false;
    if (parsed && !strstr(class_name, "PlainLoginModule") &&
        !strstr(class_name, "ScramLoginModule")) {
        error_set(err, ERROR_INVALID,
                  "sasl.jaas.config is understood only for PLAIN and SCRAM; use the "
                  "sasl.oauthbearer.* or sasl.kerberos.* properties instead");
    } else if (!parsed || !username || !password || options.count != 2) {
        error_set(err, ERROR_INVALID,
                  "sasl.jaas.config must read: LoginModule required username=\"...\" "
                  "password=\"...\"; or set sasl.username and sasl.password instead");
    } else {
        properties_set(properties, "sasl.username", username);
        properties_set(properties, "sasl.password", password);
        ok = true;
    }
    properties_free(&options);
    buffer_free(&module);
    return ok;
}
