/* The channel table for NCCL. Communicators are non-blocking, because a blocking call never returns once a
 * peer has died. ncclInProgress, which becomes OLK_PENDING, means that the work may not be on the stream
 * yet. */
#include "comm/nccl/channel.h"

#include <nccl.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/context.h"

_Static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "non-blocking communicators need NCCL 2.14");
_Static_assert(sizeof(ncclUniqueId) == OLK_CHANNEL_ID_BYTES, "a channel's id is NCCL's");

/* The simulator overrides this: its transfers are slow, so it changes algorithms at smaller sizes. */
#ifndef OLK_NCCL_LARGE_BYTES
#define OLK_NCCL_LARGE_BYTES (256 << 20)
#endif

struct olk_channel {
    ncclComm_t comm;
    int ranks;
    const char *call; /* the latest call, which is blamed for any failure that `poll` finds */
    olk_stage stage;
    bool busy; /* one of NCCL's threads is still working on that call */
    bool finished;
};

static const ncclDataType_t nccl_types[] = {
    [OLK_F32] = ncclFloat32, [OLK_BF16] = ncclBfloat16, [OLK_F16] = ncclFloat16, [OLK_F64] = ncclFloat64,
    [OLK_I8] = ncclInt8,     [OLK_U8] = ncclUint8,      [OLK_I32] = ncclInt32,   [OLK_I64] = ncclInt64};
static const ncclRedOp_t nccl_reductions[] = {[OLK_SUM] = ncclSum, [OLK_MAX] = ncclMax, [OLK_MIN] = ncclMin};

static bool is_failure(ncclResult_t code) {
    return code != ncclSuccess && code != ncclInProgress;
}

static olk_result check(olk_device *device, olk_stage stage, const char *call, ncclResult_t code) {
    if (!is_failure(code))
        return code == ncclSuccess ? OLK_DONE : OLK_PENDING;
    const char *detail = ncclGetLastError(NULL);
    return olk_cuda_fail(device, OLK_ERROR_BACKEND, stage, (int)code, "%s: %s%s%s", call,
                         ncclGetErrorString(code), *detail ? ": " : "", detail);
}

static olk_result check_latest(olk_device *device, olk_channel *channel, ncclResult_t code) {
    channel->busy = code == ncclInProgress;
    channel->finished = channel->stage == OLK_STAGE_SHUT_DOWN && code == ncclSuccess;
    return check(device, channel->stage, channel->call, code);
}

static olk_result begun(olk_device *device, olk_channel *channel, olk_stage stage, const char *call,
                        ncclResult_t code) {
    channel->stage = stage;
    channel->call = call;
    return check_latest(device, channel, code);
}

static olk_result make_id(olk_device *device, char id[OLK_CHANNEL_ID_BYTES]) {
    OLK_CUDA_ENTER(device);
    ncclUniqueId made;
    OLK_CUDA_TRY(check(device, OLK_STAGE_INITIALISE, "ncclGetUniqueId", ncclGetUniqueId(&made)));
    memcpy(id, &made, sizeof made);
    return OLK_DONE;
}

