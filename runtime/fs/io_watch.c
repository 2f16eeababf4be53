#include "runtime/fs/io_watch.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "oarlock/job.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

/* Calls beyond this many at once go unwatched. */
#define MAX_CALLS 64

typedef struct open_call {
    uint64_t stamp; /* of its last sign of life; 0 for a free slot */
    pthread_t thread;
    int descriptor;
    char action[32], path[512];
} open_call;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static open_call calls[MAX_CALLS];
static uint64_t stamps, finished;
static _Thread_local int depth;
static _Thread_local bool is_routine;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void release_lock(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child must not inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void hold_lock_over_forks(void) {
    pthread_atfork(take_lock, release_lock, release_lock);
}

static bool is_own(const open_call *call) {
    return call->stamp && pthread_equal(call->thread, pthread_self());
}

/* The caller holds the lock. */
static void renew_own_calls(const open_call *except) {
    for (open_call *call = calls; depth > 0 && call < calls + MAX_CALLS; call++)
        if (call != except && is_own(call))
            call->stamp = ++stamps;
}

int olk_io_begin(const char *action, const char *path, int descriptor) {
    int ticket = 0;
    pthread_mutex_lock(&lock);
    while (ticket < MAX_CALLS && calls[ticket].stamp)
        ticket++;
    if (ticket < MAX_CALLS) {
        open_call *call = &calls[ticket];
        call->stamp = ++stamps;
        call->thread = pthread_self();
        call->descriptor = descriptor;
        olk_copy_path_end(call->action, sizeof call->action, action ? action : "use");
        olk_copy_path_end(call->path, sizeof call->path, path);
        /* Renewing the outer calls makes the innermost one the oldest, and so the one that a timeout names.
         */
        renew_own_calls(call);
        depth++;
    }
    pthread_mutex_unlock(&lock);
    return ticket;
}

void olk_io_end(int ticket) {
    int code = errno;
    pthread_mutex_lock(&lock);
    if (ticket >= 0 && ticket < MAX_CALLS && is_own(&calls[ticket])) {
        calls[ticket].stamp = 0;
        if (!is_routine)
            finished++;
        depth--;
        renew_own_calls(NULL);
    }
    pthread_mutex_unlock(&lock);
    errno = code;
}

void olk_io_renew(void) {
    if (depth == 0)
        return;
    pthread_mutex_lock(&lock);
    renew_own_calls(NULL);
    pthread_mutex_unlock(&lock);
}

void olk_io_set_routine(bool routine) {
    is_routine = routine;
}

/* The caller holds the lock. Returns a free slot if no call is open. */
static const open_call *oldest_call(void) {
    const open_call *oldest = calls;
    for (const open_call *call = calls; call < calls + MAX_CALLS; call++)
        if (call->stamp && (!oldest->stamp || call->stamp < oldest->stamp))
            oldest = call;
    return oldest;
}

void olk_io_watch_update(olk_io_watch *watch, double now) {
    pthread_mutex_lock(&lock);
    if (watch->finished != finished) {
        watch->finished = finished;
        watch->finished_at = now;
    }
    uint64_t oldest = oldest_call()->stamp;
    pthread_mutex_unlock(&lock);
    if (watch->oldest != oldest) {
        watch->oldest = oldest;
        watch->oldest_since = now;
    }
}

bool olk_io_watch_is_active(const olk_io_watch *watch, double now, double seconds) {
    return watch->oldest || (watch->finished && now - watch->finished_at < seconds);
}

/* The kernel answers this from memory, whatever has become of the file's disk. */
static void name_descriptor(int descriptor, char *name, size_t size) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, name, size - 1);
    if (length > 0)
        name[length] = '\0';
    else
        snprintf(name, size, "descriptor %d", descriptor);
}

static bool is_pipe_or_terminal(const char *name) {
    static const char *const starts[] = {"pipe:", "socket:", "/dev/pts/", "/dev/tty"};
    for (int i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

bool olk_io_watch_is_stuck(const olk_io_watch *watch, double now, double limit, bool alone,
                           olk_error *error) {
    if (!watch->oldest || now - watch->oldest_since < limit)
        return false;
    pthread_mutex_lock(&lock);
    open_call call = *oldest_call();
    pthread_mutex_unlock(&lock);
    if (call.stamp != watch->oldest)
        return false;
    if (!call.path[0])
        name_descriptor(call.descriptor, call.path, sizeof call.path);
    bool is_stream = is_pipe_or_terminal(call.path);
    if (is_stream && alone)
        return false;
    static const char *const standard[] = {"standard input, ", "standard output, ", "standard error, "};
    olk_error_set(error, OLK_ERROR_TIMEOUT,
                  "a call to %s %s%s has not returned for %g s: %s. If it is only slow, set "
                  "OARLOCK_IO_TIMEOUT to more seconds",
                  call.action, (unsigned)call.descriptor <= STDERR_FILENO ? standard[call.descriptor] : "",
                  call.path, limit,
                  is_stream ? "the terminal is paused, or the other end of the pipe has stopped"
                            : "its disk or file server does not answer");
    return true;
}
