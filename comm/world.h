#ifndef OLK_COMM_WORLD_H
#define OLK_COMM_WORLD_H

/* Counts the jobs that have other ranks; MPI is finalized at exit only if none is open. */
void olk_world_count_job(int change);

#endif
