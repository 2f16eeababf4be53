// Reduces arrays of each of NCCL's element types.
#include "tests/sim/reduction.h"

#include <cmath>
#include <type_traits>

#include "runtime/tensor/scalar.h"

namespace sim {
namespace {

struct Half {
    uint16_t bits;
};

struct BrainFloat {
    uint16_t bits;
};

// Integers wrap. As in CUDA's fmax and fmin, a NaN loses to a number.
template <class T>
T combine(T a, T b, ncclRedOp_t op) {
    if (op != ncclSum)
        return std::isnan(b) || (op == ncclMax ? a > b : a < b) ? a : b;
    if constexpr (std::is_integral_v<T>)
        return T(uint64_t(a) + uint64_t(b));
    else
        return a + b;
}

Half combine(Half a, Half b, ncclRedOp_t op) {
    return {olk_to_f16(combine(olk_from_f16(a.bits), olk_from_f16(b.bits), op))};
}

BrainFloat combine(BrainFloat a, BrainFloat b, ncclRedOp_t op) {
    return {olk_to_bf16(combine(olk_from_bf16(a.bits), olk_from_bf16(b.bits), op))};
}

// Calls `visit` with a value of the type.
template <class Visit>
void with_type(ncclDataType_t type, Visit visit) {
    switch (type) {
    case ncclInt8:
        return visit(int8_t{});
    case ncclUint8:
        return visit(uint8_t{});
    case ncclInt32:
        return visit(int32_t{});
    case ncclUint32:
        return visit(uint32_t{});
    case ncclInt64:
        return visit(int64_t{});
    case ncclUint64:
        return visit(uint64_t{});
    case ncclFloat16:
        return visit(Half{});
    case ncclBfloat16:
        return visit(BrainFloat{});
    case ncclFloat32:
        return visit(float{});
    case ncclFloat64:
        return visit(double{});
    default:
        return;
    }
}

} // namespace

size_t element_bytes(ncclDataType_t type) {
    size_t bytes = 0;
    with_type(type, [&](auto element) { bytes = sizeof element; });
    return bytes;
}

void reduce_into(char *total, const char *part, size_t count, ncclDataType_t type, ncclRedOp_t op) {
    with_type(type, [&](auto a) {
        for (size_t offset = 0; offset < count * sizeof a; offset += sizeof a) {
            decltype(a) b;
            memcpy(&a, total + offset, sizeof a);
            memcpy(&b, part + offset, sizeof b);
            a = combine(a, b, op);
            memcpy(total + offset, &a, sizeof a);
        }
    });
}

} // namespace sim
