/* Collectives and point-to-point communication along an axis of the device mesh: by NCCL on cuda, and by MPI
 * messages on cpu.
 *
 * Each call is collective over the ranks along `axis`, which give the same dtype and shape, except where it
 * names a peer. Ranks are numbered along the axis. Inputs stay as they are, results belong to the innermost
 * open scope, and no gradient flows through. A sharded input stands for this rank's shard. Calls that do not
 * match are the error OLK_ERROR_MISMATCH. */
#ifndef OARLOCK_COLLECTIVES_H
#define OARLOCK_COLLECTIVES_H

#include "oarlock/tensor.h"

/* How the ranks' elements are combined. */
typedef enum olk_reduction {
    OLK_SUM = 0, /* added up */
    OLK_MAX = 1, /* the greatest */
    OLK_MIN = 2  /* the least */
} olk_reduction;

/* Every rank gets the same bits. On cpu, sums are taken in rank order, and in f32 for 16-bit floats. */
#define olk_all_reduce(...) olk_all_reduce_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_all_reduce_at(OLK_SITE, olk_tensor *input, olk_axis axis, olk_reduction reduction);

/* Rank r gets the r-th part of the reduction. The ranks must divide the first dimension. */
#define olk_reduce_scatter(...) olk_reduce_scatter_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_reduce_scatter_at(OLK_SITE, olk_tensor *input, olk_axis axis,
                                          olk_reduction reduction);

/* The ranks' tensors, joined along the first dimension. */
#define olk_all_gather(...) olk_all_gather_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_all_gather_at(OLK_SITE, olk_tensor *input, olk_axis axis);

/* The root's tensor. The other ranks' inputs give only the dtype and shape. */
#define olk_broadcast(...) olk_broadcast_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_broadcast_at(OLK_SITE, olk_tensor *input, olk_axis axis, int root);

/* Part p of rank r's result is part r of rank p's input. The ranks must divide the first dimension. */
#define olk_all_to_all(...) olk_all_to_all_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_all_to_all_at(OLK_SITE, olk_tensor *input, olk_axis axis);

/* Messages between two ranks match in order, and must agree in dtype and shape. A send may wait for its
 * receive, so ranks that send to each other, or round a ring, use olk_send_receive. */
#define olk_send(...) olk_send_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_send_at(OLK_SITE, olk_tensor *input, olk_axis axis, int to);
#define olk_receive(...) olk_receive_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_receive_at(OLK_SITE, olk_job *job, olk_dtype dtype, olk_shape shape, olk_axis axis,
                                   int from);
/* Sends `input` while it receives a tensor of the same dtype and shape. */
#define olk_send_receive(...) olk_send_receive_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_send_receive_at(OLK_SITE, olk_tensor *input, olk_axis axis, int to, int from);

/* Returns once every rank has arrived and its device has finished its work. Over OLK_AXIS_WORLD it is a vote,
 * as olk_all_reduce_host is. A vote returns OLK_OK on every rank, or the job's error on every rank. */
#define olk_barrier(...) olk_barrier_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_barrier_at(OLK_SITE, olk_job *job, olk_axis axis);

/* Collectives on host memory, for metrics and decisions. They work in place and do not use the device. They
 * go along a tree, so a rank's messages grow with the logarithm of the ranks. Every rank gets the same bits:
 * sums are taken in pairs, in an order that depends on the number of ranks alone, and in f32 for 16-bit
 * floats. They return the job's status. */
#define olk_all_reduce_host(...) olk_all_reduce_host_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_all_reduce_host_at(OLK_SITE, olk_job *job, void *values, olk_dtype dtype,
                                          int64_t count, olk_axis axis, olk_reduction reduction);
#define olk_broadcast_host(...) olk_broadcast_host_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_broadcast_host_at(OLK_SITE, olk_job *job, void *data, int64_t bytes, olk_axis axis,
                                         int root);

/* `all` gets the `bytes` at each rank's `mine`, in rank order. `mine` may lie within it. Over all ranks it is
 * a vote. */
#define olk_all_gather_host(...) olk_all_gather_host_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_all_gather_host_at(OLK_SITE, olk_job *job, const void *mine, void *all, int64_t bytes,
                                          olk_axis axis);

#endif
