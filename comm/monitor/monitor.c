/* The monitor's thread, and the functions through which the job's thread talks to it. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "comm/monitor/state.h"
#include "runtime/core/thread.h"
#include "runtime/core/wait.h"

/* MPI's blocking receives spin, so the thread polls instead: seldom while all is well, and often while it has
 * work. */
#define IDLE_POLL_SECONDS 0.01
#define BUSY_POLL_SECONDS 0.0003

#define DEFAULT_GRACE 10.0

double olk_monitor_sleep(olk_monitor *monitor, double seconds, double *woke_at) {
    struct timespec until = olk_thread_deadline(seconds);
    pthread_cond_timedwait(&monitor->wake, &monitor->lock, &until);
    return olk_seconds_awake(woke_at);
}

/* The caller holds the lock. */
static void check_mpi(olk_monitor *monitor, int code) {
    if (code != MPI_SUCCESS)
        olk_detection_raise_fatal(monitor, OLK_ERROR_RANK_LOST,
                                  "MPI cannot reach another rank's monitor (code %d)", code);
}

/* Sends what has been posted and handles one incoming message. Returns whether there was one. The lock is
 * released during the MPI calls. */
static bool exchange_messages(olk_monitor *monitor) {
    if (monitor->ranks == 1)
        return false;
    olk_message message;
    bool arrived;
    pthread_mutex_unlock(&monitor->lock);
    int sent = olk_mailbox_flush(&monitor->mailbox);
    int received = olk_mailbox_receive(&monitor->mailbox, &message, &arrived);
    pthread_mutex_lock(&monitor->lock);
    check_mpi(monitor, sent);
    check_mpi(monitor, received);
    if (!arrived)
        return false;
    if (message.kind <= OLK_MESSAGE_FATAL)
        olk_consensus_receive(monitor, &message);
    else
        olk_detection_receive(monitor, &message);
    return true;
}

static bool is_fatal(const olk_monitor *monitor) {
    return monitor->fatal_state.chosen.kind != OLK_OK;
}

static void end_iteration(olk_monitor *monitor, double seconds) {
    monitor->iterations++;
    monitor->clock += olk_monitor_sleep(monitor, seconds, &monitor->woke_at);
}

/* A liveness probe visits the ranks one by one, so in a large job it must not wait long at each. */
static bool is_busy(const olk_monitor *monitor) {
    if (is_fatal(monitor))
        return !monitor->fatal_state.agreed;
    return monitor->stopping || (monitor->generation.alarmed && !monitor->generation.agreed) ||
           olk_detection_is_probing_liveness(monitor);
}

static void serve(olk_monitor *monitor) {
    while (!monitor->halting && (!monitor->stopping || is_fatal(monitor))) {
        olk_detection_advance(monitor);
        do
            olk_consensus_advance(monitor);
        while (exchange_messages(monitor));
        /* A wake-up that came while the lock was released is lost, but whatever caused it makes this sleep
         * short. */
        end_iteration(monitor, is_busy(monitor) ? BUSY_POLL_SECONDS : IDLE_POLL_SECONDS);
    }
}

static bool drain_mailbox(olk_monitor *monitor) {
    const double start = monitor->clock;
    pthread_mutex_unlock(&monitor->lock);
    olk_mailbox_begin_drain(&monitor->mailbox);
    for (;;) {
        olk_result result = olk_drain_poll(&monitor->mailbox.drain);
        pthread_mutex_lock(&monitor->lock);
        if (result == OLK_DONE || monitor->clock - start >= monitor->timeouts.heartbeat)
            return result == OLK_DONE;
        end_iteration(monitor, BUSY_POLL_SECONDS);
        pthread_mutex_unlock(&monitor->lock);
    }
}

static void *run(void *context) {
    olk_monitor *monitor = context;
    pthread_mutex_lock(&monitor->lock);
    monitor->woke_at = olk_now();
    serve(monitor);
    monitor->stopped = monitor->ranks == 1 || monitor->halting || drain_mailbox(monitor);
    if (!monitor->stopped) {
        olk_detection_raise_fatal(monitor, OLK_ERROR_RANK_LOST,
                                  "a rank fell silent for %g s as the job was ending",
                                  monitor->timeouts.heartbeat);
        monitor->fatal_state.agreed = true;
    }
    pthread_mutex_unlock(&monitor->lock);
    return NULL;
}

olk_timeouts olk_timeouts_of(const olk_job *job) {
    return olk_timeouts_for(job->options.timeout, job->ranks[OLK_AXIS_WORLD]);
}

olk_monitor *olk_monitor_create(const olk_job *job) {
    int rank = job->rank[OLK_AXIS_WORLD], ranks = job->ranks[OLK_AXIS_WORLD];
    olk_monitor *monitor = calloc(1, sizeof *monitor);
    int64_t *sent = calloc((size_t)ranks * OLK_MONITOR_TAGS, sizeof *sent);
    if (!monitor || !sent) {
        free(monitor);
        free(sent);
        return NULL;
    }
    monitor->rank = rank;
    monitor->ranks = ranks;
    snprintf(monitor->host, sizeof monitor->host, "%s", job->host);
    monitor->timeouts = olk_timeouts_of(job);
    monitor->grace = job->options.grace > 0 ? job->options.grace : DEFAULT_GRACE;
    monitor->watch = (olk_watch){.origin = {.op = "olk_job_create"}, .peer = -1, .sent = sent};
    monitor->detector.before =
        (olk_error){.rank = (rank + ranks - 1) % ranks, .host = "unknown", .op = "olk_job_create"};

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&monitor->lock, NULL);
    return monitor;
}

