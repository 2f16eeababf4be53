#include "tests/sim/reduction.h"

#include <type_traits>

#include "runtime/scalar.h"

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
        return b != b || (op == ncclMax ? a > b : a < b) ? a : b;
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
#define CASE(name, T)                                                                                        \
    case name:                                                                                               \
        return visit(T{})
    switch (type) {
        CASE(ncclInt8, int8_t);
        CASE(ncclUint8, uint8_t);
        CASE(ncclInt32, int32_t);
        CASE(ncclUint32, uint32_t);
        CASE(ncclInt64, int64_t);
        CASE(ncclUint64, uint64_t);
        CASE(ncclFloat16, Half);
        CASE(ncclBfloat16, BrainFloat);
        CASE(ncclFloat32, float);
        CASE(ncclFloat64, double);
    default:
        return;
    }
#undef CASE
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
