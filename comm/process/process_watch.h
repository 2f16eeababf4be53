/* The process watch is a thread that ends the process if it hangs where no job's monitor is watching: while
 * MPI starts or ends, after olk_world_end, or in a file call between jobs. It makes no MPI call, and runs
 * only if Oarlock started MPI. */
#ifndef OLK_COMM_PROCESS_PROCESS_WATCH_H
#define OLK_COMM_PROCESS_PROCESS_WATCH_H

#include "comm/timeouts.h"

/* Sets the process's rank, which comes from the launcher at first and from MPI once that has started. The
 * first call also starts the thread. Returns an errno value. */
int olk_process_watch_start(int rank, int ranks);

/* The timeouts follow the newest job's, unless olk_world_set_timeout has set one. */
void olk_process_watch_follow(double timeout);
olk_timeouts olk_process_timeouts(void);

/* While any monitor runs, it times the file calls and the process watch does not. */
void olk_process_count_monitor(int change);
bool olk_process_has_monitor(void);

/* A wait that must finish within MPI's timeout, or else the process is ended. */
typedef struct olk_process_wait {
    const char *op; /* static; NULL for no wait */
    char cause[160];
    int status;    /* the exit status if it times out */
    bool is_last;  /* every rank has finished its work, so a timeout is not a failure */
    bool is_start; /* the timeout is that for starting MPI */
} olk_process_wait;

#define OLK_MPI_HANG "another rank is frozen, or MPI has hung"

/* Restarts the timeout for a new wait, and returns the wait that it replaces. */
olk_process_wait olk_process_watch(olk_process_wait wait);

/* Put these around an MPI call that has no reason to be slow. Any thread may call them. */
void olk_process_enter_mpi(const char *function);
void olk_process_leave_mpi(void);

/* Prints the error as the command would, without stdio's locks, which a stuck thread may hold. If standard
 * error is blocked as well, SIGALRM ends the process. */
void olk_print_fatal_error(const olk_error *error);

#endif
