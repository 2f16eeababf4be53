/* The lifeline tells the processes of a launch that the others are alive while they share no job, and so have
 * no monitor. A thread in each process receives pings, and tells all ranks while its process is busy with
 * files. The lifeline exists only if Oarlock started MPI with more than one rank; otherwise these functions
 * do nothing. */
#ifndef OLK_COMM_PROCESS_LIFELINE_H
#define OLK_COMM_PROCESS_LIFELINE_H

#include "oarlock/error.h"

/* Collective over MPI_COMM_WORLD. */
olk_status olk_lifeline_open(olk_error *error);

/* Returns when, by olk_now, a rank without a job last reported being busy with files, or 0 if none has. */
double olk_lifeline_busy_at(void);

/* Waits for all ranks to get here, for as long as they are alive. If one is not, it ends the process with
 * `status`. Collective. */
void olk_lifeline_barrier(int status);

/* Call this after the barrier and before MPI_Finalize. Collective. */
void olk_lifeline_close(void);

/* Stops the thread's MPI calls without telling any other rank. */
void olk_lifeline_halt(void);

#endif
