/* A rank's connections to the other ranks.
 *
 * Tensors travel on the device's channels, through one queue, so that every rank issues its collectives in
 * the same order. Metrics and votes travel on host channels, whatever the device. Signatures
 * (comm/call_check.h) and the monitor's messages each have a communicator of their own. */
#ifndef OLK_COMM_COMM_H
#define OLK_COMM_COMM_H

#include <mpi.h>

#include "comm/call_check.h"
#include "comm/channel.h"
#include "comm/mesh.h"
#include "comm/monitor/monitor.h"
#include "comm/queue.h"
#include "runtime/core/job.h"

/* A channel for each group of more than one rank. Groups that hold every rank share the world's. */
typedef struct olk_channel_set {
    const olk_channel_table *table;
    olk_channel *of_group[OLK_GROUPS];
    olk_channel *distinct[OLK_GROUPS];
    int count;
} olk_channel_set;

typedef struct olk_comm {
    MPI_Comm groups[OLK_GROUPS]; /* MPI_COMM_NULL if the group has one rank or uses the world's */
    int *host_members;           /* the world rank of each rank on this host */
    int *mesh_members;           /* the world rank at each mesh position; unused unless `regrouped` */
    bool regrouped;
    olk_channel_set host;         /* for metrics and votes */
    olk_channel_set host_tensors; /* for tensors in host memory */
    olk_channel_set device;       /* for tensors on a GPU; its table is NULL on other devices */
    bool device_connected;
    olk_queue queue;
    olk_signatures signatures;
    olk_monitor *monitor;        /* NULL on meta */
    olk_monitor *halted_monitor; /* takes over `monitor` if MPI_Finalize comes with the job open */
    bool guarded;                /* MPI_COMM_SELF has an attribute, with key `guard`, that notices that */
    int guard;
    int64_t votes_committed; /* from the monitor's consensus, once the job's error is agreed */
    uint64_t advances_seen;
    void *host_buffer; /* MPI may hold this after an interrupted transfer, so it is never the caller's */
    size_t host_buffer_bytes;
} olk_comm;

/* The functions from here to olk_commit are collective. */

/* Gives the job its ranks, its mesh and its monitor. A failure that cannot be shared with the other ranks is
 * returned in `error`; if that is fatal, the job must be neither used nor freed. `callers` is the
 * communicator of an embedded job, and otherwise MPI_COMM_NULL. */
olk_status olk_comm_open(olk_job *job, MPI_Comm callers, olk_error *error);

/* Opens and warms up the channels of a device that has its own, from `device.table`. */
void olk_comm_connect_device(const olk_call *call);
/* Opens them without warming them up. */
bool olk_comm_open_device_channels(const olk_call *call);

/* Closes the device's channels: cleanly, or by aborting them if the job has an error. */
void olk_comm_disconnect_device(const olk_call *call);

/* Stops everything in flight after an agreed, recoverable error, and clears the error. The device's channels
 * stay closed. Returns false if a fatal error arrived. */
bool olk_comm_reset(const olk_call *call);

/* Ends all communication of a job with no error, and frees it. Returns false, and frees nothing, if a fatal
 * error came. */
bool olk_comm_close(const olk_call *call);

/* Blocking collectives on host memory. comm/mpi/host_transfer.h has their general forms.
 *
 * A reduction or all-gather over every rank is a vote: short of a fatal error, it returns true on all ranks
 * or on none. It can therefore return true although the job has an error by then, and the caller must then go
 * on as the other ranks do. */
bool olk_host_reduce(const olk_call *call, olk_axis group, void *values, olk_dtype dtype, int64_t count,
                     olk_reduction reduction);
bool olk_host_gather(const olk_call *call, olk_axis group, const void *mine, void *all, size_t bytes);
bool olk_host_broadcast(const olk_call *call, olk_axis group, void *data, size_t bytes, int root);
bool olk_host_barrier(const olk_call *call, olk_axis group);
/* Swaps `data` with `peer`, which is the only other rank to make this call. On meta the data stays as it
 * is. */
bool olk_host_swap(const olk_call *call, olk_axis group, int peer, void *data, size_t bytes);

/* Waits for the device to finish its work, and then votes. Tensors that were made before a commit survive a
 * recovery. */
bool olk_commit(const olk_call *call);

/* Ends the call. Returns OLK_OK if its vote passed, and else the job's status. */
olk_status olk_vote_status(olk_call *call, bool passed);

/* An olk_condition that polls a channel. */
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
