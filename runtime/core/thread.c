/* Starts background threads, and gives them deadlines to sleep until. */
#include "runtime/core/thread.h"

#include <math.h>
#include <signal.h>

#include "runtime/core/wait.h"

int olk_thread_start(pthread_t *thread, void *(*run)(void *), void *context) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

struct timespec olk_thread_deadline(double seconds) {
    double end = olk_now() + seconds;
    return (struct timespec){.tv_sec = (time_t)end, .tv_nsec = (long)(1e9 * (end - floor(end)))};
}
