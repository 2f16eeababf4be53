// The interpreter's instructions at their edges, against values worked out from the PTX ISA. These have no
// bug.
#include <cstdio>

#include "tests/sim/injected_bugs/programs.h"

namespace injected_bugs {
namespace {

// The PTX leaves a result in d, with g, h, w and p free for 16 and 64 bits and a predicate.
#define EXPECT(expected, ptx)                                                                                \
    do {                                                                                                     \
        uint32_t result;                                                                                     \
        asm volatile("{.reg .b32 d; .reg .b16 g, h; .reg .b64 w; .reg .pred p; " ptx "; mov.b32 %0, d;}"     \
                     : "=r"(result));                                                                        \
        if (result != uint32_t(expected))                                                                    \
            *failed_line = __LINE__;                                                                         \
    } while (false)
#define UPPER_HALF "; mov.b64 {_, d}, w"
#define AS_NUMBER "; selp.u32 d, 1, 0, p"

__global__ void integers(int *failed_line) {
    EXPECT(0x80000000, "add.s32 d, 0x7fffffff, 1");
    EXPECT(1, "add.u64 w, 0xffffffff, 1" UPPER_HALF);
    EXPECT(0, "add.u16 h, 0xffff, 1; cvt.u32.u16 d, h");
    EXPECT(-1, "mul.hi.s32 d, -2, 3");
    EXPECT(2, "mul.hi.u32 d, -2, 3");
    EXPECT(7, "mad.hi.u32 d, -2, 3, 5");
    EXPECT(-1, "mul.wide.s32 w, -2, 3" UPPER_HALF);
    EXPECT(3, "mad.wide.u32 w, -2, 3, 6" UPPER_HALF);
    EXPECT(0x7fffffff, "mul.hi.u64 w, -1, 0x8000000000000000" UPPER_HALF);
    EXPECT(-2, "div.s32 d, -7, 3");
    EXPECT(-1, "rem.s32 d, -7, 3");
    EXPECT(0, "rem.u32 d, -7, 3");
    EXPECT(7, "abs.s32 d, -7");
    EXPECT(-7, "min.s32 d, -7, 3");
    EXPECT(3, "min.u32 d, -7, 3");
    EXPECT(1, "setp.lt.s16 p, -1, 0" AS_NUMBER);
    EXPECT(0, "setp.lt.u64 p, -1, 0" AS_NUMBER);
    EXPECT(5, "setp.eq.s32 p, 1, 2; mov.b32 d, 4; @p mov.b32 d, 6; @!p add.s32 d, d, 1");
}

__global__ void bits(int *failed_line) {
    EXPECT(0, "shl.b32 d, 1, 32");
    EXPECT(0, "shr.u32 d, -1, 40");
    EXPECT(-1, "shr.s32 d, 0x80000000, 40");
    EXPECT(0x40000000, "shl.b64 w, 1, 62" UPPER_HALF);
    EXPECT(0xbcdef012, "shf.l.wrap.b32 d, 0x12345678, 0x9abcdef0, 40");
    EXPECT(0xf0123456, "shf.r.wrap.b32 d, 0x12345678, 0x9abcdef0, 40");
    EXPECT(0x12345678, "shf.l.clamp.b32 d, 0x12345678, 0x9abcdef0, 40");
    EXPECT(0x9abcdef0, "shf.r.clamp.b32 d, 0x12345678, 0x9abcdef0, 40");
    EXPECT(0xde, "bfe.u32 d, 0x9abcdef0, 8, 8");
    EXPECT(0xffffffde, "bfe.s32 d, 0x9abcdef0, 8, 8");
    EXPECT(0xfffffff9, "bfe.s32 d, 0x9abcdef0, 28, 8");
    EXPECT(0x12ff5678, "bfi.b32 d, 0xfff, 0x12345678, 16, 8");
    EXPECT(0xff9a1278, "prmt.b32 d, 0x12345678, 0x9abcdef0, 0xf730");
    EXPECT(33, "popc.b64 d, 0x1ffffffff");
    EXPECT(32, "clz.b32 d, 0");
    EXPECT(31, "clz.b64 d, 0x100000000");
    EXPECT(0x1e6a2c48, "brev.b32 d, 0x12345678");
    EXPECT(8, "bfind.u32 d, 0x1ff");
    EXPECT(23, "bfind.shiftamt.u32 d, 0x1ff");
    EXPECT(-1, "bfind.u64 d, 0");
    EXPECT(0x56781234, "mov.b32 d, 0x12345678; mov.b32 {h, g}, d; mov.b32 d, {g, h}");
}

__global__ void reals(int *failed_line) {
    EXPECT(0x3f800000, "add.rn.f32 d, 0f3F800000, 0f33800000"); // 1 + 2^-24
    EXPECT(0x3f800001, "add.rp.f32 d, 0f3F800000, 0f33800000");
    EXPECT(0x3f7fffff, "fma.rm.f32 d, 0f3F800000, 0f3F800000, 0fB0000000");
    EXPECT(0xa8800000, "fma.rn.f32 d, 0f3F800001, 0f3F7FFFFE, 0fBF800000"); // -2^-46, if it is fused
    EXPECT(0x00400000, "mul.f32 d, 0f00800000, 0f3F000000");
    EXPECT(0, "mul.ftz.f32 d, 0f00800000, 0f3F000000");
    EXPECT(0, "mul.ftz.f32 d, 0f00400000, 0f40000000");
    EXPECT(0x7fffffff, "sub.f32 d, 0f7F800000, 0f7F800000");
    EXPECT(0x3f800000, "max.f32 d, 0f7FC00000, 0f3F800000");
    EXPECT(0x3f800000, "min.f32 d, 0f3F800000, 0f7FC00000");
    EXPECT(0x80000000, "min.f32 d, 0f80000000, 0f00000000");
    EXPECT(0, "max.f32 d, 0f00000000, 0f80000000");
    EXPECT(0xc0000000, "mov.b32 d, 0f40000000; copysign.f32 d, 0fBF800000, d");
    EXPECT(0, "div.approx.f32 d, 0f7F000000, 0f7F000000");
    EXPECT(0, "ex2.approx.ftz.f32 d, 0fC2FE0000"); // 2^-127
    EXPECT(0x3f000000, "rsqrt.approx.f32 d, 0f40800000");
    EXPECT(0xbf800000, "tanh.approx.f32 d, 0fFF800000");
    EXPECT(0, "setp.ne.f32 p, 0f7FC00000, 0f3F800000" AS_NUMBER);
    EXPECT(1, "setp.neu.f32 p, 0f7FC00000, 0f3F800000" AS_NUMBER);
    EXPECT(1, "setp.nan.f64 p, 0d0000000000000000, 0d7FF8000000000000" AS_NUMBER);
}

__global__ void conversions(int *failed_line) {
    EXPECT(2, "cvt.rni.s32.f32 d, 0f40200000"); // 2.5
    EXPECT(3, "cvt.rpi.s32.f32 d, 0f40200000");
    EXPECT(-2, "cvt.rzi.s32.f32 d, 0fC0200000");
    EXPECT(0xc0400000, "cvt.rmi.f32.f32 d, 0fC0200000");
    EXPECT(0x7fffffff, "cvt.rzi.s32.f32 d, 0f7F800000");
    EXPECT(0, "cvt.rzi.u32.f32 d, 0fC0200000");
    EXPECT(0, "cvt.rzi.s32.f32 d, 0f7FC00000");
    EXPECT(0x80000000, "cvt.rzi.s64.f32 w, 0f7FC00000" UPPER_HALF);
    EXPECT(0x3f800000, "cvt.sat.f32.f32 d, 0f40200000");
    EXPECT(0, "cvt.sat.f32.f32 d, 0f7FC00000");
    EXPECT(0x4f7fffff, "cvt.rz.f32.u32 d, 0xffffffff");
    EXPECT(-128, "mov.b32 d, 0x180; cvt.s32.s8 d, d");
    EXPECT(-1, "mov.b64 w, 0x80000000; cvt.s64.s32 w, w" UPPER_HALF);
    EXPECT(0x3f803f82, "cvt.rn.bf16x2.f32 d, 0f3F808000, 0f3F818000"); // two ties
    EXPECT(0x7fff, "cvt.rn.bf16.f32 h, 0fFFC00000; cvt.u32.u16 d, h");
}

__global__ void collectives(int *failed_line) {
    const int lane = threadIdx.x % 32;
    EXPECT(lane < 3 ? lane : lane - 3, "mov.b32 d, %%laneid; shfl.sync.up.b32 d, d, 3, 0, -1");
    EXPECT(lane % 8 < 5 ? lane + 3 : lane, "mov.b32 d, %%laneid; shfl.sync.down.b32 d, d, 3, 0x181f, -1");
    EXPECT(lane < 29, "shfl.sync.down.b32 d|p, 0, 3, 31, -1" AS_NUMBER);
    EXPECT(lane / 8 * 8 + 2, "mov.b32 d, %%laneid; shfl.sync.idx.b32 d, d, 10, 0x181f, -1");
    EXPECT(lane ^ 5, "mov.b32 d, %%laneid; shfl.sync.bfly.b32 d, d, 5, 31, -1");
    EXPECT(~7u, "mov.b32 d, %%laneid; setp.lt.u32 p, d, 3; vote.sync.ballot.b32 d, !p, -1");
    EXPECT(0, "mov.b32 d, %%laneid; setp.lt.u32 p, d, 31; vote.sync.all.pred p, p, -1" AS_NUMBER);
    EXPECT(496, "mov.b32 d, %%laneid; redux.sync.add.u32 d, d, -1");
    EXPECT(-9, "mov.b32 d, %%laneid; sub.s32 d, d, 9; redux.sync.min.s32 d, d, -1");
    EXPECT(-1, "mov.b32 d, %%laneid; sub.s32 d, d, 9; redux.sync.max.u32 d, d, -1");
    EXPECT(0, "mov.b32 d, %%tid.y; setp.eq.u32 p, d, 0; bar.red.and.pred p, 0, p" AS_NUMBER);
    EXPECT(32, "mov.b32 d, %%tid.y; setp.eq.u32 p, d, 1; bar.red.popc.u32 d, 0, p");
}

__device__ const short table[] = {5, -6, 7};

__device__ __noinline__ long sum_through_pointer(const long *values, int count) {
    long sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

// Lanes go round the callee's loop different numbers of times, and its pointer is generic.
__global__ void calls(int *failed_line) {
    __shared__ long shared[3];
    long local[] = {table[0], table[threadIdx.y + 1], 0};
    if (threadIdx.y == 0 && threadIdx.x < 3)
        shared[threadIdx.x] = 100;
    __syncthreads();
    int count = threadIdx.x % 3;
    long expected = threadIdx.x % 2 ? 100 * count : (count > 0) * 5 + (count > 1) * (threadIdx.y ? 7 : -6);
    if (sum_through_pointer(threadIdx.x % 2 ? shared : local, count) != expected)
        *failed_line = __LINE__;
}

template <void (*kernel)(int *)>
Outcome check(const Run &) {
    int *failed_line = upload<int>({0}), *copied = pinned_array<int>(1);
    cudaStream_t stream = new_stream();
    must(launch(kernel, 1, {32, 2}, 0, stream, failed_line));
    must(cudaMemcpyAsync(copied, failed_line, sizeof(int), cudaMemcpyDeviceToHost, stream));
    finish(stream);
    if (*copied)
        fprintf(stderr, "line %d gives another value\n", *copied);
    return *copied ? Outcome::wrong_values : Outcome::correct;
}

Program without_bug(const char *name, Outcome (*run)(const Run &)) {
    return {name, run, Outcome::correct, "", ""};
}

std::vector<Program> instruction_programs() {
    return {without_bug("integers", check<integers>),
            without_bug("bits", check<bits>),
            without_bug("reals", check<reals>),
            without_bug("conversions", check<conversions>),
            without_bug("collectives", check<collectives>),
            without_bug("calls", check<calls>)};
}

const Listing listing(instruction_programs);

} // namespace
} // namespace injected_bugs
