// Bugs in kernels and their launches.
#include "tests/sim/injected_bugs/kernels.h"

namespace injected_bugs {
namespace {

// The sum of 0 to 127, by shuffles and then through shared memory.
__global__ void missing_barrier(float *out, bool bug) {
    float *of_warp = dynamic_shared<float>(), sum = threadIdx.x;
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    of_warp[threadIdx.x / 32] = sum;
    if (!bug)
        __syncthreads();
    out[thread_index()] = of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

__global__ void missing_warp_barrier(float *out, bool bug) {
    float *values = dynamic_shared<float>();
    values[threadIdx.x] = 1;
    if (!bug)
        __syncwarp();
    out[thread_index()] = values[threadIdx.x ^ 1];
}

__global__ void divergent_barrier(float *out, bool bug) {
    if (bug && threadIdx.x < 64) {
        __syncthreads();
        return;
    }
    out[thread_index()] = __syncthreads_or(threadIdx.x == 77) + __syncthreads_or(false);
}

__global__ void divergent_ballot(float *out, bool bug) {
    bool odd = threadIdx.x % 2;
    unsigned votes = odd ? __ballot_sync(bug ? ~0u : 0xaaaaaaaa, threadIdx.x % 32 < 4) : 0b1010;
    __syncthreads();
    out[thread_index()] = votes;
}

__global__ void shuffle_from_exited_lane(float *out, bool bug) {
    out[thread_index()] = 1;
    if (!bug || threadIdx.x % 32 < 16)
        out[thread_index()] = __shfl_xor_sync(~0u, 1.0f, 16);
}

// Only the first lane of each half-warp ends with the sum of 0 to 15.
__global__ void sum_read_in_every_lane(float *out, bool bug) {
    int sum = threadIdx.x % 16;
    for (int distance = 8; distance > 0; distance /= 2)
        sum += __shfl_down_sync(~0u, sum, distance, 16);
    out[thread_index()] = bug ? sum : __shfl_sync(~0u, sum, 0, 16);
}

__global__ void shared_memory_assumed_zero(float *out, bool bug) {
    __shared__ float ones[threads];
    if (!bug)
        ones[threadIdx.x] = 0;
    __syncthreads();
    ones[threadIdx.x]++;
    out[thread_index()] = ones[threadIdx.x];
}

__global__ void missing_copy_wait(float *out, bool bug) {
    float *copied = dynamic_shared<float>() + threadIdx.x;
    *copied = out[thread_index()] = 1;
    start_copy<sizeof(float)>(copied, &out[thread_index()], true);
    if (!bug)
        wait_for_copies();
    __syncthreads();
    out[thread_index()] = *copied;
}

// A copy of zeros starts while other warps may not have read the ones.
__global__ void early_copy(float *out, bool bug) {
    float *values = dynamic_shared<float>();
    values[threadIdx.x] = 1;
    __syncthreads();
    out[thread_index()] = values[threadIdx.x ^ 32];
    if (!bug)
        __syncthreads();
    start_copy<sizeof(float)>(&values[threadIdx.x], out, false);
    __syncthreads();
    wait_for_copies();
}

// Squares a matrix of ones, with a lane short or a row off its alignment.
template <bool lane_exits>
__global__ void square_matrix(float *out, bool bug) {
    uint32_t *ones = dynamic_shared<uint32_t>(), square[4];
    ones[threadIdx.x] = bf16_pair(1, 1);
    __syncthreads();
    if (bug && lane_exits && threadIdx.x == 5)
        return;
    load_matrices<false>(square, ones + threadIdx.x % 16 * 4 + (bug && !lane_exits));
    float sums[4] = {};
    multiply_add(sums, square, square[0], square[1]);
    out[thread_index()] = sums[threadIdx.x % 4];
}

__global__ void overrun(float *out, bool bug) {
    out[thread_index() + bug] = 1;
}

__global__ void shared_overrun(float *out, bool bug) {
    out[thread_index()] = dynamic_shared<float>()[threadIdx.x + bug] = 1;
}

// Within the allocation's last page, where no guard can be.
Outcome small_overrun(const Run &run) {
    float *out = device_array<float>(3);
    must(launch(overrun, 1, 3, 0, new_stream(), out, run.bug));
    must(cudaFree(out));
    return Outcome::correct;
}

Outcome try_launch(dim3 grid, dim3 block, size_t shared_bytes, float *out = device_array<float>(count)) {
    cudaStream_t stream = new_stream();
    must(launch(overrun, grid, block, shared_bytes, stream, out, false));
    return compare(out, {1.0f}, stream);
}

Outcome empty_grid(const Run &run) {
    return try_launch(run.bug ? 0 : 1, 1, 0);
}

Outcome tall_grid(const Run &run) {
    return try_launch({1, 65535u + run.bug}, 1, 0);
}

Outcome large_block(const Run &run) {
    return try_launch(1, {32, 32u + run.bug}, 0);
}

Outcome no_shared_memory_opt_in(const Run &run) {
    constexpr int shared_bytes = (48 << 10) + 16;
    if (!run.bug)
        must(cudaFuncSetAttribute(reinterpret_cast<const void *>(overrun),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    return try_launch(1, 1, shared_bytes);
}

// The bug asks an Ampere for what a Hopper has.
Outcome shared_memory_of_another_gpu(const Run &run) {
    setenv("OARLOCK_SIM_GPU", "ampere", 1);
    int shared_bytes = 227 << 10;
    if (!run.bug)
        must(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    must(cudaFuncSetAttribute(reinterpret_cast<const void *>(overrun),
                              cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    return try_launch(1, 1, shared_bytes);
}

Outcome host_pointer(const Run &run) {
    float on_host;
    return try_launch(1, 1, 0, run.bug ? &on_host : device_array<float>(1));
}

struct Arguments {
    bool flag;
    float *out;
};

__global__ void write_flag(Arguments arguments) {
    *arguments.out = arguments.flag;
}

[[maybe_unused]] Outcome host_pointer_in_struct(const Run &run) {
    cudaStream_t stream = new_stream();
    float on_host, *out = run.bug ? &on_host : device_array<float>(1);
    must(launch(write_flag, 1, 1, 0, stream, Arguments{true, out}));
    return compare(out, {1.0f}, stream);
}

std::vector<Program> kernel_programs() {
    constexpr size_t shared_bytes = threads * sizeof(float);
    return {
        {"missing __syncthreads", run_kernel<missing_barrier, 127 * 64, shared_bytes>, Outcome::wrong_values},
            {"missing __syncwarp", run_kernel<missing_warp_barrier, 1, shared_bytes>, Outcome::wrong_values},
            {"divergent barrier", run_kernel<divergent_barrier, 1>, Outcome::faulted, "different barriers"},
            {"divergent ballot", run_kernel<divergent_ballot, 0b1010>, Outcome::faulted, "never come"},
            {"shuffle from an exited lane", run_kernel<shuffle_from_exited_lane, 1>, Outcome::wrong_values},
            {"sum read in every lane", run_kernel<sum_read_in_every_lane, 120>, Outcome::wrong_values},
            {"shared memory assumed zero", run_kernel<shared_memory_assumed_zero, 1>, Outcome::wrong_values},
            {"missing wait for a copy", run_kernel<missing_copy_wait, 1, shared_bytes>,
             Outcome::wrong_values},
            {"early copy", run_kernel<early_copy, 1, shared_bytes>, Outcome::wrong_values},
            {"mma with a lane short", run_kernel<square_matrix<true>, 16, shared_bytes>, Outcome::faulted,
             "all 32 lanes"},
            {"misaligned matrix row", run_kernel<square_matrix<false>, 16, shared_bytes>, Outcome::faulted,
             "misaligned"},
            {"overrun", run_kernel<overrun, 1>, Outcome::faulted, "block (15, 0, 0), thread (127, 0, 0)"},
            {"shared overrun", run_kernel<shared_overrun, 1, shared_bytes>, Outcome::faulted,
             "out-of-bounds"},
#ifdef __SANITIZE_ADDRESS__
            {"small overrun", small_overrun, Outcome::crashed, "use-after-poison"},
#else
            {"small overrun", small_overrun, Outcome::faulted, "just outside these 12 bytes"},
#endif
            {"empty grid", empty_grid, Outcome::refused, "cannot launch 0 x"},
            {"tall grid", tall_grid, Outcome::refused, "cannot launch 1 x 65536"},
            {"large block", large_block, Outcome::refused, "of 32 x 33"},
            {"no shared-memory opt-in", no_shared_memory_opt_in, Outcome::refused,
             "over this kernel's limit"},
            {"shared memory of another GPU", shared_memory_of_another_gpu, Outcome::refused,
             "over the device's 166912"},
            {"host pointer", host_pointer, Outcome::refused, "an argument"},
#if __has_builtin(__builtin_clear_padding)
            {"host pointer in a struct", host_pointer_in_struct, Outcome::refused, "pointer to host memory"},
#endif
    };
}

const Listing listing(kernel_programs);

} // namespace
} // namespace injected_bugs
