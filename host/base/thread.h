/* Starts threads that leave signals to the loop's. */
#pragma once

#include <pthread.h>

/* As pthread_create(), which gives the result. */
int thread_start(pthread_t *thread, void *(*run)(void *data), void *data);
