/* Transfers between host buffers that the caller waits for: votes, start-up facts, a user's figures. */
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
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

/* An all-reduce, all-gather or broadcast, done in place in the job's own buffer. */
static bool transfer_on_host(const olk_call *call, olk_axis group, olk_transfer transfer) {
    if (!olk_ok(call) || transfer.count == 0)
        return olk_ok(call);
    olk_job *job = call->job;
    bool gathers = transfer.kind == OLK_ALL_GATHER;
    size_t sent = (size_t)transfer.count * olk_dtype_size(transfer.dtype);
    size_t received = gathers ? sent * (size_t)job->ranks[group] : sent;
    size_t my_offset = gathers ? sent * (size_t)job->rank[group] : 0;
    void *result = transfer.receive;
    olk_channel *channel = job->comm->host.of_group[group];
    if (!channel) {
        memmove((char *)result + my_offset, transfer.send, sent);
        return true;
    }

    char *buffer = host_buffer(call, received);
    if (!buffer)
        return false;
    transfer.send = memcpy(buffer + my_offset, transfer.send, sent);
    transfer.receive = buffer;
    const olk_channel_set *host = &job->comm->host;
    if (!olk_channel_wait(call, host, channel, host->table->start(&job->device, channel, &transfer)))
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

bool olk_host_barrier(const olk_call *call, olk_axis group) {
    uint8_t nothing = 0;
    return olk_host_reduce(call, group, &nothing, OLK_U8, 1, OLK_MAX);
}
