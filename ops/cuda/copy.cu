/* The CUDA kernels for strided copies and casts. Within one dtype they move bits, and between f32 and bf16
 * they convert vectors. Any other copy goes one element at a time. */
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/maths_scalar.h"

struct copy_offsets {
    int64_t to, from;
};

/* Returns the offsets, in the target and in the source, of element `index` in row-major order. */
static __device__ copy_offsets locate(const olk_copy_args &args, int64_t index) {
    copy_offsets offsets = {0, 0};
    /* Constant subscripts keep the arrays in parameter memory. */
    UNROLL
    for (int dim = OLK_MAX_DIMS - 1; dim > 0; dim--) {
        if (dim < args.dims) {
            int64_t place = index % args.size[dim];
            index /= args.size[dim];
            offsets.to += place * args.to_stride[dim];
            offsets.from += place * args.from_stride[dim];
        }
    }
    return {offsets.to + index * args.to_stride[0], offsets.from + index * args.from_stride[0]};
}

template <class Bits, int N>
static __global__ void move_kernel(olk_copy_args args, int64_t count) {
    using Moved = vector_of<Bits, N>;
    for (int64_t i = thread_index() * N; i < count; i += thread_count() * N) {
        copy_offsets at = locate(args, i);
        *reinterpret_cast<Moved *>(static_cast<Bits *>(args.to) + at.to) =
            *reinterpret_cast<const Moved *>(static_cast<const Bits *>(args.from) + at.from);
    }
}

template <class To, class From>
static __global__ void convert_vectors_kernel(olk_copy_args args, int64_t count) {
    for (int64_t i = To::grid_first(); i < count; i += To::grid_step()) {
        copy_offsets at = locate(args, i);
        if (args.accumulate)
            To::add_to(args.to, at.to, From::load(args.from, at.from));
        else
            To::store(args.to, at.to, From::load(args.from, at.from));
    }
}

static __global__ void convert_elements_kernel(olk_copy_args args, int64_t count) {
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        copy_offsets at = locate(args, i);
        if (args.accumulate)
            olk_store_real(args.to, args.to_dtype, at.to,
                           olk_load_real(args.to, args.to_dtype, at.to) +
                               olk_load_real(args.from, args.from_dtype, at.from));
        else
            olk_convert(args.to, args.to_dtype, at.to, args.from, args.from_dtype, at.from);
    }
}

/* Returns whether both sides consist of aligned contiguous runs of this many elements. */
static bool has_runs_of(const olk_copy_args &args, int elements) {
    int last = args.dims - 1;
    bool fit = args.to_stride[last] == 1 && args.from_stride[last] == 1 &&
               vectors_fit(elements, {args.to, args.from}, {args.size[last]});
    for (int dim = 0; dim < last; dim++)
        fit &= vectors_fit(elements, {}, {args.to_stride[dim], args.from_stride[dim]});
    return fit;
}

template <class Bits>
static olk_result move_bits(olk_device *device, const olk_copy_args &args, int64_t count) {
    constexpr int wide = VECTOR_BYTES / sizeof(Bits);
    if (has_runs_of(args, wide))
        return run<move_kernel<Bits, wide>>(device, thread_each(count / wide), args, count);
    return run<move_kernel<Bits, 1>>(device, thread_each(count), args, count);
}

constexpr int CONVERTED_RUN = VECTOR_BYTES / sizeof(uint16_t);

template <class ToElement>
static olk_result convert_vectors(olk_device *device, const olk_copy_args &args, int64_t count) {
    using To = vector_access<ToElement, CONVERTED_RUN>;
    grid_shape shape = thread_each(count / CONVERTED_RUN);
    if (args.from_dtype == OLK_BF16)
        return run<convert_vectors_kernel<To, vector_access<uint16_t, CONVERTED_RUN>>>(device, shape, args,
                                                                                       count);
    return run<convert_vectors_kernel<To, vector_access<float, CONVERTED_RUN>>>(device, shape, args, count);
}

olk_result olk_cuda_copy(olk_device *device, const olk_copy_args *args, void *) {
    int64_t count = 1;
    for (int dim = 0; dim < args->dims; dim++)
        count *= args->size[dim];

    if (args->to_dtype == args->from_dtype && !args->accumulate) {
        switch (olk_cuda_element_bytes(args->to_dtype)) {
        case 1:
            return move_bits<uint8_t>(device, *args, count);
        case 2:
            return move_bits<uint16_t>(device, *args, count);
        case 4:
            return move_bits<uint32_t>(device, *args, count);
        default:
            return move_bits<uint64_t>(device, *args, count);
        }
    }
    if (olk_is_arithmetic(args->to_dtype) && olk_is_arithmetic(args->from_dtype) &&
        has_runs_of(*args, CONVERTED_RUN)) {
        if (args->to_dtype == OLK_BF16)
            return convert_vectors<uint16_t>(device, *args, count);
        return convert_vectors<float>(device, *args, count);
    }
    return run<convert_elements_kernel>(device, thread_each(count), *args, count);
}
