// Starts a simulated NCCL communicator, and runs its transfers on the simulated streams.
#include "tests/sim/communicator.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>

#include "tests/sim/memory.h"
#include "tests/sim/settings.h"

using namespace sim;

namespace {

std::vector<ncclComm_t> &communicators = *new std::vector<ncclComm_t>;

// A GPU goes on working while its host sleeps or waits in MPI, and other ranks may be counting on that.
void serve_peers_for_ever() {
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    for (;;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        Inside inside("the background");
        if (!communicators.empty())
            advance();
    }
}

void start_background_thread() {
    static bool started;
    if (std::exchange(started, true))
        return;
    lock_at_exit();
    std::thread(serve_peers_for_ever).detach();
}

// NCCL tells GPUs apart by host and bus, and reads the host's name once.
std::string gpu_identity(int device) {
    static const char *const variable = getenv("NCCL_HOSTID");
    static const std::string host = variable ? variable : "this host";
    return "device " + std::to_string(device) + " of " + host;
}

constexpr size_t connection_bytes = 1 << 20;

// NCCL's choices, at sizes that are scaled down as OLK_NCCL_LARGE_BYTES is.
std::string route_of(const Transfer &transfer) {
    if (transfer.kind == OLK_SIM_SEND || transfer.kind == OLK_SIM_RECEIVE)
        return (transfer.kind == OLK_SIM_SEND ? "to " : "from ") + std::to_string(transfer.peer);
    size_t bytes = std::max(transfer.send_bytes(), transfer.receive_bytes());
    if (transfer.kind == OLK_SIM_BROADCAST || bytes > OLK_NCCL_LARGE_BYTES / 2)
        return "ring";
    if (transfer.kind != OLK_SIM_ALL_REDUCE)
        return "pat";
    return bytes > OLK_NCCL_LARGE_BYTES / 32 ? "nvls" : "tree";
}

bool run_transfers(ncclComm &comm, std::vector<Transfer> &transfers, bool link_has_failed) {
    if (link_has_failed && !comm.aborted) {
        comm.stalled_at = comm.stalled_at.value_or(std::chrono::steady_clock::now());
        return false;
    }
    bool begun = std::exchange(comm.running, true), finished = true;
    for (const Transfer &transfer : transfers)
        if (comm.aborted)
            transfer.spoil_output();
        else if (!begun)
            transfer.begin(comm.mailbox);
    if (!comm.aborted) {
        for (Transfer &transfer : transfers) {
            if (!transfer.finished)
                transfer.try_to_finish(comm.mailbox);
            finished = finished && transfer.finished && comm.mailbox.all_sent();
        }
    }
    comm.running = !finished;
    return finished;
}

} // namespace

ncclComm::ncclComm(const std::string &name, int own_rank, int rank_count)
    : rank(own_rank), ranks(rank_count), device(host_thread().device), mailbox(name, own_rank, rank_count),
      ready_at(std::chrono::steady_clock::now() + std::chrono::seconds(connect_seconds())) {
    communicators.push_back(this);
    start_background_thread();
}

ncclComm::~ncclComm() {
    refund_device_bytes(connected.size() * connection_bytes, device);
    communicators.erase(std::find(communicators.begin(), communicators.end(), this));
}

ncclResult_t ncclComm::greet() {
    if (!mailbox.listen())
        return SIM_REFUSE(ncclInvalidUsage, "rank %d of this id is taken", rank);
    for (int to = 0; to < ranks; to++)
        mailbox.post(to, Topic::greeting, {std::to_string(ranks), gpu_identity(device)});
    return ncclSuccess;
}

ncclResult_t ncclComm::check_greetings() {
    if (std::chrono::steady_clock::now() < ready_at)
        return ncclInProgress;
    for (int from = 0; from < ranks; from++)
        if (mailbox.inbox(from, Topic::greeting).empty() || !mailbox.all_sent())
            return ncclInProgress;
    std::map<std::string, int> owners;
    for (int from = 0; from < ranks; from++) {
        Message greeting = std::move(mailbox.inbox(from, Topic::greeting).front());
        mailbox.inbox(from, Topic::greeting).pop_front();
        if (greeting.label != std::to_string(ranks))
            return SIM_REFUSE(ncclInvalidUsage, "rank %d counts %s ranks, and rank %d counts %d", from,
                              greeting.label.c_str(), rank, ranks);
        if (auto [owner, is_new] = owners.emplace(greeting.payload, from); !is_new)
            return SIM_REFUSE(ncclInvalidUsage, "Duplicate GPU detected: ranks %d and %d are both on %s",
                              owner->second, from, greeting.payload.c_str());
    }
    return ncclSuccess;
}

ncclResult_t ncclComm::connect(const Transfer &transfer) {
    std::string route = route_of(transfer);
    if (connected.count(route))
        return ncclSuccess;
    if (!charge_device_bytes(connection_bytes, device))
        return SIM_REFUSE(ncclUnhandledCudaError, "no memory for the buffers of %s", route.c_str());
    connected.insert(route);
    counters.connections++;
    return ncclSuccess;
}

void ncclComm::enqueue(const StreamRef &stream, std::vector<Transfer> transfers) {
    for (const Transfer &transfer : transfers)
        log_work(transfer.kind, stream->number);
    auto step = [this, queued = std::move(transfers), fails = link_fails(++counters.transfers)]() mutable {
        return run_transfers(*this, queued, fails);
    };
    unfinished.push_back(sim::enqueue(stream, std::move(step), end()));
}

Mark ncclComm::end() const {
    return unfinished.empty() ? Mark{} : unfinished.back();
}

bool sim::check_communicator(ncclComm_t comm) {
    return std::count(communicators.begin(), communicators.end(), comm) ||
           SIM_REFUSE(false, "no such communicator");
}

// Mail means that another rank has begun something, and a communicator's work runs in order.
void sim::add_goals_of_peers(std::vector<Mark> &goals) {
    for (ncclComm_t comm : communicators) {
        comm->mailbox.pump();
        while (!comm->unfinished.empty() && comm->unfinished.front().passed())
            comm->unfinished.pop_front();
        if (!comm->unfinished.empty() && (comm->running || comm->mailbox.has_mail()))
            goals.push_back(comm->unfinished.front());
    }
}
