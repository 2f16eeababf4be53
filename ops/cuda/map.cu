/* The CUDA kernel for elementwise functions. Since they are bound by memory bandwidth, one kernel serves them
 * all. It branches on the function and the dtypes, which are the same in every thread and cause no divergence
 * within a warp. */
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/maths_scalar.h"

constexpr int WIDE = 4;

template <int N>
static __device__ vector_of<float, N> load_operand(const olk_map_operand &operand, int64_t at,
                                                   bool repeated) {
    vector_of<float, N> values = {};
    if (!operand.data)
        return values;
    if (!repeated && operand.dtype == OLK_F32)
        return vector_access<float, N>::load(operand.data, at);
    if (!repeated && operand.dtype == OLK_BF16)
        return vector_access<uint16_t, N>::load(operand.data, at);
    UNROLL
    for (int k = 0; k < N; k++) {
        int64_t own = repeated ? at : at + k;
        if (operand.dtype == OLK_F32)
            values[k] = static_cast<const float *>(operand.data)[own];
        else if (operand.dtype == OLK_BF16)
            values[k] = olk_from_bf16(static_cast<const uint16_t *>(operand.data)[own]);
        else
            values[k] = float(olk_load_integer(operand.data, operand.dtype, own) != 0);
    }
    return values;
}

/* Powers are computed in double precision. Only the scalar kernel has them, to save the vectorised kernel's
 * registers. */
static constexpr __host__ __device__ bool is_power(int function) {
    return function == OLK_MAP_POWER || function == OLK_MAP_BASE_BACKWARD ||
           function == OLK_MAP_EXPONENT_BACKWARD;
}

#define APPLY(name, value)                                                                                   \
    case OLK_MAP_##name:                                                                                     \
        if constexpr (N == 1 || !is_power(OLK_MAP_##name)) {                                                 \
            UNROLL                                                                                           \
            for (int k = 0; k < N; k++) {                                                                    \
                [[maybe_unused]] const float x = in[0][k], y = in[1][k], z = in[2][k];                       \
                out[k] = (value);                                                                            \
            }                                                                                                \
        }                                                                                                    \
        break;

/* `repeated` has a bit for each operand that is broadcast along the last dimension, and therefore has one
 * value for a whole vector. */
template <int N>
static __global__ void map_kernel(olk_map_args args, unsigned repeated) {
    const float first = args.first, second = args.second;
    constexpr bool fast = false;
    for (int64_t i = thread_index() * N; i < args.count; i += thread_count() * N) {
        olk_map_offsets at = olk_map_locate(&args, i);
        vector_of<float, N> in[OLK_MAP_OPERANDS], out = {};
        UNROLL
        for (int operand = 0; operand < OLK_MAP_OPERANDS; operand++)
            in[operand] =
                load_operand<N>(args.operands[operand], at.offset[operand], repeated >> operand & 1);
        switch (args.function) {
            OLK_PLAIN_MAPS(APPLY)
            OLK_LIBM_MAPS(APPLY)
        default:
            break;
        }
        if (args.dtype == OLK_F32) {
            vector_access<float, N>::store(args.out, i, out);
        } else if (args.dtype == OLK_BF16) {
            vector_access<uint16_t, N>::store(args.out, i, out);
        } else {
            UNROLL
            for (int k = 0; k < N; k++)
                static_cast<uint8_t *>(args.out)[i + k] = out[k] != 0;
        }
    }
}

static __global__ void map_exactly_kernel(olk_map_args args) {
    for (int64_t i = thread_index(); i < args.count; i += thread_count())
        olk_map_exactly(&args, i);
}

olk_result olk_cuda_map(olk_device *device, const olk_map_args *args, void *) {
    if (olk_map_is_exact(args))
        return run<map_exactly_kernel>(device, thread_each(args->count), *args);
    int last = args->dims - 1;
    unsigned repeated = 0;
    bool wide = !is_power(args->function) && vectors_fit(WIDE, {args->out}, {args->size[last]});
    for (int i = 0; i < OLK_MAP_OPERANDS; i++) {
        const olk_map_operand &operand = args->operands[i];
        if (operand.stride[last] == 0) {
            repeated |= 1U << i;
            continue;
        }
        wide &= operand.stride[last] == 1 && vectors_fit(WIDE, {operand.data}, {});
        for (int dim = 0; dim < last; dim++)
            wide &= operand.stride[dim] % WIDE == 0;
    }
    if (wide)
        return run<map_kernel<WIDE>>(device, thread_each(args->count / WIDE), *args, repeated);
    return run<map_kernel<1>>(device, thread_each(args->count), *args, 0U);
}
