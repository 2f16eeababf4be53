/* Detects the failures that no call reports: a frozen or unreachable rank, a deadlock, and a rank that never
 * arrives at a collective.
 *
 * Heartbeats travel round the ring of ranks, and are the only steady traffic. A rank that has waited for a
 * while sends a deadlock probe along the wait-for graph; if the probe comes back, the ranks wait in a cycle.
 * A rank that has waited for the whole timeout sends a liveness probe round the ring, and each rank on the
 * way checks whether it has itself stopped making progress. A rank inside a file call counts as working,
 * until the longer timeout for file calls expires. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "comm/monitor/state.h"
#include "runtime/core/error.h"

static int next_rank(const olk_monitor *monitor) {
    return (monitor->rank + 1) % monitor->ranks;
}

static double seconds_without_progress(const olk_monitor *monitor) {
    return monitor->clock - monitor->detector.progress_at;
}

static bool is_waiting(const olk_monitor *monitor) {
    return monitor->watch.activity == OLK_WAITING;
}

static bool is_overdue(const olk_monitor *monitor) {
    return seconds_without_progress(monitor) >= monitor->timeouts.silence;
}

/* File calls count as work here but not in is_overdue, because a waiting rank must still send its liveness
 * probes. */
static bool is_working(const olk_monitor *monitor) {
    return !is_overdue(monitor) ||
           olk_io_watch_is_active(&monitor->detector.io, monitor->clock, monitor->timeouts.silence);
}

/* Returns a record that holds no error, only this rank's name and its last call. */
static olk_error current_location(const olk_monitor *monitor) {
    olk_error record = {0};
    olk_error_locate(&record, &monitor->watch.origin, monitor->rank, monitor->host, monitor->watch.step);
    return record;
}

void olk_detection_raise_fatal(olk_monitor *monitor, olk_status kind, const char *format, ...) {
    olk_error error = current_location(monitor);
    error.kind = kind;
    error.fatal = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    olk_consensus_raise(monitor, &error);
}

#define CALL_TEXT(record) OLK_CALL_TEXT((record).op, (record).file, (record).line)

static void report_lost(olk_monitor *monitor) {
    olk_error lost = monitor->detector.before, here = current_location(monitor);
    lost.kind = OLK_ERROR_RANK_LOST;
    lost.fatal = true;
    snprintf(
        lost.message, sizeof lost.message,
        "rank %d (%s) has sent no heartbeat for %g s: it is frozen, dead or cut off. It was last heard of in "
        "%s, and rank %d is %s %s",
        lost.rank, lost.host, monitor->timeouts.heartbeat, CALL_TEXT(monitor->detector.before), monitor->rank,
        is_waiting(monitor) ? "waiting in" : "past", CALL_TEXT(here));
    olk_consensus_raise(monitor, &lost);
}

static void check_file_calls(olk_monitor *monitor) {
    olk_error stuck;
    if (olk_io_watch_is_stuck(&monitor->detector.io, monitor->clock, monitor->timeouts.io,
                              monitor->ranks == 1, &stuck))
        olk_detection_raise_fatal(monitor, stuck.kind, "%s", stuck.message);
}

static void send_and_check_heartbeats(olk_monitor *monitor) {
    olk_detector *detector = &monitor->detector;
    bool is_due = detector->heartbeat_sent_at == 0 ||
                  monitor->clock - detector->heartbeat_sent_at >= fmin(1, monitor->timeouts.heartbeat / 8);
    if (is_due &&
        olk_mailbox_post(monitor, next_rank(monitor),
                         (olk_message){.kind = OLK_MESSAGE_HEARTBEAT, .record = current_location(monitor)}))
        detector->heartbeat_sent_at = monitor->clock;
    if (monitor->clock - detector->heartbeat_heard_at >= monitor->timeouts.heartbeat)
        report_lost(monitor);
}

/* Appends this rank's wait-for edge to the probe's message, as far as it fits, and sends the probe along that
 * edge. */
static void forward_deadlock_probe(olk_monitor *monitor, olk_message probe) {
    const olk_watch *watch = &monitor->watch;
    char *cycle = probe.record.message;
    size_t length = strlen(cycle);
    snprintf(cycle + length, sizeof probe.record.message - length, "\n  rank %d waits for rank %d in %s",
             monitor->rank, watch->peer, CALL_TEXT(watch->expecting));
    probe.kind = OLK_MESSAGE_DEADLOCK_PROBE;
    probe.probe.tag = watch->tag;
    probe.probe.index = watch->index;
    probe.probe.hops++;
    olk_mailbox_post(monitor, watch->peer, probe);
}

static bool is_my_probe(const olk_monitor *monitor, const olk_message *probe) {
    return probe->record.rank == monitor->rank;
}

/* The sender's edge counts only if the message that it awaits has not been sent. Without that test, a slow
 * network or a starved process could look like a deadlock. */
