#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

/* words.word[index], without the trip through local memory that a variable subscript costs. */
static __device__ uint32_t pick(olk_random_words words, int index) {
    return index == 0   ? words.word[0]
           : index == 1 ? words.word[1]
           : index == 2 ? words.word[2]
                        : words.word[3];
}

template <class Packet>
static __global__ void dropout_kernel(olk_dropout_args args) {
    for (int64_t i = Packet::grid_first(); i < args.rows * args.width; i += Packet::grid_step()) {
        uint64_t row = (uint64_t)(args.first_row + i / args.width);
        uint64_t column = (uint64_t)(args.first_column + olk_spread(args.runs, i % args.width));
        auto x = Packet::load(args.input, i);
        olk_random_words words = {};
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            /* A packet of several elements starts at a multiple of 4. */
            if (k % 4 == 0)
                words = olk_philox(args.key, row, (column + k) / 4);
            x[k] = pick(words, (int)((column + k) % 4)) >= args.threshold ? x[k] * args.scale : 0;
        }
        Packet::store(args.out, i, x);
    }
}

olk_result olk_cuda_dropout(olk_device *device, const olk_dropout_args *args, void *) {
    size_list sizes = {args->width, args->first_column, args->runs.length, args->runs.gap};
    return with_packet(args->dtype, {args->out, args->input}, sizes, [&](auto chosen) {
        grid_shape shape = thread_each(args->rows * args->width / chosen.size);
        return run<dropout_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
