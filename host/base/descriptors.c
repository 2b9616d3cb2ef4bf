/* The kernel always gives out the lowest free number, so a new descriptor shows how many are left.
 */
#include "base/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"

enum {
    DESCRIPTORS_RESERVE = 8, /* Those of a client that failed to open are free again by now. */
    DESCRIPTORS_LOG_INTERVAL_S = 60,
};

void descriptors_raise_limit(void)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

int64_t descriptors_limit(void)
{
    return sysconf(_SC_OPEN_MAX);
}

static bool descriptors_are_scarce(void)
{
    int fds[DESCRIPTORS_RESERVE];
    size_t count = 0;
    while (count < COUNT_OF(fds) && (fds[count] = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0) {
        count++;
    }
    for (size_t i = 0; i < count; i++) {
        close(fds[i]);
    }
    return count < COUNT_OF(fds);
}

void descriptors_review(void)
{
    static time_t quiet_until_s;
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    if (now.tv_sec >= quiet_until_s && descriptors_are_scarce()) {
        quiet_until_s = now.tv_sec + DESCRIPTORS_LOG_INTERVAL_S;
        LOG(LOG_ERROR,
            "out of file descriptors; raise the hard limit on open files (ulimit -Hn, systemd's "
            "LimitNOFILE or Docker's --ulimit nofile)",
            log_integer("limit", descriptors_limit()));
    }
}
