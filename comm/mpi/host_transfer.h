/* The general forms of the host collectives in comm/comm.h. All are collective. */
#ifndef OLK_COMM_MPI_HOST_TRANSFER_H
#define OLK_COMM_MPI_HOST_TRANSFER_H

#include "oarlock/collectives.h"
#include "runtime/core/call.h"

/* An array that is reduced in place. */
typedef struct olk_host_array {
    void *values;
    olk_dtype dtype;
    int64_t count;
    olk_reduction reduction;
} olk_host_array;

/* What one collective carries: arrays to all-reduce, and one entry from each rank to all-gather. */
typedef struct olk_host_payload {
    const olk_host_array *arrays;
    int array_count;
    const void *mine;
    void *all;
    const int64_t *offsets; /* [ranks + 1] offsets into `all`, or NULL if each entry has `entry_bytes` */
    int64_t entry_bytes;
} olk_host_payload;

/* These are the two halves of that collective, which over all ranks is a vote. The rendezvous returns once
 * every rank has called it with a payload of the same form. It reads no values, so they may still change.
 * Combining then moves the values, and leaves them unchanged unless it returns true. */
bool olk_host_rendezvous(const olk_call *call, olk_axis group, const olk_host_payload *payload);
bool olk_host_combine(const olk_call *call, olk_axis group, const olk_host_payload *payload);

#define OLK_EVERY_RANK (-1)

/* Gathers rank r's bytes into all[offsets[r]] up to all[offsets[r + 1]], on `root` or on OLK_EVERY_RANK. With
 * a single root, each rank sends to it directly and needs no `all` of its own. */
bool olk_host_gather_uneven(const olk_call *call, olk_axis group, const void *mine, void *all,
                            const int64_t *offsets, int root);

#endif
