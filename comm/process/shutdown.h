/* Finalizes MPI at exit, in a process where Oarlock started it. */
#ifndef OLK_COMM_PROCESS_SHUTDOWN_H
#define OLK_COMM_PROCESS_SHUTDOWN_H

/* Counts the jobs that have other ranks; MPI is finalized only if none is open. */
void olk_shutdown_count_job(int change);

/* Arranges for MPI to be finalized at exit, under a timeout. Call it once MPI has started. */
void olk_shutdown_prepare(void);

#endif