static void end_watchdog(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    monitor->ended = true;
    pthread_cond_broadcast(&monitor->wake);
    pthread_mutex_unlock(&monitor->lock);
    pthread_join(monitor->watchdog, NULL);
}

int olk_monitor_start(olk_monitor *monitor, MPI_Comm comm) {
    olk_mailbox_open(&monitor->mailbox, comm);
    int code = olk_thread_start(&monitor->watchdog, olk_watchdog_run, monitor);
    if (code != 0)
        return code;
    code = olk_thread_start(&monitor->thread, run, monitor);
    if (code != 0) {
        end_watchdog(monitor);
        return code;
    }
    monitor->started = true;
    return 0;
}

void olk_monitor_stop(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    monitor->stopping = true;
    pthread_cond_broadcast(&monitor->wake);
    pthread_mutex_unlock(&monitor->lock);
}

bool olk_monitor_stopped(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    bool stopped = monitor->stopped;
    pthread_mutex_unlock(&monitor->lock);
    return stopped;
}

void olk_monitor_destroy(olk_monitor *monitor) {
    if (monitor->started) {
        pthread_join(monitor->thread, NULL);
        if (monitor->ranks > 1)
            MPI_Comm_free(&monitor->mailbox.comm);
        end_watchdog(monitor);
    }
    pthread_cond_destroy(&monitor->wake);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor->watch.sent);
    free(monitor);
}

void olk_monitor_halt(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    monitor->halting = true;
    pthread_cond_broadcast(&monitor->wake);
    pthread_mutex_unlock(&monitor->lock);
    pthread_join(monitor->thread, NULL);
    if (monitor->mailbox.receive != MPI_REQUEST_NULL) {
        MPI_Cancel(&monitor->mailbox.receive);
        MPI_Request_free(&monitor->mailbox.receive);
    }
    pthread_mutex_lock(&monitor->lock);
    bool fatal = is_fatal(monitor);
    pthread_mutex_unlock(&monitor->lock);
    if (!fatal)
        end_watchdog(monitor);
}

void olk_monitor_raise(olk_monitor *monitor, const olk_error *error) {
    pthread_mutex_lock(&monitor->lock);
    olk_consensus_raise(monitor, error);
    pthread_cond_broadcast(&monitor->wake);
    pthread_mutex_unlock(&monitor->lock);
}

bool olk_monitor_alarmed(const olk_monitor *monitor) {
    return monitor->alarmed;
}

void olk_monitor_consensus(olk_monitor *monitor, olk_consensus *consensus) {
    pthread_mutex_lock(&monitor->lock);
    if (is_fatal(monitor))
        *consensus =
            (olk_consensus){.error = monitor->fatal_state.chosen, .agreed = monitor->fatal_state.agreed};
    else
        *consensus = (olk_consensus){.error = monitor->generation.chosen,
                                     .agreed = monitor->generation.agreed,
                                     .votes_committed = monitor->generation.votes};
    monitor->fatal_state.collected |= monitor->fatal_state.agreed;
    pthread_mutex_unlock(&monitor->lock);
}

int64_t olk_monitor_vote(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    int64_t number = 0;
    if (!monitor->alarmed)
        number = ++monitor->generation.votes;
    pthread_mutex_unlock(&monitor->lock);
    return number;
}

void olk_monitor_next_generation(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    monitor->generation = (olk_generation){.number = monitor->generation.number + 1};
    monitor->alarmed = is_fatal(monitor);
    monitor->watch.peer = -1;
    for (int i = 0; i < monitor->ranks * OLK_MONITOR_TAGS; i++)
        monitor->watch.sent[i] = 0;
    pthread_mutex_unlock(&monitor->lock);
}

void olk_monitor_watch(olk_monitor *monitor, const olk_origin *origin, olk_activity activity, int64_t step) {
    pthread_mutex_lock(&monitor->lock);
    monitor->watch.origin = *origin;
    monitor->watch.activity = activity;
    monitor->watch.step = step;
    monitor->watch.progress++;
    pthread_mutex_unlock(&monitor->lock);
}

void olk_monitor_expect(olk_monitor *monitor, const olk_origin *origin, int peer, int tag, int64_t index) {
    pthread_mutex_lock(&monitor->lock);
    monitor->watch.expecting = *origin;
    monitor->watch.peer = peer;
    monitor->watch.tag = tag;
    monitor->watch.index = index;
    monitor->watch.edges++;
    monitor->watch.progress++;
    pthread_mutex_unlock(&monitor->lock);
}

void olk_monitor_note_progress(olk_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    monitor->watch.progress++;
    pthread_mutex_unlock(&monitor->lock);
}

void olk_monitor_count_sent(olk_monitor *monitor, int peer, int tag) {
    pthread_mutex_lock(&monitor->lock);
    monitor->watch.sent[peer * OLK_MONITOR_TAGS + tag]++;
    pthread_mutex_unlock(&monitor->lock);
}
