/* The lifeline's thread, and the barrier at exit.
 *
 * The lifeline's messages are empty and use MPI's synchronous mode, so a ping needs no answer: its delivery
 * shows that the peer is alive. */
#include "comm/process/lifeline.h"

#include <math.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "comm/mpi/drain.h"
#include "comm/process/process_watch.h"
#include "runtime/core/thread.h"
#include "runtime/core/wait.h"
#include "runtime/fs/io_watch.h"

#define POLL_SECONDS 0.1
#define SECONDS_BETWEEN_PINGS 0.25

/* The news that a rank is busy spreads along a binomial tree. It has tag j on its way to the rank 2^j places
 * on, which forwards it with every lower tag. */
enum {
    BUSY_TAGS = 31,
    PING = BUSY_TAGS,
    TAGS
};

static struct {
    bool is_open, is_serving;
    MPI_Comm comm;
    int rank, ranks;
    MPI_Request sends[TAGS]; /* the main thread sends the ping, and the lifeline's thread the others */
    pthread_t thread;
    _Atomic double busy_at;
} lifeline;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t halted = PTHREAD_COND_INITIALIZER;

/* Returns false, and sends nothing, if the last message with this tag is still in flight. */
static bool send_tag(int tag, int64_t places_on) {
    int is_free = 0;
    MPI_Test(&lifeline.sends[tag], &is_free, MPI_STATUS_IGNORE);
    if (is_free)
        MPI_Issend(NULL, 0, MPI_BYTE, (int)((lifeline.rank + places_on) % lifeline.ranks), tag, lifeline.comm,
                   &lifeline.sends[tag]);
    return is_free;
}

static void spread_busy(int tags) {
    for (int tag = 0; tag < tags && (int64_t)1 << tag < lifeline.ranks; tag++)
        send_tag(tag, (int64_t)1 << tag);
}

static void receive_all(void) {
    for (;;) {
        int arrived = 0;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, lifeline.comm, &arrived, &status);
        if (!arrived)
            return;
        MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, lifeline.comm, MPI_STATUS_IGNORE);
        if (status.MPI_TAG != PING) {
            lifeline.busy_at = olk_now();
            spread_busy(status.MPI_TAG);
        }
    }
}

/* Returns false once the thread is to end. */
static bool sleep_between_polls(void) {
    struct timespec until = olk_thread_deadline(POLL_SECONDS);
    pthread_mutex_lock(&lock);
    if (lifeline.is_serving)
        pthread_cond_clockwait(&halted, &lock, CLOCK_MONOTONIC, &until);
    bool goes_on = lifeline.is_serving;
    pthread_mutex_unlock(&lock);
    return goes_on;
}

static void *serve(void *unused) {
    olk_io_watch io = {0};
    for (double quiet_at = olk_now(); sleep_between_polls();) {
        receive_all();
        double now = olk_now(), interval = fmin(1, olk_process_timeouts().heartbeat / 4);
        olk_io_watch_update(&io, now);
        if (olk_process_has_monitor() || !olk_io_watch_is_active(&io, now, interval / 2)) {
            quiet_at = now;
        } else if (now - quiet_at >= interval) {
            spread_busy(BUSY_TAGS);
            quiet_at = now;
        }
    }
    return unused;
}

olk_status olk_lifeline_open(olk_error *error) {
    MPI_Comm_rank(MPI_COMM_WORLD, &lifeline.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &lifeline.ranks);
    if (lifeline.ranks == 1)
        return OLK_OK;
    olk_process_enter_mpi("MPI_Comm_dup");
    MPI_Comm_dup(MPI_COMM_WORLD, &lifeline.comm);
    olk_process_leave_mpi();
    MPI_Comm_set_errhandler(lifeline.comm, MPI_ERRORS_RETURN);
    for (int tag = 0; tag < TAGS; tag++)
        lifeline.sends[tag] = MPI_REQUEST_NULL;
    lifeline.is_open = true;
    lifeline.is_serving = true;
    int code = olk_thread_start(&lifeline.thread, serve, NULL);
    if (code == 0)
        return OLK_OK;
    lifeline.is_serving = false;
    return olk_error_set(error, OLK_ERROR_BACKEND, "cannot start a thread: %s", strerror(code));
}

double olk_lifeline_busy_at(void) {
    return lifeline.busy_at;
}

void olk_lifeline_halt(void) {
    pthread_mutex_lock(&lock);
    bool was_serving = lifeline.is_serving;
    lifeline.is_serving = false;
    pthread_cond_signal(&halted);
    pthread_mutex_unlock(&lock);
    if (was_serving)
        pthread_join(lifeline.thread, NULL);
}

/* Naps are short at first, since the ranks usually finish together. */
static void nap(double waited_seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(1e-4 + waited_seconds / 8, 0.01))}, NULL);
}

/* Each rank pings the one before it. The next live rank after a frozen one therefore finds it, as soon as
 * that rank is waiting here too. */
void olk_lifeline_barrier(int status) {
    if (!lifeline.is_open)
        return;
    olk_process_wait wait = {.op = "the end of MPI", .status = status};
    snprintf(wait.cause, sizeof wait.cause, "rank %d has not finished, and is frozen, dead or cut off",
             (lifeline.rank + lifeline.ranks - 1) % lifeline.ranks);
    olk_process_watch(wait);
    MPI_Request barrier;
    MPI_Ibarrier(lifeline.comm, &barrier);
    const double began = olk_now();
    double pinged_at = began;
    for (;;) {
        int all_arrived = 0;
        MPI_Test(&barrier, &all_arrived, MPI_STATUS_IGNORE);
        if (all_arrived)
            return;
        if (olk_now() - pinged_at >= SECONDS_BETWEEN_PINGS && send_tag(PING, lifeline.ranks - 1)) {
            olk_process_watch(wait);
            pinged_at = olk_now();
        }
        nap(olk_now() - began);
    }
}

void olk_lifeline_close(void) {
    if (!lifeline.is_open)
        return;
    lifeline.is_open = false;
    olk_lifeline_halt();
    MPI_Request receive = MPI_REQUEST_NULL;
    olk_drain drain = {.comm = lifeline.comm,
                       .sends = lifeline.sends,
                       .send_count = TAGS,
                       .receives = &receive,
                       .receive_count = 1};
    olk_drain_begin(&drain);
    for (const double began = olk_now(); olk_drain_poll(&drain) != OLK_DONE;)
        nap(olk_now() - began);
    MPI_Comm_free(&lifeline.comm);
}
