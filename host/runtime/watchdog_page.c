/* Makes and maps the page, which is a file with no name. */
#include "runtime/watchdog_page.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static struct watchdog_page unshared;
static const char *noted_group;
static const char *noted_topic;

struct watchdog_page *watchdog_page_own = &unshared;

static struct watchdog_page *watchdog_page_map(int fd)
{
    void *page =
        mmap(NULL, sizeof(struct watchdog_page), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

struct watchdog_page *watchdog_page_new(int *fd, struct error *err)
{
    *fd = memfd_create("neap-vitals", MFD_CLOEXEC);
    bool is_made = *fd >= 0 && ftruncate(*fd, sizeof(struct watchdog_page)) == 0;
    struct watchdog_page *page = is_made ? watchdog_page_map(*fd) : NULL;
    if (page == NULL) {
        error_set(err, ERROR_FAILED, "cannot share memory with a worker: %s", strerror(errno));
        if (*fd >= 0) {
            close(*fd);
        }
    }
    return page;
}

void watchdog_page_free(struct watchdog_page *page)
{
    CHECK(munmap(page, sizeof *page) == 0);
}

bool watchdog_page_attach(int fd)
{
    struct watchdog_page *page = watchdog_page_map(fd);
    if (page) {
        watchdog_page_own = page;
    }
    return page != NULL;
}

void watchdog_page_set_place(const char *group, const struct record *record)
{
    struct place *place = &watchdog_page_own->place;
    if (group != noted_group || record->topic != noted_topic) {
        noted_group = group;
        noted_topic = record->topic;
        *stpncpy(place->group, group, sizeof place->group - 1) = '\0';
        *stpncpy(place->topic, record->topic, sizeof place->topic - 1) = '\0';
    }
    place->partition = record->partition;
    place->offset = record->offset;
}

void watchdog_page_forget_names(void)
{
    noted_group = NULL;
    noted_topic = NULL;
}

void watchdog_page_set_ranges(const struct record_range *ranges, size_t count)
{
    CHECK(count <= WATCHDOG_PAGE_RANGES_MAX);
    memcpy(watchdog_page_own->ranges, ranges, count * sizeof *ranges);
    watchdog_page_own->record_range_count = count;
}

void watchdog_page_wake_sleeper(void)
{
    pid_t sleeper = atomic_exchange(&watchdog_page_own->sleeper, 0);
    if (sleeper > 0) {
        (void)kill(sleeper, WATCHDOG_PAGE_WAKE_SIGNAL);
    }
}
