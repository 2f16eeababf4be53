/* Transfers between host buffers that the caller waits for: votes, start-up facts, a user's figures. */
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/host_channel.h"
#include "runtime/wait.h"

olk_result olk_channel_done(olk_job *job, void *polled_channel) {
    const olk_polled_channel *polled = polled_channel;
    return polled->table->poll(&job->device, polled->channel);
}

bool olk_channel_wait(const olk_call *call, const olk_channel_set *set, olk_channel *channel,
                      olk_result begun) {
    if (begun != OLK_PENDING)
        return olk_check(call, begun);
    return olk_wait(call, olk_channel_done, &(olk_polled_channel){set->table, channel});
}

static char *host_buffer(const olk_call *call, size_t bytes) {
    olk_comm *comm = call->job->comm;
    if (comm->host_buffer_bytes < bytes) {
        free(comm->host_buffer);
        comm->host_buffer = olk_host_allocate(call, bytes, 1);
        comm->host_buffer_bytes = comm->host_buffer ? bytes : 0;
    }
    return comm->host_buffer;
}

typedef struct vote {
    olk_channel *channel;
    int64_t number;
    bool passed;
} vote;

/* The reduction can finish only if every rank has said yes. If an error comes first, the monitors find out
 * whether all had: then all are in this wait or past it, and it will finish. */
static olk_result vote_decided(olk_job *job, void *context) {
    vote *my = context;
    if (job->settled && job->comm->votes_committed < my->number)
        return OLK_DONE;
    olk_result result = olk_host_channels.poll(&job->device, my->channel);
    my->passed = result == OLK_DONE;
    job->device.error.sticky |=
        result == OLK_FAILED; /* this rank can no longer learn what the others will do */
    return result;
}

static bool run_vote(const olk_call *call, olk_channel *channel, const olk_transfer *transfer) {
    olk_job *job = call->job;
    vote my = {channel, olk_monitor_vote(job->comm->monitor), false};
    if (my.number == 0) {
        job->peers->progress(job);
        return false;
    }
    if (olk_host_channels.start(&job->device, channel, transfer) == OLK_FAILED) {
        job->device.error.sticky = true;
        return olk_check(call, OLK_FAILED);
    }
    olk_wait_despite_error(call, vote_decided, &my);
    return my.passed;
}

static bool run_transfer(const olk_call *call, olk_axis group, const olk_transfer *transfer) {
    olk_job *job = call->job;
    const olk_channel_set *host = &job->comm->host;
    olk_channel *channel = host->of_group[group];
    if (transfer->kind == OLK_ALL_REDUCE && olk_is_whole_world(job, group))
        return run_vote(call, channel, transfer);
    return olk_channel_wait(call, host, channel, host->table->start(&job->device, channel, transfer));
}

/* Done in the job's own buffer, and in place unless it is an exchange. */
static bool transfer_on_host(const olk_call *call, olk_axis group, olk_transfer transfer) {
    if (!olk_ok(call))
        return false;
    olk_job *job = call->job;
    olk_signature_post(call, group, &transfer, OLK_SHAPE(transfer.count));
    if (!olk_wait(call, olk_signatures_checked, NULL))
        return false;
    uint8_t nothing = 0;
    if (transfer.count == 0)
        transfer = (olk_transfer){OLK_ALL_REDUCE, OLK_U8, OLK_MAX, &nothing, &nothing, .count = 1};

    bool gathers = transfer.kind == OLK_ALL_GATHER;
    size_t sent = (size_t)transfer.count * olk_dtype_size(transfer.dtype);
    size_t received = gathers ? sent * (size_t)job->ranks[group] : sent;
    size_t my_offset = gathers ? sent * (size_t)job->rank[group] : 0;
    void *result = transfer.receive;
    if (!job->comm->host.of_group[group]) {
        memmove((char *)result + my_offset, transfer.send, sent);
        return true;
    }

    size_t beside = transfer.kind == OLK_EXCHANGE ? received : 0;
    char *buffer = host_buffer(call, received + beside);
    if (!buffer)
        return false;
    transfer.send = memcpy(buffer + my_offset + beside, transfer.send, sent);
    transfer.receive = buffer;
    if (!run_transfer(call, group, &transfer))
        return false;
    memcpy(result, buffer, received);
    return true;
}

bool olk_host_reduce(const olk_call *call, olk_axis group, void *values, olk_dtype dtype, int64_t count,
                     olk_reduction reduction) {
    olk_transfer transfer = {OLK_ALL_REDUCE,    dtype,         reduction, .send = values,
                             .receive = values, .count = count};
    return transfer_on_host(call, group, transfer);
}

bool olk_host_gather(const olk_call *call, olk_axis group, const void *mine, void *all, size_t bytes) {
    olk_transfer transfer = {OLK_ALL_GATHER, OLK_U8, .send = mine, .receive = all, .count = (int64_t)bytes};
    return transfer_on_host(call, group, transfer);
}

bool olk_host_broadcast(const olk_call *call, olk_axis group, void *data, size_t bytes, int root) {
    olk_transfer transfer = {OLK_BROADCAST,           OLK_U8,      .send = data, .receive = data,
                             .count = (int64_t)bytes, .from = root};
    return transfer_on_host(call, group, transfer);
}

bool olk_host_swap(const olk_call *call, olk_axis group, int peer, void *data, size_t bytes) {
    olk_transfer transfer = {OLK_EXCHANGE,
                             OLK_U8,
                             .send = data,
                             .receive = data,
                             .count = (int64_t)bytes,
                             .receive_count = (int64_t)bytes,
                             .to = peer,
                             .from = peer};
    return transfer_on_host(call, group, transfer);
}

bool olk_host_barrier(const olk_call *call, olk_axis group) {
    return olk_host_reduce(call, group, NULL, OLK_U8, 0, OLK_MAX);
}

bool olk_commit(const olk_call *call) {
    if (!olk_synchronise(call) || !olk_host_barrier(call, OLK_AXIS_WORLD))
        return false;
    call->job->commits++;
    return true;
}

olk_status olk_vote_status(olk_call *call, bool passed) {
    olk_call_end(call);
    return passed ? OLK_OK : olk_job_status(call->job);
}
