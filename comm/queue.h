/* The queue of asynchronous collectives on tensors, which run in the order posted. They use the communication
 * stream, and advance between kernels and inside waits, so they overlap whatever is computed between olk_post
 * and olk_await. */
#ifndef OLK_COMM_QUEUE_H
#define OLK_COMM_QUEUE_H

#include "comm/channel.h"
#include "runtime/memory/pool.h"

typedef struct olk_request olk_request;

typedef struct olk_queue {
    olk_request *first, *last; /* posted, and not yet awaited */
    olk_request *current;      /* the first that is not done */
    olk_request *spare;
    int64_t posted;
} olk_queue;

/* Posts a transfer of what the compute stream has written so far, and returns a ticket for olk_await. The
 * ranks must agree on `shape`, which may have no elements. The queue retains the two storages, which hold the
 * transfer's buffers; either may be NULL. */
int64_t olk_post(const olk_call *call, olk_axis axis, olk_transfer transfer, olk_shape shape,
                 olk_storage *sent, olk_storage *received);

/* Orders the compute stream after that transfer and all those before it. */
bool olk_await(const olk_call *call, int64_t ticket);

void olk_queue_advance(olk_job *job);

/* An olk_condition that is done once every posted transfer is OLK_DONE, as comm/channel.h defines that. */
olk_result olk_queue_done(olk_job *job, void *unused);

/* Clearing forgets what was posted, and closing also frees the queue's events. Nothing may be in flight. */
void olk_queue_clear(olk_job *job);
void olk_queue_close(olk_job *job);

#endif
