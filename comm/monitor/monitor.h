/* The monitor is a thread on each rank that spreads errors, brings the ranks to consensus on one, and detects
 * deadlocks and lost ranks. It also decides any vote that an error interrupts. A vote is a collective that
 * succeeds on every rank or on none, such as the one that commits a step. docs/contributing/protocol.md
 * describes the protocol.
 *
 * These functions are for the job's own thread unless they say otherwise. None of them waits for another
 * rank. */
#ifndef OLK_COMM_MONITOR_MONITOR_H
#define OLK_COMM_MONITOR_MONITOR_H

#include <mpi.h>

#include "comm/timeouts.h"
#include "runtime/core/job.h"

typedef struct olk_monitor olk_monitor;

/* Returns the timeouts that follow from the job's options. */
olk_timeouts olk_timeouts_of(const olk_job *job);

/* Returns a monitor whose threads have not started yet, or NULL if there is no memory. */
olk_monitor *olk_monitor_create(const olk_job *job);

/* Starts the threads, and returns an errno value. The monitor takes ownership of `comm`, which is
 * MPI_COMM_NULL in a job of one rank. */
int olk_monitor_start(olk_monitor *monitor, MPI_Comm comm);

/* Stopping is collective. A monitor can be destroyed once olk_monitor_stopped is true, or if it never
 * started. */
void olk_monitor_stop(olk_monitor *monitor);
bool olk_monitor_stopped(olk_monitor *monitor);
void olk_monitor_destroy(olk_monitor *monitor);

/* Stops the monitor's MPI calls at once, for MPI_Finalize, without telling any other rank. The watchdog keeps
 * running only if there is a fatal error. A halted monitor is never destroyed, because MPI still holds its
 * buffers. */
void olk_monitor_halt(olk_monitor *monitor);

/* Gives the monitor this rank's error. If an error is already known, the new one is dropped unless it is
 * fatal. */
void olk_monitor_raise(olk_monitor *monitor, const olk_error *error);

/* Returns whether any error is known. It takes no lock, so it is cheap enough to call between kernels. */
bool olk_monitor_alarmed(const olk_monitor *monitor);

typedef struct olk_consensus {
    olk_error error;
    bool agreed;             /* every rank will get this error; until then it is only the best so far */
    int64_t votes_committed; /* the votes in which every rank said yes, once the error is agreed */
} olk_consensus;
void olk_monitor_consensus(olk_monitor *monitor, olk_consensus *consensus);

/* Says yes, irrevocably, in the next vote, and returns that vote's number, counted from 1. Returns 0 if an
 * error is known. */
int64_t olk_monitor_vote(olk_monitor *monitor);

/* Forgets an agreed error and starts the next generation. No rank may raise another error until all ranks
 * have done this. */
void olk_monitor_next_generation(olk_monitor *monitor);

/* These three tell the monitor what the job is doing, and each counts as progress. */

/* Records the call that the job's thread has reached, and whether it works or waits there. */
void olk_monitor_watch(olk_monitor *monitor, const olk_origin *origin, olk_activity activity, int64_t step);
/* Sets this rank's edge in the wait-for graph: the call at `origin` needs message number `index`, counted
 * from 0, of those that `peer` sends with `tag`. A `peer` of -1 removes the edge. */
void olk_monitor_expect(olk_monitor *monitor, const olk_origin *origin, int peer, int tag, int64_t index);
/* Any thread may call this one. */
void olk_monitor_note_progress(olk_monitor *monitor);

#define OLK_MONITOR_TAGS 3
/* Counts a message that another rank may be expecting. */
void olk_monitor_count_sent(olk_monitor *monitor, int peer, int tag);

#endif
