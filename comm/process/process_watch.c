/* The process watch's thread, which checks the current waits against their timeouts ten times a second. */
#include "comm/process/process_watch.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "comm/process/launcher.h"
#include "oarlock/job.h"
#include "runtime/core/error.h"
#include "runtime/core/thread.h"
#include "runtime/core/wait.h"
#include "runtime/fs/io_watch.h"

#define TICK_SECONDS 0.1

/* Two ranks report a hang, since one of them may be the frozen one. The others wait LATER_SECONDS more, by
 * which time the launcher has usually ended them. */
#define REPORTING_RANKS 2
#define LATER_SECONDS 3.0
#define FINALIZE_SECONDS 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool started;
    int rank, ranks, monitors;
    double timeout;
    bool timeout_is_set;
    olk_timeouts timeouts;
    double clock, since, call_since;
    olk_process_wait wait, call;
    int calls;
    bool announced; /* the overdue last wait has been reported */
    bool has_timers;
    timer_t waker, killer;
    olk_io_watch io;
} process;

void olk_print_fatal_error(const olk_error *error) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    alarm(2);
    dprintf(STDERR_FILENO, "oarlock: %s\n", text);
    alarm(0);
}

static void report(olk_error *error, const char *op) {
    char host[sizeof error->host] = "";
    gethostname(host, sizeof host - 1);
    olk_error_locate(error, &(olk_origin){.op = op}, process.rank, host, 0);
    olk_print_fatal_error(error);
}

static void *run_finalize(void *unused) {
    olk_launcher_send_finalize();
    return unused;
}

/* This uses a thread of its own, since whatever has hung may block the message too. */
static void send_finalize(void) {
    pthread_t thread;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += FINALIZE_SECONDS;
    if (olk_thread_start(&thread, run_finalize, NULL) == 0)
        pthread_timedjoin_np(thread, NULL, &until);
}

/* Unlike fflush, glibc's fcloseall writes out the streams as exit does, with no wait for their locks. */
static _Noreturn void end_process(const olk_process_wait *wait) {
    alarm(2);
    fcloseall();
    alarm(0);
    if (wait->is_last)
        send_finalize();
    _exit(wait->status);
}

static void check_wait(const olk_process_wait *wait, double since) {
    double limit = wait->is_start ? process.timeouts.mpi_start : process.timeouts.mpi;
    double late = process.clock - since - limit;
    bool reports = process.rank < REPORTING_RANKS;
    olk_error error;
    if (!wait->op || late < 0)
        return;
    if (!wait->is_last && (reports || late >= LATER_SECONDS)) {
        olk_error_set(&error, OLK_ERROR_TIMEOUT,
                      "this rank has waited for %g s: %s. If it is only slow, raise the timeout or set "
                      "OARLOCK_MPI_TIMEOUT to more seconds",
                      limit, wait->cause);
        report(&error, wait->op);
        end_process(wait);
    }
    if (wait->is_last && reports && !process.announced) {
        olk_error_set(&error, OLK_ERROR_TIMEOUT,
                      "this rank has waited for %g s: %s. All ranks had finished their work, so it ends with "
                      "its own status, %d",
                      limit, wait->cause, wait->status);
        report(&error, wait->op);
        process.announced = true;
    }
    if (late >= LATER_SECONDS)
        end_process(wait);
}

static void check_file_calls(double limit) {
    olk_error error;
    olk_io_watch_update(&process.io, process.clock);
    if (process.monitors > 0 ||
        !olk_io_watch_is_stuck(&process.io, process.clock, limit, process.ranks == 1, &error))
        return;
    report(&error, "");
    _exit(1);
}

static void *run(void *unused) {
    for (double woke_at = olk_now();;) {
        nanosleep(&(struct timespec){.tv_nsec = (long)(TICK_SECONDS * 1e9)}, NULL);
        pthread_mutex_lock(&lock);
        process.clock += olk_seconds_awake(&woke_at);
        check_wait(&process.wait, process.since);
        check_wait(&process.call, process.call_since);
        check_file_calls(process.timeouts.io);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int olk_process_watch_start(int rank, int ranks) {
    pthread_t thread;
    int code = 0;
    pthread_mutex_lock(&lock);
    process.rank = rank;
    process.ranks = ranks;
    process.timeouts = olk_timeouts_for(process.timeout, ranks);
    if (!process.started) {
        code = olk_thread_start(&thread, run, NULL);
        process.started = code == 0 && pthread_detach(thread) == 0;
    }
    pthread_mutex_unlock(&lock);
    return code;
}

void olk_world_set_timeout(double seconds) {
    pthread_mutex_lock(&lock);
    process.timeout = seconds;
    process.timeout_is_set = true;
    process.timeouts = olk_timeouts_for(process.timeout, process.ranks);
    pthread_mutex_unlock(&lock);
}

void olk_process_watch_follow(double timeout) {
    pthread_mutex_lock(&lock);
    if (!process.timeout_is_set)
        process.timeout = timeout;
    process.timeouts = olk_timeouts_for(process.timeout, process.ranks);
    pthread_mutex_unlock(&lock);
}

olk_timeouts olk_process_timeouts(void) {
    pthread_mutex_lock(&lock);
    olk_timeouts timeouts = process.timeouts;
    pthread_mutex_unlock(&lock);
    return timeouts;
}

void olk_process_count_monitor(int change) {
    pthread_mutex_lock(&lock);
    process.monitors += change;
    pthread_mutex_unlock(&lock);
}

bool olk_process_has_monitor(void) {
    pthread_mutex_lock(&lock);
    bool has = process.monitors > 0;
    pthread_mutex_unlock(&lock);
    return has;
}

static bool create_timer(timer_t *timer, int signal) {
    return timer_create(CLOCK_MONOTONIC,
                        &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal}, timer) == 0;
}

static void set_timer(timer_t timer, double seconds) {
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = (time_t)fmin(seconds, INT32_MAX)}, NULL);
}

/* A stopped process cannot end itself, and once the other ranks have finalized no launcher will end it. One
 * kernel timer therefore sends it SIGCONT before the others give up, so that the job can still end cleanly. A
 * second timer kills it if it is still there long after that. */
static void set_timers(double limit) {
    if (!process.has_timers)
        process.has_timers = create_timer(&process.waker, SIGCONT) && create_timer(&process.killer, SIGKILL);
    if (!process.has_timers)
        return;
    set_timer(process.waker, limit + LATER_SECONDS / 2);
    set_timer(process.killer, 2 * (limit + LATER_SECONDS) + FINALIZE_SECONDS);
}

olk_process_wait olk_process_watch(olk_process_wait wait) {
    pthread_mutex_lock(&lock);
    olk_process_wait before = process.wait;
    process.wait = wait;
    process.since = process.clock;
    if (wait.is_last || process.has_timers)
        set_timers(wait.is_last ? process.timeouts.mpi : INFINITY);
    pthread_mutex_unlock(&lock);
    return before;
}

void olk_process_enter_mpi(const char *function) {
    pthread_mutex_lock(&lock);
    process.calls++;
    process.call = (olk_process_wait){.op = function, .cause = OLK_MPI_HANG, .status = 1};
    process.call_since = process.clock;
    pthread_mutex_unlock(&lock);
}

void olk_process_leave_mpi(void) {
    pthread_mutex_lock(&lock);
    if (--process.calls == 0)
        process.call.op = NULL;
    pthread_mutex_unlock(&lock);
}
