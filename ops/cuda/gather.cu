/* The CUDA kernels for gather and for its gradient, a scatter-add, which uses atomics unless the job is
 * deterministic. */
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

/* Returns the input element that the result's element `index` comes from, or -1 if there is none. */
static __device__ int64_t source_of(const olk_gather_indexing &indexing, int64_t index) {
    int64_t run = index / indexing.inner, j = index % indexing.inner;
    int64_t entry = olk_gathered_entry(&indexing, run, run % indexing.count, j);
    return entry < 0 ? -1 : (run / indexing.count * indexing.entries + entry) * indexing.inner + j;
}

static __host__ __device__ int64_t gathered_elements(const olk_gather_indexing &indexing) {
    return indexing.outer * indexing.count * indexing.inner;
}

template <class Bits>
static __global__ void gather_kernel(olk_gather_args args) {
    for (int64_t i = thread_index(); i < gathered_elements(args.indexing); i += thread_count()) {
        int64_t source = source_of(args.indexing, i);
        static_cast<Bits *>(args.out)[i] = source < 0 ? 0 : static_cast<const Bits *>(args.input)[source];
    }
}

olk_result olk_cuda_gather(olk_device *device, const olk_gather_args *args, void *) {
    grid_shape shape = thread_each(gathered_elements(args->indexing));
    switch (olk_cuda_element_bytes(args->dtype)) {
    case 1:
        return run<gather_kernel<uint8_t>>(device, shape, *args);
    case 2:
        return run<gather_kernel<uint16_t>>(device, shape, *args);
    case 4:
        return run<gather_kernel<uint32_t>>(device, shape, *args);
    default:
        return run<gather_kernel<uint64_t>>(device, shape, *args);
    }
}

static __global__ void scatter_add_atomically_kernel(olk_gather_backward_args args) {
    for (int64_t i = thread_index(); i < gathered_elements(args.indexing); i += thread_count()) {
        int64_t source = source_of(args.indexing, i);
        if (source >= 0)
            atomicAdd(&args.d_input[source], olk_load_float(args.d_out, args.dtype, i));
    }
}

/* The deterministic form. On one line along the indexed axis, a thread owns the entries that have one
 * remainder modulo `owners`, which is a power of two. It scans all of the line's indexes, and adds the
 * gradients of its own entries in their order. */
static __global__ void scatter_add_in_order_kernel(olk_gather_backward_args args, int owners) {
    const olk_gather_indexing &indexing = args.indexing;
    int64_t lines = indexing.outer * indexing.inner;
    for (int64_t thread = thread_index(); thread < lines * owners; thread += thread_count()) {
        int64_t owner = thread / lines, outer = thread % lines / indexing.inner, j = thread % indexing.inner;
        for (int64_t i = 0, run = outer * indexing.count; i < indexing.count; i++, run++) {
            int64_t entry = olk_gathered_entry(&indexing, run, i, j);
            if (entry >= 0 && (entry & (owners - 1)) == owner)
                args.d_input[(outer * indexing.entries + entry) * indexing.inner + j] +=
                    olk_load_float(args.d_out, args.dtype, run * indexing.inner + j);
        }
    }
}

olk_result olk_cuda_gather_backward(olk_device *device, const olk_gather_backward_args *args, void *) {
    const olk_gather_indexing &indexing = args->indexing;
    if (!device->deterministic)
        return run<scatter_add_atomically_kernel>(device, thread_each(gathered_elements(indexing)), *args);
    /* Long lines get more owners, as long as there are too few threads to fill a GPU. */
    constexpr int64_t ENOUGH_THREADS = 65536, MAX_OWNERS = 64;
    int64_t lines = indexing.outer * indexing.inner;
    int owners = 1;
    while (owners < MAX_OWNERS && owners < indexing.count / WARP && lines * owners < ENOUGH_THREADS)
        owners *= 2;
    return run<scatter_add_in_order_kernel>(device, thread_each(lines * owners), *args, owners);
}
