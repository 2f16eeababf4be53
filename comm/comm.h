/* A rank's connections to the others.
 *
 * Tensors travel on the device's channels, through one queue, so that every rank issues them in one order.
 * Figures and decisions travel on channels of the host's, whatever the device. Errors travel apart from both.
 */
#ifndef OLK_COMM_COMM_H
#define OLK_COMM_COMM_H

#include <mpi.h>

#include "comm/alarm.h"
#include "comm/channel.h"
#include "comm/queue.h"
#include "runtime/job.h"

/* A channel for each group of more than one rank. Groups that hold every rank share the world's. */
typedef struct olk_channel_set {
    const olk_channel_table *table;
    olk_channel *of_group[OLK_GROUPS];
    olk_channel *distinct[OLK_GROUPS];
    int count;
} olk_channel_set;

typedef struct olk_comm {
    MPI_Comm groups[OLK_GROUPS];    /* MPI_COMM_NULL where there is one rank */
    olk_channel_set host;           /* for figures and decisions */
    olk_channel_set host_tensors;   /* for tensors in host memory */
    olk_channel_set own;            /* for tensors on a device that has channels of its own */
    const olk_channel_set *tensors; /* one of those two */
    olk_queue queue;
    olk_alarm alarm;
    void *host_buffer; /* MPI may hold it after an interrupted transfer, so it is never the caller's */
    size_t host_buffer_bytes;
} olk_comm;

/* Gives the job its ranks, its mesh, and a way to share errors. Without a way to tell the others, it fails
 * with `error` and leaves nothing to close. Collective. */
olk_status olk_comm_open(olk_job *job, olk_error *error);

/* Opens the channels of a device that has its own, once it is open. Until then, tensors use a second set of
 * the host's. Collective. */
bool olk_comm_connect_device(const olk_call *call, const olk_channel_table *table);

/* Ends all communication, in good order or after an error, and settles the job's last status. Collective. */
void olk_comm_close(const olk_call *call);

/* Transfers between host buffers, finished when they return. Collective over the group. */
bool olk_host_reduce(const olk_call *call, olk_axis group, void *values, olk_dtype dtype, int64_t count,
                     olk_reduction reduction);
bool olk_host_gather(const olk_call *call, olk_axis group, const void *mine, void *all, size_t bytes);
bool olk_host_broadcast(const olk_call *call, olk_axis group, void *data, size_t bytes, int root);
bool olk_host_barrier(const olk_call *call, olk_axis group);

/* Polls a channel, as a condition to wait for. */
typedef struct olk_polled_channel {
    const olk_channel_table *table;
    olk_channel *channel;
} olk_polled_channel;
olk_result olk_channel_done(olk_job *job, void *polled_channel);

/* Waits until the channel is no longer pending, if `begun` says that it is. */
bool olk_channel_wait(const olk_call *call, const olk_channel_set *set, olk_channel *channel,
                      olk_result begun);

/* Fills the device's error from an MPI return code, unless that is success. */
olk_result olk_mpi_result(olk_device *device, int code, const char *function);
#define OLK_MPI(device, function, ...) olk_mpi_result(device, function(__VA_ARGS__), #function)

#endif
