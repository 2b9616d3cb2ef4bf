/* Where settings come from, and that a worker gets them whole. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/invocation.h"

static const struct command run = {
    .name = "run", .id = COMMAND_RUN, .operand = "DIR", .many_operands = true};
static const struct command tail = {.name = "tail", .id = COMMAND_TAIL, .operand = "TOPIC"};
static const struct command publish = {
    .name = "publish", .id = COMMAND_PUBLISH, .operand = "TOPIC"};

#define PARSE(command, ...) parse(&(command), (const char *const[]){__VA_ARGS__, NULL})

static struct invocation parse(const struct command *command, const char *const *words)
{
    struct invocation invocation;
    struct error err;
    if (!invocation_parse(&invocation, command, words, &err)) {
        fail_msg("%s", err.message);
    }
    return invocation;
}

static int clear_environment(void **state)
{
    (void)state;
    /* Only neap's variables go: cmocka reads its own while the tests run. */
    for (char **entry = environ; *entry;) {
        char name[128];
        if (sscanf(*entry, "%127[^=]", name) == 1 && strncmp(name, "NEAP_", 5) == 0) {
            unsetenv(name);
            entry = environ;
        } else {
            entry++;
        }
    }
    return setenv("NEAP_LOG_FORMAT", "json", true);
}

static void test_unset_options_have_their_defaults(void **state)
{
    (void)state;
    struct invocation host = PARSE(run, "a", "--schedules-topic=s", "--", "--b");
    assert_int_equal(host.operand_count, 2);
    assert_string_equal(host.operands[1], "--b");
    assert_null(host.settings.brokers);
    assert_null(host.settings.admin);
    assert_true(host.settings.create_topics);
    assert_int_equal(host.settings.drain_timeout_ms, 25000);
    assert_int_equal(host.settings.log_level, LOG_INFO);
    assert_int_equal(host.settings.replication_factor, 0);
    assert_string_equal(host.settings.scheduler_group, "neap.scheduler.s");
    invocation_free(&host);

    setenv("NEAP_WORKERS", "not for tail", true);
    struct invocation client = PARSE(tail, "t", "--exit", "--count", "3");
    assert_string_equal(client.settings.brokers, "127.0.0.1:9092");
    assert_int_equal(client.settings.publish_timeout_ms, 10000);
    assert_int_equal(client.arguments.count, 2);
    assert_string_equal(properties_get(&client.arguments, "exit"), "true");
    assert_string_equal(properties_get(&client.arguments, "count"), "3");
    invocation_free(&client);
}

static void test_a_flag_beats_a_variable_and_an_empty_variable_is_unset(void **state)
{
    (void)state;
    setenv("NEAP_WORKERS", "2", true);
    setenv("NEAP_ROLE", "scheduler", true);
    setenv("NEAP_SOURCE", "", true);
    setenv("NEAP_NO_CREATE_TOPICS", "1", true);
    struct invocation host = PARSE(run, "--workers", "9", "dir", "--workers=3");
    assert_int_equal(host.settings.workers, 3);
    assert_int_equal(host.settings.role, ROLE_SCHEDULER);
    assert_string_equal(host.settings.source, "neap");
    assert_false(host.settings.create_topics);
    invocation_free(&host);

    setenv("NEAP_FILE", "event.json", true);
    struct invocation client = PARSE(publish, "t", "--type", "t", "--data", "-1");
    assert_string_equal(properties_get(&client.arguments, "data"), "-1");
    assert_null(properties_get(&client.arguments, "file"));
    invocation_free(&client);
}

static void assert_brokers(struct invocation invocation, const char *expected)
{
    assert_string_equal(invocation.settings.brokers, expected);
    assert_null(properties_get(&invocation.settings.properties, "bootstrap.servers"));
    invocation_free(&invocation);
}

static void test_bootstrap_servers_counts_as_brokers(void **state)
{
    (void)state;
    setenv("NEAP_KAFKA_BOOTSTRAP_SERVERS", "property-variable", true);
    assert_brokers(PARSE(tail, "t"), "property-variable");
    setenv("NEAP_BROKERS", "variable", true);
    assert_brokers(PARSE(tail, "t"), "variable");
    assert_brokers(PARSE(tail, "t", "-Xbootstrap.servers=property"), "property");
    assert_brokers(PARSE(tail, "t", "-bflag", "-X", "bootstrap.servers=property"), "flag");
}

static void test_settings_reach_a_worker_unchanged(void **state)
{
    (void)state;
    struct invocation host = PARSE(run, "dir", "-b", "b:1", "--role", "handlers", "-X",
                                   "sasl.password=\xff\n\"", "--history-retention", "400d");
    yyjson_mut_doc *sent = yyjson_mut_doc_new(NULL);
    yyjson_doc *received = yyjson_mut_val_imut_copy(settings_to_json(&host.settings, sent), NULL);
    struct settings copy;
    settings_from_json(&copy, yyjson_doc_get_root(received));

    assert_string_equal(copy.brokers, "b:1");
    assert_null(copy.admin);
    assert_int_equal(copy.role, ROLE_HANDLERS);
    assert_true(copy.create_topics);
    assert_int_equal(copy.history_retention_ms, INT64_C(400) * 24 * 60 * 60 * 1000);
    assert_string_equal(properties_get(&copy.properties, "sasl.password"), "\xff\n\"");

    settings_free(&copy);
    yyjson_doc_free(received);
    yyjson_mut_doc_free(sent);
    invocation_free(&host);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_unset_options_have_their_defaults, clear_environment),
        cmocka_unit_test_setup(test_a_flag_beats_a_variable_and_an_empty_variable_is_unset,
                               clear_environment),
        cmocka_unit_test_setup(test_bootstrap_servers_counts_as_brokers, clear_environment),
        cmocka_unit_test_setup(test_settings_reach_a_worker_unchanged, clear_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
