/* The CUDA kernel that draws normally distributed initial weights, from a counter-based generator. */
#include "ops/cuda/grid.cuh"
#include "ops/kernels/indexing.h"

static __global__ void fill_normal_kernel(olk_fill_normal_args args) {
    for (int64_t i = thread_index(); i < args.count; i += thread_count()) {
        int64_t index = args.first + olk_offset_in_runs(args.runs, args.skipped + i);
        args.out[i] = args.mean + args.deviation * olk_normal(args.key, (uint64_t)index);
    }
}

olk_result olk_cuda_fill_normal(olk_device *device, const olk_fill_normal_args *args, void *) {
    return run<fill_normal_kernel>(device, thread_each(args->count), *args);
}
