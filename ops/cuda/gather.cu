#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

/* The input's element that the result's `index`-th is picked from; -1 for none. */
static __device__ int64_t source_of(const olk_picks &picks, int64_t index) {
    int64_t run = index / picks.inner, j = index % picks.inner;
    int64_t entry = olk_picked_entry(&picks, run, run % picks.count, j);
    return entry < 0 ? -1 : (run / picks.count * picks.entries + entry) * picks.inner + j;
}

static __host__ __device__ int64_t elements_picked(const olk_picks &picks) {
    return picks.outer * picks.count * picks.inner;
}

template <class Bits>
static __global__ void gather_kernel(olk_gather_args args) {
    for (int64_t i = thread_index(); i < elements_picked(args.picks); i += thread_count()) {
        int64_t source = source_of(args.picks, i);
        static_cast<Bits *>(args.out)[i] = source < 0 ? 0 : static_cast<const Bits *>(args.input)[source];
    }
}

olk_result olk_cuda_gather(olk_device *device, const olk_gather_args *args, void *) {
    grid_shape shape = thread_each(elements_picked(args->picks));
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

static __global__ void scatter_picks_atomically_kernel(olk_gather_backward_args args) {
    for (int64_t i = thread_index(); i < elements_picked(args.picks); i += thread_count()) {
        int64_t source = source_of(args.picks, i);
        if (source >= 0)
            atomicAdd(&args.d_input[source], olk_load_float(args.d_out, args.dtype, i));
    }
}

/* A thread owns the entries of one remainder modulo `owners`, a power of two, on one line along the axis. It
 * looks through all of the line's indexes, and adds those that are its own in their order. */
static __global__ void scatter_picks_in_order_kernel(olk_gather_backward_args args, int owners) {
    const olk_picks &picks = args.picks;
    int64_t lines = picks.outer * picks.inner;
    for (int64_t thread = thread_index(); thread < lines * owners; thread += thread_count()) {
        int64_t owner = thread / lines, outer = thread % lines / picks.inner, j = thread % picks.inner;
        for (int64_t i = 0, run = outer * picks.count; i < picks.count; i++, run++) {
            int64_t entry = olk_picked_entry(&picks, run, i, j);
            if (entry >= 0 && (entry & (owners - 1)) == owner)
                args.d_input[(outer * picks.entries + entry) * picks.inner + j] +=
                    olk_load_float(args.d_out, args.dtype, run * picks.inner + j);
        }
    }
}

olk_result olk_cuda_gather_backward(olk_device *device, const olk_gather_backward_args *args, void *) {
    const olk_picks &picks = args->picks;
    if (!device->deterministic)
        return run<scatter_picks_atomically_kernel>(device, thread_each(elements_picked(picks)), *args);
    /* Long lines get more owners, as long as there are too few to fill a GPU. */
    constexpr int64_t ENOUGH_THREADS = 65536, MAX_OWNERS = 64;
    int64_t lines = picks.outer * picks.inner;
    int owners = 1;
    while (owners < MAX_OWNERS && owners < picks.count / WARP && lines * owners < ENOUGH_THREADS)
        owners *= 2;
    return run<scatter_picks_in_order_kernel>(device, thread_each(lines * owners), *args, owners);
}
