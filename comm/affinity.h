/* Gives each of a job's ranks its affinity: a GPU, cores and a NIC. The first rank of each host reads the
 * topology and decides for all ranks there. The public API calls one rank's affinity a seat (olk_seat), and a
 * host's affinities a seating (olk_seating). */
#ifndef OLK_COMM_AFFINITY_H
#define OLK_COMM_AFFINITY_H

#include "runtime/core/call.h"
#include "runtime/hardware/affinity/assignment.h"

/* The GPUs that this rank sees. On cpu every member is zero. */
typedef struct olk_gpu_view {
    const olk_device_table *table;
    int count;
    char libraries[96];
    bool is_chosen; /* an embedded job has already chosen one, and `count` is 1 */
    int first;      /* CUDA's number for the first of them */
} olk_gpu_view;

/* Returns the affinities of this host's ranks, with the warnings of all hosts. The caller frees the result,
 * which is NULL if the job has an error. Collective. */
olk_seating *olk_compute_affinities(const olk_call *call, const olk_job_options *options,
                                    const olk_gpu_view *gpus);

/* Computes the affinities, sets the job's thread count and GPU from its own, and binds the process. Several
 * ranks on one GPU, or on MIG slices of one, are an error unless OARLOCK_SHARE_GPU is 1. Returns how many
 * ranks share the device's memory. Collective. */
int olk_apply_affinity(const olk_call *call, const olk_gpu_view *seen);

/* Undoes the binding, and frees the job's affinities. */
void olk_release_affinity(olk_job *job);

#endif
