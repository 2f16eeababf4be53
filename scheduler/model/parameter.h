/* What the code that writes a parameter's values shares with the code that reads them.
 *
 * There are three ways to count elements. Callers count in the global parameter. A tensor-parallel (TP) rank
 * has a shard of it, whose elements come in the same order. That TP shard lies at an offset in a bucket, of
 * which ZeRO leaves each rank a range. Values travel a chunk at a time, which bounds the
 * memory in transit. */
#ifndef OLK_SCHEDULER_MODEL_PARAMETER_H
#define OLK_SCHEDULER_MODEL_PARAMETER_H

#include "ops/kernels/indexing.h"
#include "scheduler/model/model.h"

#define OLK_PARAMETER_CALL(parameter, name) OLK_CALL((parameter) ? (parameter)->model->job : NULL, name)

#define OLK_PARAMETER_CHUNK ((int64_t)1 << 20)

/* The first chunk of the elements from `first` up to `end`. */
olk_range olk_chunk_at(int64_t first, int64_t end);

/* Where a TP shard lies in the flattened global parameter: in equal runs of elements, with
 * gaps between them. */
typedef struct olk_tp_shard {
    int64_t first;
    olk_runs runs;
} olk_tp_shard;

olk_tp_shard olk_tp_shard_of(const olk_parameter *parameter, int tp_rank);

/* The range of the TP shard whose elements lie in a range of the global parameter, which is not empty. */
olk_range olk_range_in_tp_shard(olk_tp_shard shard, olk_range global);

/* These copy a range of the TP shard between `packed`, which holds that range alone, and `global`, which
 * holds the global parameter from index `first` on. */
void olk_tp_shard_pack(olk_tp_shard shard, olk_range range, int64_t first, float *packed,
                       const float *global);
void olk_tp_shard_unpack(olk_tp_shard shard, olk_range range, int64_t first, const float *packed,
                         float *global);

/* Fails unless the parameter is a built model's and has these elements. For a count of 0 it returns false,
 * with no error. */
bool olk_check_parameter_range(olk_call *call, const olk_parameter *parameter, int64_t first, int64_t count);

#endif
