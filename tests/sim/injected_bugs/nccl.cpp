// Bugs in the use of NCCL.
#include "tests/sim/injected_bugs/programs.h"

#include <string>
#include <unistd.h>

#include "runtime/tensor/scalar.h"

namespace injected_bugs {
namespace {

using Floats = std::vector<float>;

void wait_for_call(ncclComm_t comm, ncclResult_t result) {
    while (result == ncclInProgress) {
        usleep(50);
        if (ncclCommGetAsyncError(comm, &result) != ncclSuccess)
            conclude(Outcome::refused);
    }
    if (result != ncclSuccess)
        conclude(Outcome::refused);
}

ncclComm_t join(const Run &run, int id = 0) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    ncclResult_t result = ncclCommInitRankConfig(&comm, run.ranks, run.ids[id], run.rank, &config);
    wait_for_call(comm, result);
    return comm;
}

ncclResult_t start_sum(float *values, size_t count, ncclComm_t comm, cudaStream_t stream) {
    return ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm, stream);
}

// Sums ones, and ends the communicator in good order.
Outcome sum_ones(const Run &run, size_t count) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float *values = upload(Floats(count, 1));
    wait_for_call(comm, start_sum(values, count, comm, stream));
    wait_for_call(comm, ncclCommFinalize(comm));
    wait_for_call(comm, ncclCommDestroy(comm));
    return compare(values, Floats(count, run.ranks), stream);
}

// More than a socket holds at once.
Outcome mismatched_counts(const Run &run) {
    return sum_ones(run, 300000 + (run.bug && run.rank == 1));
}

Outcome two_ranks_on_one_device(const Run &run) {
    must(cudaSetDevice(0));
    if (!run.bug)
        setenv("NCCL_HOSTID", std::to_string(run.rank).c_str(), 1);
    return sum_ones(run, 1);
}

Outcome in_progress_taken_as_enqueued(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float *values = upload<float>({1});
    ncclResult_t result = start_sum(values, 1, comm, stream);
    if (!run.bug)
        wait_for_call(comm, result);
    return compare<float>(values, {2}, stream);
}

Outcome communicator_reused_early(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float *values = upload<float>({1});
    ncclResult_t result = start_sum(values, 1, comm, stream);
    if (!run.bug)
        wait_for_call(comm, result);
    wait_for_call(comm, start_sum(values, 1, comm, stream));
    return compare<float>(values, {4}, stream);
}

Outcome collective_before_its_input(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t compute = new_stream(), communication = new_stream();
    int8_t *values = upload<int8_t>({-9});
    must(cudaMemsetAsync(values, 5 - run.rank, 1, compute));
    if (!run.bug)
        follow(communication, compute);
    wait_for_call(comm, ncclAllReduce(values, values, 1, ncclInt8, ncclMin, comm, communication));
    return compare<int8_t>(values, {4}, communication);
}

Outcome crossed_communicators(const Run &run) {
    ncclComm_t comms[] = {join(run, 0), join(run, 1)};
    if (run.bug && run.rank == 1)
        std::swap(comms[0], comms[1]);
    cudaStream_t stream = new_stream();
    float *values = upload<float>({1});
    for (ncclComm_t comm : comms)
        wait_for_call(comm, start_sum(values, 1, comm, stream));
    finish(stream, run.bug);
    return compare<float>(values, {4}, stream);
}

Outcome ring_without_a_group(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    int next = (run.rank + 1) % run.ranks, previous = (run.rank + run.ranks - 1) % run.ranks;
    int *sent = upload<int>({run.rank}), *received = device_array<int>(1);
    if (!run.bug)
        wait_for_call(comm, ncclGroupStart());
    wait_for_call(comm, ncclSend(sent, 1, ncclInt32, next, comm, stream));
    wait_for_call(comm, ncclRecv(received, 1, ncclInt32, previous, comm, stream));
    if (!run.bug)
        wait_for_call(comm, ncclGroupEnd());
    finish(stream, run.bug);
    return compare<int>(received, {previous}, stream);
}

