/* Helpers for the library's background threads. */
#ifndef OLK_RUNTIME_CORE_THREAD_H
#define OLK_RUNTIME_CORE_THREAD_H

#include <pthread.h>

/* Works like pthread_create, but the thread blocks all signals, since those belong to the program. Returns an
 * errno value. */
int olk_thread_start(pthread_t *thread, void *(*run)(void *), void *context);

/* Returns the time `seconds` from now on CLOCK_MONOTONIC, for a timed wait on a condition variable. */
struct timespec olk_thread_deadline(double seconds);

#endif
