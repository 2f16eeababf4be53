/* The CUDA kernels for the embedding lookup and its gradient, which uses atomics unless the job is
 * deterministic. */
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

template <class Vec>
static __global__ void embedding_kernel(olk_embedding_args args) {
    for (int64_t i = Vec::grid_first(); i < args.count * args.hidden_size; i += Vec::grid_step()) {
        int64_t entry = olk_index_among(args.ids[i / args.hidden_size], args.first_id, args.entries);
        typename Vec::values found = {};
        if (entry >= 0)
            found = Vec::load(args.table, entry * args.hidden_size + i % args.hidden_size);
        Vec::store(args.out, i, found);
    }
}

olk_result olk_cuda_embedding(olk_device *device, const olk_embedding_args *args, void *) {
    return with_widest_vector(args->dtype, {args->out, args->table}, {args->hidden_size}, [&](auto chosen) {
        grid_shape shape = thread_each(args->count * args->hidden_size / chosen.size);
        return run<embedding_kernel<decltype(chosen)>>(device, shape, *args);
    });
}

/* Each thread takes one element, so that a warp's atomics fall on one cache line. */
template <class Single>
static __global__ void scatter_atomically_kernel(olk_embedding_backward_args args) {
    for (int64_t i = thread_index(); i < args.count * args.hidden_size; i += thread_count()) {
        int64_t entry = olk_embedding_gradient_row(&args, i / args.hidden_size);
        if (entry >= 0)
            atomicAdd(&args.d_table[entry * args.hidden_size + i % args.hidden_size],
                      Single::load(args.d_out, i)[0]);
    }
}

/* The deterministic form. A warp owns a strip of columns in the table rows that have one remainder modulo
 * `groups`. It scans all ids, 32 at a time, and adds the gradients of its own rows in their order. */
template <class Vec>
static __global__ void scatter_in_order_kernel(olk_embedding_backward_args args, int groups, int64_t strips) {
    for (int64_t owner = warp_index(); owner < groups * strips; owner += warp_count()) {
        int group = (int)(owner / strips);
        int64_t column = (owner % strips * WARP + lane_index()) * Vec::size;
        for (int64_t first = 0; first < args.count; first += WARP) {
            int64_t looked_at = first + lane_index();
            int64_t entry = looked_at < args.count ? olk_embedding_gradient_row(&args, looked_at) : -1;
            bool owned = entry >= 0 && entry % groups == group;
            unsigned owned_lanes = __ballot_sync(FULL_WARP, owned);
            for (int64_t i = first; owned_lanes != 0; i++, owned_lanes >>= 1)
                if ((owned_lanes & 1) != 0 && column < args.hidden_size)
                    Vec::f32::add_to(args.d_table, (args.ids[i] - args.first_id) * args.hidden_size + column,
                                     Vec::load(args.d_out, i * args.hidden_size + column));
        }
    }
}

olk_result olk_cuda_embedding_backward(olk_device *device, const olk_embedding_backward_args *args, void *) {
    return with_widest_vector(args->dtype, {args->d_table, args->d_out}, {args->hidden_size},
                              [&](auto chosen) {
                                  using Vec = decltype(chosen);
                                  /* A fixed order costs more here than elsewhere, because one warp must add
                                   * every use of a common token. */
                                  if (!device->deterministic)
                                      return run<scatter_atomically_kernel<typename Vec::single>>(
                                          device, thread_each(args->count * args->hidden_size), *args);
                                  constexpr int MAX_GROUPS = 256;
                                  int groups = (int)olk_clamp(args->count / WARP, 1, MAX_GROUPS);
                                  int64_t strips = olk_divide_up(args->hidden_size, WARP * Vec::size);
                                  return run<scatter_in_order_kernel<Vec>>(device, warp_each(groups * strips),
                                                                           *args, groups, strips);
                              });
}
