#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

template <class Packet>
static __global__ void embedding_kernel(olk_embedding_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count * args.width; i += Packet::grid_step()) {
        int64_t entry = olk_index_among(args.ids[i / args.width], args.first_id, args.entries);
        typename Packet::values found = {};
        if (entry >= 0)
            found = Packet::load(args.table, entry * args.width + i % args.width);
        Packet::store(args.out, i, found);
    }
}

olk_result olk_cuda_embedding(olk_device *device, const olk_embedding_args *args, void *) {
    return with_packet(args->dtype, {args->out, args->table}, {args->width}, [&](auto chosen) {
        grid_shape shape = thread_each(args->count * args->width / chosen.size);
        return run<embedding_kernel<decltype(chosen)>>(device, shape, *args);
    });
}

/* An element to a thread, so that a warp's atomics fall on one cache line. */
template <class Single>
static __global__ void scatter_atomically_kernel(olk_embedding_backward_args args) {
    for (int64_t i = thread_index(); i < args.count * args.width; i += thread_count()) {
        int64_t entry = olk_entry_to_train(&args, i / args.width);
        if (entry >= 0)
            atomicAdd(&args.d_table[entry * args.width + i % args.width], Single::load(args.d_out, i)[0]);
    }
}

/* A warp owns a strip of columns in the table's rows of one remainder modulo `groups`. It looks through all
 * the ids, 32 at a time, and adds those that are its own in their order. */
template <class Packet>
static __global__ void scatter_in_order_kernel(olk_embedding_backward_args args, int groups, int64_t strips) {
    for (int64_t owner = warp_index(); owner < groups * strips; owner += warp_count()) {
        int group = (int)(owner / strips);
        int64_t column = (owner % strips * WARP + lane_index()) * Packet::size;
        for (int64_t first = 0; first < args.count; first += WARP) {
            int64_t looked_at = first + lane_index();
            int64_t entry = looked_at < args.count ? olk_entry_to_train(&args, looked_at) : -1;
            bool owned = entry >= 0 && entry % groups == group;
            unsigned owned_lanes = __ballot_sync(WHOLE_WARP, owned);
            for (int64_t i = first; owned_lanes != 0; i++, owned_lanes >>= 1)
                if ((owned_lanes & 1) != 0 && column < args.width)
                    Packet::f32::add_to(args.d_table, (args.ids[i] - args.first_id) * args.width + column,
                                        Packet::load(args.d_out, i * args.width + column));
        }
    }
}

olk_result olk_cuda_embedding_backward(olk_device *device, const olk_embedding_backward_args *args, void *) {
    return with_packet(args->dtype, {args->d_table, args->d_out}, {args->width}, [&](auto chosen) {
        using Packet = decltype(chosen);
        /* A fixed order costs more here than elsewhere: one warp adds every use of a common token. */
        if (!device->deterministic)
            return run<scatter_atomically_kernel<typename Packet::single>>(
                device, thread_each(args->count * args->width), *args);
        constexpr int MAX_GROUPS = 256;
        int groups = (int)olk_clamp(args->count / WARP, 1, MAX_GROUPS);
        int64_t strips = divide_up(args->width, WARP * Packet::size);
        return run<scatter_in_order_kernel<Packet>>(device, warp_each(groups * strips), *args, groups,
                                                    strips);
    });
}
