// Bugs that only the PTX interpreter finds, or finds in every order. nvcc compiles these.
#include "tests/sim/injected_bugs/kernels.h"

namespace injected_bugs {
namespace {

// A value that the compiler cannot see through, so that it keeps the bug.
__device__ unsigned opaque(unsigned value) {
    asm volatile("" : "+r"(value));
    return value;
}

__global__ void misaligned_vector(float *out, bool bug) {
    if (threadIdx.x % 4 == 0)
        *reinterpret_cast<float4 *>(out + thread_index() + (bug && threadIdx.x == 68)) = {1, 1, 1, 1};
}

// The variable promises 4 bytes of alignment, and gets no more.
__global__ void underaligned_variable(float *out, bool bug) {
    __shared__ float loose[2];
    __shared__ __align__(8) float aligned[2];
    float *values = bug ? loose : aligned;
    if (threadIdx.x < 2)
        values[threadIdx.x] = 1;
    __syncthreads();
    float2 pair = *reinterpret_cast<float2 *>(values + opaque(0));
    out[thread_index()] = pair.x + pair.y;
}

__global__ void read_past_allocation(float *out, bool bug) {
    volatile float *values = out;
    values[thread_index()] = 1;
    values[thread_index()] = values[thread_index() + bug] != 0;
}

__global__ void read_into_next_variable(float *out, bool bug) {
    __shared__ float first[threads], second[threads];
    first[threadIdx.x] = second[threadIdx.x] = 1;
    __syncthreads();
    out[thread_index()] = first[threadIdx.x + bug] * second[threadIdx.x ^ 1];
}

__global__ void write_past_dynamic_shared(float *out, bool bug) {
    volatile float *values = dynamic_shared<float>();
    values[threadIdx.x + bug] = 1;
    out[thread_index()] = values[threadIdx.x + bug];
}

__global__ void read_past_local_array(float *out, bool bug) {
    unsigned values[8];
    for (unsigned i = 0; i < 8; i++)
        values[opaque(i)] = threadIdx.x + i;
    out[thread_index()] = values[opaque(7 + bug)] - threadIdx.x;
}

__global__ void read_unwritten_shared(float *out, bool bug) {
    volatile float *values = dynamic_shared<float>();
    if (!bug || blockIdx.x % 2)
        values[threadIdx.x] = 1;
    out[thread_index()] = values[threadIdx.x];
}

enum Hazard {
    read_after_write,
    write_after_read,
    write_after_write
};

// Every thread writes the same value, which makes the results right even with the bug.
template <class T, Hazard hazard, unsigned partner>
__global__ void race(float *out, bool bug) {
    volatile T *values = dynamic_shared<T>();
    values[threadIdx.x] = 1;
    __syncthreads();
    T seen = 1;
    if (hazard == write_after_read)
        seen = values[threadIdx.x ^ partner];
    else
        values[threadIdx.x ^ partner] = 1;
    if (partner >= 32)
        bug ? __syncwarp() : __syncthreads();
    else if (!bug)
        __syncwarp();
    if (hazard == read_after_write)
        seen = values[threadIdx.x];
    else
        values[threadIdx.x] = 1;
    out[thread_index()] = seen;
}

__global__ void barrier_of_half_a_warp(float *out, bool bug) {
    volatile float *values = dynamic_shared<float>();
    values[threadIdx.x] = 1;
    __syncwarp(threadIdx.x & 16 ? 0xffff0000 : 0xffff);
    out[thread_index()] = values[threadIdx.x ^ (bug ? 16 : 8)];
}

// Lanes meet at an ldmatrix, but it orders no memory.
__global__ void ldmatrix_without_barrier(float *out, bool bug) {
    uint4 *rows = dynamic_shared<uint4>();
    rows[threadIdx.x] = {1, 1, 1, 1};
    if (!bug)
        __syncwarp();
    uint32_t pairs[4];
    load_matrices<false>(pairs, &rows[threadIdx.x]);
    out[thread_index()] = pairs[0] + pairs[3];
}

enum CopyBug {
    no_wait,
    no_barrier_after,
    no_barrier_before,
    too_few_groups,
    exit_early,
    misaligned_source
};

template <CopyBug kind>
__global__ void copy(float *out, bool has_bug) {
    auto bug = [&](CopyBug which) { return has_bug && kind == which; };
    float *stages = dynamic_shared<float>(), *own = &out[thread_index()];
    volatile float *visible = stages;
    *own = visible[threadIdx.x] = 1;
    __syncthreads();
    float sum = visible[threadIdx.x ^ 32];
    if (!bug(no_barrier_before))
        __syncthreads();

    for (unsigned stage = 0; stage < 2; stage++) {
        start_copy<4>(&stages[stage * threads + threadIdx.x],
                      reinterpret_cast<char *>(own) + bug(misaligned_source), stage == 0);
        asm volatile("cp.async.commit_group;");
    }
    if (bug(exit_early))
        return;
    if (bug(too_few_groups))
        asm volatile("cp.async.wait_group 2;" ::: "memory");
    else
        asm volatile("cp.async.wait_group 1;" ::: "memory");
    if (!bug(no_barrier_after))
        __syncthreads();
    sum += visible[threadIdx.x ^ 32];

    if (!bug(no_wait))
        wait_for_copies();
    *own = sum + visible[threads + threadIdx.x];
}

__global__ void different_barriers(float *out, bool bug) {
    if (bug && threadIdx.x < 64)
        out[thread_index()] = __syncthreads_or(true);
    else
        out[thread_index()] = __syncthreads_count(threadIdx.x % 3 == 0);
}

__global__ void barrier_in_part_of_a_warp(float *out, bool bug) {
    if (!bug || threadIdx.x % 2)
        __syncthreads();
    out[thread_index()] = __shfl_xor_sync(~0u, 1, 1);
}

__global__ void divergent_shuffle(float *out, bool bug) {
    int value = threadIdx.x % 32;
    if (value < 16)
        value = __shfl_sync(bug ? ~0u : 0xffff, value, 3);
    else
        value = 3;
    __syncthreads();
    out[thread_index()] = value;
}

__global__ void lane_outside_its_mask(float *out, bool bug) {
    out[thread_index()] = __any_sync(~0u << bug, true);
}

__global__ void shuffle_from_exited_lane(float *out, bool bug) {
    out[thread_index()] = 1;
    if (!bug || threadIdx.x % 32 < 16)
        out[thread_index()] = __shfl_xor_sync(~0u, 1.0f, 16);
}

__global__ void mma_in_part_of_a_warp(float *out, bool bug) {
    const uint32_t ones = bf16_pair(1, 1);
    float sums[4] = {};
    if (!bug || threadIdx.x % 32 != 5)
        multiply_add(sums, {ones, ones, ones, ones}, ones, ones);
    out[thread_index()] = sums[3];
}

// A GPU's NaN has a mantissa of all ones. Rounding it by adding carries into the sign.
__global__ void nan_rounded_by_adding(float *out, bool bug) {
    float nan = __uint_as_float(opaque(0x7f800000)) * __uint_as_float(opaque(0));
    uint32_t bits = bug ? (__float_as_uint(nan) + 0x8000) >> 16 : bf16_pair(nan, 0);
    out[thread_index()] = isnan(__uint_as_float(bits << 16));
}

__global__ void traps(float *out, bool bug) {
    if (bug && thread_index() == 200)
        __trap();
    out[thread_index()] = 1;
}

__global__ void __launch_bounds__(threads / 2) tightly_bounded(float *, bool) {}

__global__ void with_static_shared(float *out, bool) {
    __shared__ volatile float values[256];
    values[threadIdx.x] = 1;
    out[thread_index()] = values[threadIdx.x];
}

__global__ void with_unknown_opcode(float *out, bool) {
    out[thread_index()] = __match_any_sync(~0u, threadIdx.x);
}

__global__ void with_unknown_modifier(float *out, bool) {
    asm("add.sat.s32 %0, %1, 1;" : "=r"(*reinterpret_cast<int *>(out)) : "r"(threadIdx.x));
}

template <void (*kernel)(float *, bool), int expected, size_t shared_bytes = 0>
Outcome run_if_bug(const Run &run) {
    return run.bug ? run_kernel<kernel, expected, shared_bytes>(run)
                   : run_kernel<with_static_shared, 1, 47 << 10>(run);
}

constexpr size_t a_float_each = threads * sizeof(float);

template <class T, Hazard hazard, unsigned partner>
constexpr auto run_race = run_kernel<race<T, hazard, partner>, 1, a_float_each>;

template <CopyBug kind>
constexpr auto run_copy = run_kernel<copy<kind>, 2, 2 * a_float_each>;

constexpr Outcome faulted = Outcome::faulted, refused = Outcome::refused,
                  wrong_values = Outcome::wrong_values;

std::vector<Program> ptx_programs() {
    return {
        {"misaligned vector", run_kernel<misaligned_vector, 1>, faulted,
         "thread 68: misaligned access of 16 bytes"},
        {"underaligned variable", run_kernel<underaligned_variable, 2>, faulted,
         "misaligned access of 8 bytes"},
        {"read past an allocation", run_kernel<read_past_allocation, 1>, faulted,
         "offset 8192 in 8192 bytes of device"},
        {"read into the next variable", run_kernel<read_into_next_variable, 1>, faulted,
         "offset 512 in 512 bytes of shared"},
        {"write past dynamic shared memory", run_kernel<write_past_dynamic_shared, 1, a_float_each>, faulted,
         "offset 512 in 512 bytes of shared"},
        {"read past a local array", run_kernel<read_past_local_array, 7>, faulted,
         "offset 32 in 32 bytes of local"},
        {"read of another block's shared memory", run_kernel<read_unwritten_shared, 1, a_float_each>,
         wrong_values},

        {"read after write in a warp", run_race<float, read_after_write, 1>, faulted, "it reads what thread"},
        {"write after read in a warp", run_race<float, write_after_read, 1>, faulted,
         "read, with no barrier"},
        {"write after write in a warp", run_race<float, write_after_write, 1>, faulted,
         "it overwrites what thread"},
        {"read after write between warps", run_race<float, read_after_write, 32>, faulted,
         "a race in shared memory"},
        {"write after read between warps", run_race<float, write_after_read, 32>, faulted,
         "a race in shared memory"},
        {"write after write between warps", run_race<float, write_after_write, 32>, faulted,
         "wrote, with no barrier"},
        {"race on single bytes", run_race<uint8_t, read_after_write, 1>, faulted, "it reads what thread"},
        {"barrier of half a warp", run_kernel<barrier_of_half_a_warp, 1, a_float_each>, faulted,
         "it reads what thread"},
        {"ldmatrix without a barrier", run_kernel<ldmatrix_without_barrier, 2, 4 * a_float_each>, faulted,
         "that instruction is ldmatrix"},

        {"cp.async not waited for", run_copy<no_wait>, faulted, "is still copying"},
        {"cp.async with no barrier after", run_copy<no_barrier_after>, faulted, "a race in shared memory"},
        {"cp.async with no barrier before", run_copy<no_barrier_before>, faulted, "a race in shared memory"},
        {"cp.async of a group not waited for", run_copy<too_few_groups>, faulted, "is still copying"},
        {"cp.async unfinished at exit", run_copy<exit_early>, faulted,
         "exits while its cp.async is unfinished"},
        {"cp.async from a misaligned source", run_copy<misaligned_source>, faulted,
         "misaligned access of 4 bytes"},

        {"different barriers", run_kernel<different_barriers, 43>, faulted, "at a different barrier"},
        {"barrier in part of a warp", run_kernel<barrier_in_part_of_a_warp, 1>, faulted, "which never comes"},
        {"divergent shuffle", run_kernel<divergent_shuffle, 3>, faulted, "which never comes"},
        {"lane outside its mask", run_kernel<lane_outside_its_mask, 1>, faulted, "missing from its own mask"},
        {"shuffle from an exited lane", run_kernel<shuffle_from_exited_lane, 1>, wrong_values},
        {"mma in part of a warp", run_kernel<mma_in_part_of_a_warp, 16>, faulted, "waits for lane 5"},

        {"NaN rounded by adding", run_kernel<nan_rounded_by_adding, 1>, wrong_values},
        {"trap", run_kernel<traps, 1>, faulted, "block (1, 0, 0), thread 72: the kernel trapped"},
        {"block over its launch bound", run_if_bug<tightly_bounded, 1>, refused, "launch bound, 64 threads"},
        {"static and dynamic shared memory", run_if_bug<with_static_shared, 1, 48 << 10>, refused,
         "limit, 48128"},
        {"unknown opcode", run_if_bug<with_unknown_opcode, 1>, refused, "does not know match.any.sync.b32"},
        {"unknown modifier", run_if_bug<with_unknown_modifier, 1>, refused, "does not know add.sat.s32"}};
}

const Listing listing(ptx_programs);

} // namespace
} // namespace injected_bugs
