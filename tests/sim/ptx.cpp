// Which lane holds which element follows the PTX ISA: "Matrix Fragments for mma.m16n8k16 with floating point
// type" and "Warp-level matrix load instruction: ldmatrix".
#include "tests/sim/ptx.h"

#include <cfloat>
#include <driver_types.h>

#include "runtime/tensor/scalar.h"
#include "tests/sim/block.h"
#include "tests/sim/limits.h"
#include "tests/sim/memory.h"
#include "tests/sim/settings.h"

namespace sim {
namespace {

void check_alignment(const void *address, size_t bytes) {
    if (uintptr_t(address) % bytes != 0)
        abandon_block(cudaErrorMisalignedAddress, "a misaligned address in cp.async or ldmatrix");
}

// The first lane to wake does the whole warp's work, while the others' operands are still on their stacks.
template <class Operands>
void run_as_warp(WarpCall call, Operands operands, void (*work)(const Operands (&)[warp_lanes])) {
    struct Request {
        Operands operands;
        bool done;
    } own{operands, false};
    const WarpValues &values = meet_warp(call, UINT32_MAX, uintptr_t(&own));
    if (own.done)
        return;
    if (values.present != UINT32_MAX)
        abandon_block(cudaErrorLaunchFailure, "mma and ldmatrix need all 32 lanes");
    Operands of_lane[warp_lanes];
    for (unsigned i = 0; i < warp_lanes; i++) {
        auto *request = reinterpret_cast<Request *>(values.of_lane[i]); // NOLINT(performance-no-int-to-ptr)
        of_lane[i] = request->operands;
        request->done = true;
    }
    work(of_lane);
}

struct MatrixLoad {
    uint32_t *pairs;
    const uint16_t *row;
};

template <bool transposed>
void load_for_warp(const MatrixLoad (&lanes)[warp_lanes]) {
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        auto element = [&](unsigned row, unsigned column) -> uint32_t {
            return transposed ? lanes[8 * matrix + column].row[row] : lanes[8 * matrix + row].row[column];
        };
        for (unsigned i = 0; i < warp_lanes; i++)
            lanes[i].pairs[matrix] = element(i / 4, i % 4 * 2) | element(i / 4, i % 4 * 2 + 1) << 16;
    }
}

struct MmaOperands {
    float *c;
    const uint32_t *a, *b;
};

float nth_bf16(const uint32_t *pairs, unsigned n) {
    return olk_from_bf16(uint16_t(pairs[n / 2] >> n % 2 * 16));
}

void multiply_for_warp(const MmaOperands (&lanes)[warp_lanes]) {
    float a[16][16], b[16][8], product[16][8] = {};
    for (unsigned i = 0; i < warp_lanes; i++) {
        unsigned group = i / 4, pair = i % 4 * 2;
        for (unsigned n = 0; n < 8; n++)
            a[group + n / 2 % 2 * 8][pair + n % 2 + n / 4 * 8] = nth_bf16(lanes[i].a, n);
        for (unsigned n = 0; n < 4; n++)
            b[pair + n % 2 + n / 2 * 8][group] = nth_bf16(lanes[i].b, n);
    }
    if (goes_wrong("mma"))
        std::swap(a[3], a[11]);
    for (unsigned row = 0; row < 16; row++)
        for (unsigned k = 0; k < 16; k++)
            for (unsigned column = 0; column < 8; column++)
                product[row][column] += a[row][k] * b[k][column];
    for (unsigned i = 0; i < warp_lanes; i++)
        for (unsigned n = 0; n < 4; n++)
            lanes[i].c[n] += product[i / 4 + n / 2 * 8][i % 4 * 2 + n % 2];
}

} // namespace

// A copy may land at any time until it is waited for. Until then neither the old bytes nor the new are there.
void start_copy(void *to, const void *from, size_t bytes, bool exists) {
    check_alignment(to, bytes);
    check_alignment(from, bytes);
    fill_with_garbage(to, bytes);
    unfinished_copies().push_back({to, exists ? from : nullptr, bytes});
}

void load_matrices(uint32_t (&pairs)[4], const void *row, bool transposed) {
    check_alignment(row, 16);
    run_as_warp(transposed ? WarpCall::load_transposed_matrices : WarpCall::load_matrices,
                MatrixLoad{pairs, static_cast<const uint16_t *>(row)},
                transposed ? load_for_warp<true> : load_for_warp<false>);
}

} // namespace sim

using namespace sim;

void wait_for_copies() {
    for (const AsyncCopy &copy : unfinished_copies()) {
        if (copy.from)
            memcpy(copy.to, copy.from, copy.bytes);
        else
            memset(copy.to, 0, copy.bytes);
    }
    unfinished_copies().clear();
}

void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b_upper, uint32_t b_lower) {
    const uint32_t b[] = {b_upper, b_lower};
    run_as_warp(WarpCall::multiply_add, MmaOperands{c, a, b}, multiply_for_warp);
}

uint32_t bf16_pair(float first, float second) {
    return olk_to_bf16(first) | uint32_t(olk_to_bf16(second)) << 16;
}

float quick_exp2(float x) {
    float power = exp2f(x);
    return power < FLT_MIN ? 0 : power;
}
