/* The channel table, the second of a back end's three tables. A channel runs collectives among a fixed group
 * of ranks, like an NCCL communicator. */
#ifndef OLK_COMM_CHANNEL_H
#define OLK_COMM_CHANNEL_H

#include "oarlock/collectives.h"
#include "runtime/device/device.h"

/* Each kind's comment gives the number of elements sent and the number received, in a group of n ranks. */
typedef enum olk_transfer_kind {
    OLK_ALL_REDUCE,     /* count, count; may be in place */
    OLK_REDUCE_SCATTER, /* n * count, count; in place if receive == send + rank * count */
    OLK_ALL_GATHER,     /* count, n * count; in place if send == receive + rank * count */
    OLK_BROADCAST,      /* count on rank `from`, count; may be in place */
    OLK_ALL_TO_ALL,     /* n * count, n * count */
    OLK_EXCHANGE        /* count to rank `to`, while receive_count come from `from`; -1 is no rank */
} olk_transfer_kind;

/* Counts are above zero, except on the side of an exchange that has no rank. */
typedef struct olk_transfer {
    olk_transfer_kind kind;
    olk_dtype dtype;
    olk_reduction reduction;
    const void *send;
    void *receive;
    int64_t count;
    int64_t receive_count;
    int to;
    int from;
} olk_transfer;

#define OLK_CHANNEL_ID_BYTES 128

typedef struct olk_channel_setup {
    int rank;
    int ranks;
    char id[OLK_CHANNEL_ID_BYTES]; /* from `make_id` on the group's first rank */
    const void *mpi_comm;          /* the group's MPI_Comm, which only host channels use */
} olk_channel_setup;

typedef struct olk_channel olk_channel;

/* `open`, `start` and `finish` may return OLK_PENDING. The core then calls `poll` until the result changes,
 * and meanwhile starts nothing on any of the device's channels. A transfer is OLK_DONE once later work on the
 * communication stream is sure to see its result. On a GPU that means enqueued, and on the host it means
 * finished. */
typedef struct olk_channel_table {
    olk_result (*make_id)(olk_device *device, char id[OLK_CHANNEL_ID_BYTES]);
    /* If this sets `*channel`, the core closes that channel, even after a failure. */
    olk_result (*open)(olk_device *device, const olk_channel_setup *setup, olk_channel **channel);
    olk_result (*start)(olk_device *device, olk_channel *channel, const olk_transfer *transfer);
    /* On an idle channel, reports a failure of work that was enqueued earlier. */
    olk_result (*poll)(olk_device *device, olk_channel *channel);
    /* Begins an orderly shutdown. All of the group's ranks call it. */
    olk_result (*finish)(olk_device *device, olk_channel *channel);
    /* Frees all of a device's channels together. With `abandon` they need not have finished: work in flight
     * is aborted, and leaves garbage in its buffers. */
    void (*close)(olk_device *device, olk_channel *const *channels, int count, bool abandon);
    /* A transfer of this size uses the same algorithm as the very largest. It is 0 if there is only one
     * algorithm. */
    int64_t large_bytes;
} olk_channel_table;

#endif
