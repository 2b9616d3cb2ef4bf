/* How many processors this process may really use. */
#pragma once

#include <stdint.h>

/* The smaller of its affinity and its control group's quota. At least 1. */
int64_t cpus_available(void);

/* The tightest quota, rounded up, on the way from the control group that `membership` names (the
 * text of /proc/self/cgroup) to the top of the hierarchy mounted at `root`. INT64_MAX if none. */
int64_t cpus_quota(const char *root, const char *membership);
