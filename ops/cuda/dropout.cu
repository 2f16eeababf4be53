/* The CUDA kernel for dropout. The backward pass runs the same kernel, which draws the same mask again. */
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

/* Returns words.word[index]. A variable subscript would send the array through local memory. */
static __device__ uint32_t pick(olk_random_words words, int index) {
    if (index == 0)
        return words.word[0];
    if (index == 1)
        return words.word[1];
    if (index == 2)
        return words.word[2];
    return words.word[3];
}

template <class Vec>
static __global__ void dropout_kernel(olk_dropout_args args) {
    for (int64_t i = Vec::grid_first(); i < args.samples * args.sample_size; i += Vec::grid_step()) {
        uint64_t sample = (uint64_t)(args.first_sample + i / args.sample_size);
        uint64_t element =
            (uint64_t)(args.first_element + olk_offset_in_runs(args.runs, i % args.sample_size));
        auto x = Vec::load(args.input, i);
        olk_random_words words = {};
        UNROLL
        for (int k = 0; k < Vec::size; k++) {
            /* Philox gives four words at a time, and a vector of several elements starts at a multiple of
             * 4. */
            if (k % 4 == 0)
                words = olk_philox(args.key, sample, (element + k) / 4);
            x[k] = pick(words, (int)((element + k) % 4)) >= args.threshold ? x[k] * args.scale : 0;
        }
        Vec::store(args.out, i, x);
    }
}

olk_result olk_cuda_dropout(olk_device *device, const olk_dropout_args *args, void *) {
    size_list sizes = {args->sample_size, args->first_element, args->runs.length, args->runs.gap};
    return with_widest_vector(args->dtype, {args->out, args->input}, sizes, [&](auto chosen) {
        grid_shape shape = thread_each(args->samples * args->sample_size / chosen.size);
        return run<dropout_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
