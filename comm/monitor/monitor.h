/* The monitor: a thread on each rank that shares errors, settles the ranks on one, decides interrupted votes,
 * and notices deadlocks and absent ranks. docs/contributing/protocol.md describes what it says to its peers.
 *
 * These functions are for the job's own thread, except where they say otherwise. None waits for another rank.
 */
#ifndef OLK_COMM_MONITOR_MONITOR_H
#define OLK_COMM_MONITOR_MONITOR_H

#include <mpi.h>

#include "comm/limits.h"
#include "runtime/core/job.h"

typedef struct olk_monitor olk_monitor;

/* The limits that the job's options ask for. */
olk_limits olk_limits_of(const olk_job *job);

/* A monitor whose threads have yet to start; NULL if there is no memory. */
olk_monitor *olk_monitor_create(const olk_job *job);

/* Takes a communicator of its own, or MPI_COMM_NULL for a job of one rank. Returns an errno value. */
int olk_monitor_start(olk_monitor *monitor, MPI_Comm comm);

/* Collective. Once `stopped` is true, or if it never started, the monitor can be destroyed. */
void olk_monitor_stop(olk_monitor *monitor);
bool olk_monitor_stopped(olk_monitor *monitor);
void olk_monitor_destroy(olk_monitor *monitor);

/* For MPI_Finalize: ends the monitor's calls to MPI at once, and tells no other rank. The watchdog goes on
 * only if it has a fatal error. The monitor is never destroyed after this, since MPI has its buffers. */
void olk_monitor_halt(olk_monitor *monitor);

/* Gives the monitor this rank's error. It is dropped if one is known already, unless it is fatal. */
void olk_monitor_raise(olk_monitor *monitor, const olk_error *error);

/* Whether any error is known. It takes no lock, so that it can be asked between kernels. */
bool olk_monitor_alarmed(const olk_monitor *monitor);

typedef struct olk_verdict {
    olk_error error;
    bool settled;            /* every rank will have this record; until then it is only the best so far */
    int64_t votes_committed; /* once a recoverable error is settled: the votes in which every rank said yes */
} olk_verdict;
void olk_monitor_verdict(olk_monitor *monitor, olk_verdict *verdict);

/* Says yes, for good, in the next vote and returns its number, from 1; or returns 0 if an error is known. */
int64_t olk_monitor_vote(olk_monitor *monitor);

/* Forgets a settled error. No rank may raise another until all have done so. */
void olk_monitor_next_epoch(olk_monitor *monitor);

/* What the job's thread is doing. Each of these three counts as progress; the last may come from any thread.
 */
void olk_monitor_watch(olk_monitor *monitor, const olk_origin *origin, olk_activity activity, int64_t step);
/* The call at `origin` needs message number `index`, from 0, of those that `peer` sends it with `tag`; or
 * nothing, if `peer` is -1. */
void olk_monitor_expect(olk_monitor *monitor, const olk_origin *origin, int peer, int tag, int64_t index);
void olk_monitor_note_progress(olk_monitor *monitor);

#define OLK_MONITOR_TAGS 3
/* Counts a message that another rank may be expecting. */
void olk_monitor_count_sent(olk_monitor *monitor, int peer, int tag);

#endif