static void receive_deadlock_probe(olk_monitor *monitor, const olk_message *probe) {
    const olk_watch *watch = &monitor->watch;
    bool is_stale = probe->generation != monitor->generation.number || monitor->generation.alarmed;
    bool waits_for_a_peer = is_waiting(monitor) && watch->peer >= 0;
    bool was_sent = watch->sent[probe->from * OLK_MONITOR_TAGS + probe->probe.tag] > probe->probe.index;
    if (is_stale || !waits_for_a_peer || was_sent)
        return;
    if (!is_my_probe(monitor, probe)) {
        /* Only the probe of a cycle's lowest rank goes all the way round, so most end at their first hop. */
        if (probe->record.rank < monitor->rank && probe->probe.hops < monitor->ranks)
            forward_deadlock_probe(monitor, *probe);
    } else if (probe->probe.stamp == watch->edges) {
        olk_error deadlock = probe->record;
        deadlock.kind = OLK_ERROR_MISMATCH;
        olk_consensus_raise(monitor, &deadlock);
    }
}

static void receive_liveness_probe(olk_monitor *monitor, olk_message probe) {
    const olk_error *waiter = &probe.record;
    if (is_my_probe(monitor, &probe)) {
        if (probe.probe.stamp == monitor->watch.progress && !probe.probe.saw_progress && !is_working(monitor))
            olk_detection_raise_fatal(
                monitor, OLK_ERROR_TIMEOUT,
                "every rank has been waiting for over %g s, this one in %s: a device, or the "
                "network between ranks, has stopped",
                monitor->timeouts.silence, CALL_TEXT(*waiter));
    } else if (!is_working(monitor) && !is_waiting(monitor)) {
        olk_error here = current_location(monitor);
        olk_detection_raise_fatal(
            monitor, OLK_ERROR_TIMEOUT,
            "rank %d (%s) has been silent for over %g s since its last call, %s, while rank %d "
            "waits in %s. If it is only slow, raise the timeout or call olk_report_progress",
            monitor->rank, monitor->host, monitor->timeouts.silence, CALL_TEXT(here), waiter->rank,
            CALL_TEXT(*waiter));
    } else if (is_working(monitor) || monitor->rank < waiter->rank) {
        /* Only the highest overdue rank's probe goes all the way round, which keeps the traffic linear. */
        probe.probe.saw_progress |= is_working(monitor);
        olk_mailbox_post(monitor, next_rank(monitor), probe);
    }
}

static void note_progress(olk_monitor *monitor) {
    olk_detector *detector = &monitor->detector;
    olk_io_watch_update(&detector->io, monitor->clock);
    if (detector->progress_seen != monitor->watch.progress) {
        detector->progress_seen = monitor->watch.progress;
        detector->progress_at = monitor->clock;
    }
    if (detector->edges_seen != monitor->watch.edges) {
        detector->edges_seen = monitor->watch.edges;
        detector->edge_at = monitor->clock;
    }
}

void olk_detection_receive(olk_monitor *monitor, const olk_message *message) {
    note_progress(monitor);
    if (message->kind == OLK_MESSAGE_HEARTBEAT) {
        monitor->detector.before = message->record;
        monitor->detector.heartbeat_heard_at = monitor->clock;
    } else if (message->kind == OLK_MESSAGE_DEADLOCK_PROBE) {
        receive_deadlock_probe(monitor, message);
    } else {
        receive_liveness_probe(monitor, *message);
    }
}

/* A deadlock probe ignores reports of progress, because another thread may go on making them throughout a
 * deadlock. */
static void start_deadlock_probe(olk_monitor *monitor) {
    olk_message probe = {.generation = monitor->generation.number,
                         .probe = {.stamp = monitor->watch.edges},
                         .record = current_location(monitor)};
    snprintf(probe.record.message, sizeof probe.record.message, "the ranks wait for each other:");
    monitor->detector.deadlock_probe_at = monitor->clock;
    forward_deadlock_probe(monitor, probe);
}

static void start_liveness_probe(olk_monitor *monitor) {
    olk_message probe = {.kind = OLK_MESSAGE_LIVENESS_PROBE,
                         .probe = {.stamp = monitor->watch.progress},
                         .record = current_location(monitor)};
    monitor->detector.liveness_probe_at = monitor->clock;
    if (monitor->ranks == 1)
        receive_liveness_probe(monitor, probe);
    else
        olk_mailbox_post(monitor, next_rank(monitor), probe);
}

bool olk_detection_is_probing_liveness(const olk_monitor *monitor) {
    return is_waiting(monitor) && is_overdue(monitor);
}

void olk_detection_advance(olk_monitor *monitor) {
    if (monitor->fatal_state.chosen.kind != OLK_OK)
        return;
    note_progress(monitor);
    check_file_calls(monitor);
    if (monitor->ranks > 1)
        send_and_check_heartbeats(monitor);
    const olk_detector *detector = &monitor->detector;
    double probe_interval = fmin(1, monitor->timeouts.silence / 4);
    if (is_waiting(monitor) && monitor->watch.peer >= 0 && !monitor->generation.alarmed &&
        monitor->clock - fmax(detector->edge_at, detector->deadlock_probe_at) >= probe_interval)
        start_deadlock_probe(monitor);
    if (olk_detection_is_probing_liveness(monitor) &&
        monitor->clock - detector->liveness_probe_at >= probe_interval)
        start_liveness_probe(monitor);
}