static olk_result open_channel(olk_device *device, const olk_channel_setup *setup, olk_channel **opened) {
    OLK_CUDA_ENTER(device);
    olk_channel *channel = olk_cuda_host_memory(device, sizeof *channel);
    if (!channel)
        return OLK_FAILED;
    *opened = channel;
    channel->ranks = setup->ranks;

    ncclUniqueId id;
    memcpy(&id, setup->id, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return begun(device, channel, OLK_STAGE_INITIALISE, "ncclCommInitRankConfig",
                 ncclCommInitRankConfig(&channel->comm, setup->ranks, id, setup->rank, &config));
}

/* Posts the send and receive of an exchange. The caller has opened an NCCL group. */
static ncclResult_t post_exchange(const olk_channel *channel, const olk_transfer *transfer,
                                  cudaStream_t stream) {
    ncclDataType_t type = nccl_types[transfer->dtype];
    ncclResult_t code = ncclSuccess;
    if (transfer->to >= 0)
        code = ncclSend(transfer->send, (size_t)transfer->count, type, transfer->to, channel->comm, stream);
    if (transfer->from >= 0 && !is_failure(code))
        code = ncclRecv(transfer->receive, (size_t)transfer->receive_count, type, transfer->from,
                        channel->comm, stream);
    return code;
}

/* Posts an exchange with every rank, because ncclAlltoAll needs NCCL 2.28. */
static ncclResult_t post_all_to_all(const olk_channel *channel, const olk_transfer *transfer,
                                    cudaStream_t stream) {
    int64_t part_bytes = transfer->count * olk_cuda_element_bytes(transfer->dtype);
    ncclResult_t code = ncclSuccess;
    for (int peer = 0; peer < channel->ranks && !is_failure(code); peer++) {
        olk_transfer part = *transfer;
        part.send = (const char *)transfer->send + peer * part_bytes;
        part.receive = (char *)transfer->receive + peer * part_bytes;
        part.receive_count = transfer->count;
        part.to = part.from = peer;
        code = post_exchange(channel, &part, stream);
    }
    return code;
}

/* A send occupies the GPU until it is received, so sends and receives that depend on each other go in one
 * group. */
static ncclResult_t start_group(const olk_channel *channel, const olk_transfer *transfer,
                                cudaStream_t stream) {
    ncclResult_t code = ncclGroupStart();
    if (is_failure(code))
        return code;
    if (transfer->kind == OLK_EXCHANGE)
        code = post_exchange(channel, transfer, stream);
    else
        code = post_all_to_all(channel, transfer, stream);
    ncclResult_t ended = ncclGroupEnd();
    return is_failure(code) ? code : ended;
}

static olk_result start_transfer(olk_device *device, olk_channel *channel, const olk_transfer *transfer) {
    OLK_CUDA_ENTER(device);
    const void *send = transfer->send;
    void *receive = transfer->receive;
    size_t count = (size_t)transfer->count;
    ncclDataType_t type = nccl_types[transfer->dtype];
    ncclComm_t comm = channel->comm;
    cudaStream_t stream = olk_cuda_stream(device, OLK_STREAM_COMM);
    olk_stage stage = OLK_STAGE_COLLECTIVE;

    switch (transfer->kind) {
    case OLK_ALL_REDUCE:
        return begun(
            device, channel, stage, "ncclAllReduce",
            ncclAllReduce(send, receive, count, type, nccl_reductions[transfer->reduction], comm, stream));
    case OLK_REDUCE_SCATTER:
        return begun(device, channel, stage, "ncclReduceScatter",
                     ncclReduceScatter(send, receive, count, type, nccl_reductions[transfer->reduction], comm,
                                       stream));
    case OLK_ALL_GATHER:
        return begun(device, channel, stage, "ncclAllGather",
                     ncclAllGather(send, receive, count, type, comm, stream));
    case OLK_BROADCAST:
        return begun(device, channel, stage, "ncclBroadcast",
                     ncclBroadcast(send, receive, count, type, transfer->from, comm, stream));
    default:
        return begun(device, channel, stage, "ncclSend and ncclRecv", start_group(channel, transfer, stream));
    }
}

static olk_result poll_channel(olk_device *device, olk_channel *channel) {
    OLK_CUDA_ENTER(device);
    ncclResult_t state = ncclSuccess;
    ncclResult_t code = ncclCommGetAsyncError(channel->comm, &state);
    return check_latest(device, channel, code == ncclSuccess ? state : code);
}

static olk_result finish_channel(olk_device *device, olk_channel *channel) {
    OLK_CUDA_ENTER(device);
    return begun(device, channel, OLK_STAGE_SHUT_DOWN, "ncclCommFinalize", ncclCommFinalize(channel->comm));
}

static void abort_where(olk_channel *const *channels, int count, bool busy) {
    for (int i = 0; i < count; i++)
        if (channels[i]->comm && channels[i]->busy == busy)
            ncclCommAbort(channels[i]->comm);
}

/* Freeing one communicator waits for the kernels of all. Inside a group, NCCL first tells all of them to
 * stop.
 *
 * Even there, aborting a busy communicator waits for its thread, which may be waiting for another
 * communicator's kernel, so the busy one goes last. Before NCCL 2.27 that thread shares the group's list of
 * work, and the busy one must go first instead. */
static void abort_channels(olk_channel *const *channels, int count) {
    int version = 0;
    ncclGetVersion(&version);
    bool busy_goes_first = version < NCCL_VERSION(2, 27, 0);
    ncclGroupStart();
    abort_where(channels, count, busy_goes_first);
    abort_where(channels, count, !busy_goes_first);
    ncclGroupEnd();
}

static void close_channels(olk_device *device, olk_channel *const *channels, int count, bool abandon) {
    OLK_CUDA_ENTER_TO_RELEASE(device);
    /* Destroying a communicator that has not finished would wait for its peers. */
    for (int i = 0; i < count; i++)
        abandon |= !channels[i]->finished;
    if (abandon)
        abort_channels(channels, count);
    for (int i = 0; i < count; i++) {
        if (!abandon)
            ncclCommDestroy(channels[i]->comm);
        free(channels[i]);
    }
}

const olk_channel_table olk_nccl_channel_table = {
    .make_id = make_id,
    .open = open_channel,
    .start = start_transfer,
    .poll = poll_channel,
    .finish = finish_channel,
    .close = close_channels,
    .large_bytes = OLK_NCCL_LARGE_BYTES,
};
