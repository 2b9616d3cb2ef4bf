/* Every signal is blocked from the thread's first instruction. */
#include "base/thread.h"

#include <signal.h>

#include "base/check.h"

int thread_start(pthread_t *thread, void *(*run)(void *data), void *data)
{
    pthread_attr_t attributes;
    sigset_t all;
    CHECK(sigfillset(&all) == 0 && pthread_attr_init(&attributes) == 0 &&
          pthread_attr_setsigmask_np(&attributes, &all) == 0);
    int status = pthread_create(thread, &attributes, run, data);
    pthread_attr_destroy(&attributes);
    return status;
}
