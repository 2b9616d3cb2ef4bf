/* The HTTP client while a name server does not answer. tests/integration/net/http_spec.lua has the
 * rest. */
#include <netdb.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "net/http.h"

enum { HANG_SECONDS_MAX = 60 };

static uv_sem_t lookup_began;
static uv_sem_t lookup_may_end;

/* libcurl finds this one first, so no question leaves the process. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **results)
{
    (void)name;
    (void)service;
    (void)hints;
    (void)results;
    uv_sem_post(&lookup_began);
    uv_sem_wait(&lookup_may_end);
    uv_sem_post(&lookup_may_end); /* Once one may end, all may. */
    return EAI_NONAME;
}

struct outcome {
    struct loop *loop;
    struct error err;
};

static void on_done(void *data, const struct http_response *response, const struct error *err)
{
    struct outcome *outcome = data;
    assert_null(response);
    outcome->err = *err;
    loop_stop(outcome->loop);
}

static void test_a_stuck_lookup_holds_up_neither_the_loop_nor_the_end_of_its_call(void **state)
{
    (void)state;
    struct outcome outcome = {.loop = loop_new()};
    struct http_pool *pool = http_pool_new(outcome.loop);
    struct http_request request = {
        .method = "GET",
        .url = "http://stuck.test/",
        .connect_timeout_ms = 600000,
        .timeout_ms = 200,
    };
    http_call_start(pool, &request, on_done, &outcome);
    loop_run(outcome.loop);
    assert_string_equal(outcome.err.message, "timed out after 0.2s");
    uv_sem_wait(&lookup_began);

    /* Lookups may now end, and the second call hears of it. */
    uv_sem_post(&lookup_may_end);
    request.timeout_ms = 600000;
    http_call_start(pool, &request, on_done, &outcome);
    loop_run(outcome.loop);
    assert_non_null(strstr(outcome.err.message, "resolve host"));

    http_pool_free(pool);
    loop_free(outcome.loop);
}

int main(void)
{
    alarm(HANG_SECONDS_MAX);
    CHECK(setenv("no_proxy", "*", true) == 0);
    CHECK(uv_sem_init(&lookup_began, 0) == 0 && uv_sem_init(&lookup_may_end, 0) == 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stuck_lookup_holds_up_neither_the_loop_nor_the_end_of_its_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
