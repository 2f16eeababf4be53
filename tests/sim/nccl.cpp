// NCCL's calls, for non-blocking communicators. What NCCL does on a thread of its own is done here by a later
// ncclCommGetAsyncError. A caller that does not poll finds that nothing was enqueued.
#include <algorithm>
#include <cstring>
#include <random>
#include <unistd.h>
#include <utility>

#include "tests/sim/communicator.h"
#include "tests/sim/settings.h"

using namespace sim;

namespace {

constexpr char id_prefix[] = "oarlock-sim-";

// How long NCCL takes to notice a failed link: time enough for a host that runs ahead to fill its queue.
constexpr std::chrono::milliseconds link_patience{300};

struct Batch {
    ncclComm_t comm;
    StreamRef stream;
    std::vector<Transfer> transfers{};
};

// The calls since the outermost ncclGroupStart.
struct Group {
    int depth = 0;
    ncclResult_t error = ncclSuccess;
    std::vector<Batch> batches{};
    std::vector<ncclComm_t> aborted{};
    bool has_jobs = false;
} group;

int polls_before_job() {
    if (order() == Order::eager)
        return 0;
    return order() == Order::random ? int(random_number() % 4) : 2;
}

void start_job(ncclComm &comm, std::function<ncclResult_t()> job) {
    comm.job = std::move(job);
    comm.polls_before_job = polls_before_job();
    comm.status = ncclInProgress;
    group.has_jobs = true;
}

ncclResult_t end_group() {
    if (--group.depth > 0)
        return ncclSuccess;
    if (!group.error)
        for (Batch &batch : group.batches)
            start_job(*batch.comm, [batch] {
                for (const Transfer &transfer : batch.transfers)
                    if (ncclResult_t result = batch.comm->connect(transfer))
                        return result;
                batch.comm->enqueue(batch.stream, batch.transfers);
                return ncclSuccess;
            });
    Group ended = std::exchange(group, {});
    for (ncclComm_t comm : ended.aborted) {
        wait_for(comm->end());
        delete comm;
    }
    if (ended.error)
        return ended.error;
    return ended.has_jobs ? ncclInProgress : ncclSuccess;
}

// A call outside a group is a group of one. Inside one, its failure is also the group's. A failure that
// a test asked for stays with `spoilt`, if that is given.
template <class Body>
ncclResult_t grouped_call(const char *call, Body body, ncclComm_t spoilt = nullptr) {
    auto leave = [](ncclResult_t result) {
        if (!group.error)
            group.error = result;
        ncclResult_t ending = end_group();
        return result ? result : ending;
    };
    auto run = [&] {
        group.depth++;
        return leave(body());
    };
    return gate(call, run, [&](ncclResult_t code) {
        if (spoilt && check_communicator(spoilt))
            spoilt->status = code;
        group.depth++;
        return leave(code);
    });
}

// Misuse spoils a communicator for good.
ncclResult_t check_ready(ncclComm_t comm) {
    if (!check_communicator(comm))
        return ncclInvalidArgument;
    if (comm->status == ncclInProgress)
        comm->status = SIM_REFUSE(ncclInvalidArgument, "the communicator's last call is still in progress");
    return comm->status;
}

ncclResult_t add_to_group(ncclComm_t comm, const StreamRef &stream, const Transfer &transfer) {
    auto batch = std::find_if(group.batches.begin(), group.batches.end(),
                              [&](const Batch &each) { return each.comm == comm; });
    if (batch == group.batches.end())
        batch = group.batches.insert(batch, {comm, stream});
    if (batch->stream != stream)
        return SIM_REFUSE(ncclInvalidUsage, "one communicator on two streams in a group is not simulated");
    batch->transfers.push_back(transfer);
    return ncclSuccess;
}

ncclResult_t submit(const char *call, Transfer transfer, ncclComm_t comm, cudaStream_t handle) {
    auto add = [&] {
        if (ncclResult_t result = check_ready(comm))
            return result;
        if (comm->finalized)
            return SIM_REFUSE(ncclInvalidUsage, "the communicator has been finalized");
        StreamRef stream = find_stream(handle);
        if (!stream || sticky_error)
            return ncclUnhandledCudaError;
        if (stream->device != comm->device)
            return SIM_REFUSE(ncclUnhandledCudaError, "the stream is on device %d, the communicator on %d",
                              stream->device, comm->device);
        transfer.rank = comm->rank;
        transfer.ranks = comm->ranks;
        ncclResult_t result = transfer.check(comm->device);
        return result ? result : add_to_group(comm, stream, transfer);
    };
    return grouped_call(call, add, comm);
}

} // namespace

