/* Index arithmetic that all back ends share, mostly for kernels that work on one rank's shard of a tensor. */
#ifndef OLK_OPS_KERNELS_INDEXING_H
#define OLK_OPS_KERNELS_INDEXING_H

#include <float.h>

#include "ops/kernels/kernels.h"
#include "runtime/tensor/scalar.h"

/* Returns the offset of element `index` from the first element, counting the gaps between runs. */
OLK_SCALAR int64_t olk_offset_in_runs(olk_runs runs, int64_t index) {
    return runs.gap ? index + index / runs.length * runs.gap : index;
}

/* Merges the online-softmax summaries of all vocabulary shards into that of the full row. */
OLK_SCALAR olk_softmax_summary olk_join_summaries(const olk_cross_entropy_args *args, int64_t row) {
    olk_softmax_summary merged = {-FLT_MAX, 0};
    for (int i = 0; i < args->parts; i++) {
        olk_softmax_summary shard = args->summaries[i * args->rows + row];
        if (shard.sum != 0 && shard.peak > merged.peak)
            merged.peak = shard.peak;
    }
    for (int i = 0; i < args->parts; i++) {
        olk_softmax_summary shard = args->summaries[i * args->rows + row];
        if (shard.sum != 0)
            merged.sum += shard.sum * olk_quick_exp(shard.peak - merged.peak);
    }
    return merged;
}

/* Returns the index of `id` in the shard of `count` ids that starts at `first`, or -1 if it is in another
 * shard. */
OLK_SCALAR int64_t olk_index_among(int64_t id, int64_t first, int64_t count) {
    return id >= first && id - first < count ? id - first : -1;
}

/* Returns the input entry that element [run, j] of a gather's result comes from, or -1. `i` is the run's
 * index along the gathered axis. */
OLK_SCALAR int64_t olk_gathered_entry(const olk_gather_indexing *indexing, int64_t run, int64_t i,
                                      int64_t j) {
    return olk_index_among(indexing->indexes[indexing->selects_slices ? i : run * indexing->inner + j],
                           indexing->first_index, indexing->entries);
}

OLK_SCALAR olk_matmul_args olk_matmul_in_batch(const olk_batched_matmul_args *batch, int64_t index) {
    olk_matmul_args one = batch->first;
    int64_t size = one.dtype == OLK_F32 ? 4 : 2, c_size = one.c_dtype == OLK_F32 ? 4 : 2;
    one.a = (const char *)one.a + index * batch->a_batch_stride * size;
    one.b = (const char *)one.b + index * batch->b_batch_stride * size;
    one.c = (char *)one.c + index * batch->c_batch_stride * c_size;
    return one;
}

/* Returns the row of d_table that a lookup adds its gradient to, or -1 for padding and for another shard's
 * ids. */
OLK_SCALAR int64_t olk_embedding_gradient_row(const olk_embedding_backward_args *args, int64_t lookup) {
    int64_t id = args->ids[lookup];
    return id == args->padding_id ? -1 : olk_index_among(id, args->first_id, args->entries);
}

#endif