// A reduce-scatter and an all-gather make an all-reduce.
Outcome wrong_place_in_place(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    double rank = run.rank, *all = upload<double>({rank, -rank, 1, 2, 3, 10 * rank}),
           *own = all + 2 * run.rank;
    wait_for_call(comm,
                  ncclReduceScatter(all, run.bug ? all + 1 : own, 2, ncclDouble, ncclMax, comm, stream));
    wait_for_call(comm, ncclAllGather(own, all, 2, ncclDouble, comm, stream));
    return compare<double>(all, {2, 0, 1, 2, 3, 20}, stream);
}

Outcome different_roots(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    int64_t *values = upload<int64_t>({run.rank});
    wait_for_call(
        comm, ncclBroadcast(values, values, 1, ncclInt64, run.bug && run.rank == 0 ? 2 : 1, comm, stream));
    return compare<int64_t>(values, {1}, stream);
}

// 256 + 1 + 1 is a bf16, but 256 + 1 is not.
Outcome sum_in_bf16(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float part = run.rank == 0 ? 256 : 1, *floats = upload(Floats(3, part));
    if (!run.bug) {
        wait_for_call(comm, start_sum(floats, 3, comm, stream));
        return compare(floats, Floats(3, 258), stream);
    }
    uint16_t *halves = upload(std::vector<uint16_t>(3, olk_to_bf16(part)));
    wait_for_call(comm, ncclAllReduce(halves, halves, 3, ncclBfloat16, ncclSum, comm, stream));
    return compare(halves, std::vector<uint16_t>(3, olk_to_bf16(258)), stream);
}

// Rank 1 never joins the first sum. The corrected form repeats it on a new communicator.
Outcome output_used_after_abort(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float *values = upload<float>({1});
    if (run.rank == 0)
        wait_for_call(comm, start_sum(values, 1, comm, stream));
    wait_for_call(comm, ncclCommAbort(comm));
    comm = join(run, 1);
    if (!run.bug)
        values = upload<float>({1});
    wait_for_call(comm, start_sum(values, 1, comm, stream));
    return compare<float>(values, {2}, stream);
}

// The corrected form blocks rank 1 where the simulator cannot see it, as MPI would, until rank 0 has its sum.
Outcome rank_leaves_before_enqueueing(const Run &run) {
    ncclComm_t comm = join(run);
    cudaStream_t stream = new_stream();
    float *values = upload<float>({1});
    ncclResult_t result = start_sum(values, 1, comm, stream);
    if (run.bug && run.rank == 1)
        return Outcome::correct;
    wait_for_call(comm, result);
    char token = 0;
    if (run.rank == 0)
        finish(stream, run.bug);
    if ((run.rank == 0 ? write(run.pipe[1], &token, 1) : read(run.pipe[0], &token, 1)) != 1)
        return Outcome::refused;
    return compare<float>(values, {2}, stream);
}

std::vector<Program> nccl_programs() {
    const char *all = "eager late newest random";
    return {
        {"mismatched counts", mismatched_counts, Outcome::wrong_values, "of 300001 elements", all, 3},
        {"two ranks on one device", two_ranks_on_one_device, Outcome::refused, "Duplicate GPU", all, 2},
        {"in progress taken as enqueued", in_progress_taken_as_enqueued, Outcome::wrong_values, "", all, 2},
        {"communicator reused early", communicator_reused_early, Outcome::refused, "still in progress", all,
         2},
        {"collective before its input", collective_before_its_input, Outcome::wrong_values, "", "late newest",
         2},
        {"crossed communicators", crossed_communicators, Outcome::hung, "", all, 2},
        {"ring without a group", ring_without_a_group, Outcome::hung, "", all, 3},
        {"wrong place in place", wrong_place_in_place, Outcome::refused, "not in place", all, 3},
        {"different roots", different_roots, Outcome::wrong_values, "broadcast from rank 2", all, 3},
        {"sum in bf16", sum_in_bf16, Outcome::wrong_values, "", all, 3},
        {"output used after an abort", output_used_after_abort, Outcome::wrong_values, "", all, 2},
        {"rank leaves before enqueueing", rank_leaves_before_enqueueing, Outcome::hung, "", all, 2},
    };
}

const Listing listing(nccl_programs);

} // namespace
} // namespace injected_bugs