// That of the NCCL whose behaviour is simulated, whichever header this is built with.
ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION(2, 28, 9);
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    return gate(__func__, [&] {
        std::random_device entropy;
        *uniqueId = {};
        snprintf(uniqueId->internal, sizeof uniqueId->internal, "%s%d-%08x%08x", id_prefix, getpid(),
                 entropy(), entropy());
        return ncclSuccess;
    });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    return grouped_call(__func__, [&] {
        const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
        if (!config || config->magic != initial.magic || config->blocking != 0)
            return SIM_REFUSE(ncclInvalidArgument,
                              "only NCCL_CONFIG_INITIALIZER with blocking = 0 is simulated");
        std::string name(commId.internal, strnlen(commId.internal, sizeof commId.internal));
        if (name.rfind(id_prefix, 0) != 0)
            return SIM_REFUSE(ncclInvalidArgument, "the id is not from ncclGetUniqueId");
        if (rank < 0 || rank >= nranks)
            return SIM_REFUSE(ncclInvalidArgument, "there is no rank %d among %d", rank, nranks);
        if (sticky_error)
            return ncclUnhandledCudaError;
        ncclComm_t created = *comm = new ncclComm(name, rank, nranks);
        communicators_started++;
        created->status = created->greet();
        if (created->status)
            return created->status;
        start_job(*created, [created] { return created->check_greetings(); });
        return ncclSuccess;
    });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    auto poll = [&] {
        if (!check_communicator(comm))
            return ncclInvalidArgument;
        advance();
        if (comm->status == ncclInProgress && comm->polls_before_job > 0)
            comm->polls_before_job--;
        else if (comm->status == ncclInProgress)
            comm->status = comm->job();
        if (comm->stalled_at && std::chrono::steady_clock::now() - *comm->stalled_at > link_patience &&
            comm->status == ncclSuccess)
            comm->status = SIM_REFUSE(ncclRemoteError, "a link has failed, as asked");
        *asyncError = comm->status;
        return ncclSuccess;
    };
    // It is the communicator that fails, as when a connection breaks, and not the asking.
    return gate(__func__, poll, [&](ncclResult_t code) {
        if (check_communicator(comm))
            comm->status = code;
        return poll();
    });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    return grouped_call(__func__, [&] {
        if (ncclResult_t result = check_ready(comm))
            return result;
        if (std::exchange(comm->finalized, true))
            return SIM_REFUSE(ncclInvalidArgument, "the communicator has been finalized");
        start_job(*comm, [comm] {
            advance(comm->end());
            return comm->end().passed() ? ncclSuccess : ncclInProgress;
        });
        return ncclSuccess;
    });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    return grouped_call(__func__, [&] {
        if (ncclResult_t result = check_ready(comm))
            return result;
        wait_for(comm->end());
        delete comm;
        return ncclSuccess;
    });
}

// The flag rises now, and the group's end waits for the work. That hangs if the work is queued behind a
// collective of a communicator which has not been aborted. So does joining the thread of a call in progress,
// which may be waiting for the device.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return grouped_call(__func__, [&] {
        if (!comm)
            return ncclSuccess;
        if (!check_communicator(comm) || std::exchange(comm->aborted, true))
            return ncclInvalidArgument;
        if (comm->status == ncclInProgress)
            wait_for_device();
        group.aborted.push_back(comm);
        return ncclSuccess;
    });
}

ncclResult_t ncclGroupStart() {
    return gate(__func__, [] {
        group.depth++;
        return ncclSuccess;
    });
}

ncclResult_t ncclGroupEnd() {
    auto end = [] {
        return group.depth > 0 ? end_group() : SIM_REFUSE(ncclInvalidUsage, "no group has been started");
    };
    return gate(__func__, end, [&](ncclResult_t code) {
        group.error = group.depth > 0 ? code : ncclSuccess;
        return end();
    });
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0}, comm,
                  stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0}, comm,
                  stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_BROADCAST, sendbuff, recvbuff, count, datatype, ncclSum, root}, comm,
                  stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_SEND, sendbuff, nullptr, count, datatype, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return submit(__func__, {OLK_SIM_RECEIVE, nullptr, recvbuff, count, datatype, ncclSum, peer}, comm,
                  stream);
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess:
        return "no error";
    case ncclUnhandledCudaError:
        return "unhandled cuda error";
    case ncclSystemError:
        return "unhandled system error";
    case ncclRemoteError:
        return "remote process exited or there was a network error";
    case ncclInvalidArgument:
        return "invalid argument";
    case ncclInvalidUsage:
        return "invalid usage";
    case ncclInProgress:
        return "NCCL operation in progress";
    default:
        return "unknown result code";
    }
}

const char *ncclGetLastError(ncclComm_t /* comm */) {
    Inside inside(__func__);
    return latest_complaint();
}
