/* The CUDA kernel for adding a residual or a broadcast bias. */
#include "ops/cuda/vector_access.cuh"

template <class Vec>
static __global__ void add_kernel(olk_add_args args) {
    for (int64_t i = Vec::grid_first(); i < args.count; i += Vec::grid_step()) {
        auto sums = Vec::load(args.a, i);
        sums += Vec::load(args.b, i < args.period ? i : i % args.period);
        Vec::store(args.out, i, sums);
    }
}

olk_result olk_cuda_add(olk_device *device, const olk_add_args *args, void *) {
    return with_widest_vector(args->dtype, {args->out, args->a, args->b}, {args->period}, [&](auto chosen) {
        return run<add_kernel<decltype(chosen)>>(device, thread_each(args->count / chosen.size), *args);
    });
}
