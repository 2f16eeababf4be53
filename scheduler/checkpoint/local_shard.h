/* A rank's shard of one tensor, as a checkpoint sees it: consecutive elements of a rectangular slice of the
 * global tensor. Tensor parallelism gives the slice, and ZeRO the range of it. */
#ifndef OLK_SCHEDULER_CHECKPOINT_LOCAL_SHARD_H
#define OLK_SCHEDULER_CHECKPOINT_LOCAL_SHARD_H

#include "io/checkpoint/format.h"
#include "scheduler/optim/optimizer.h"

typedef struct olk_tensor_shard {
    olk_tensor_slice slice;
    olk_range range;              /* of the slice */
    olk_value arrays[OLK_ARRAYS]; /* flat, with the range's elements */
    olk_array_set present;
} olk_tensor_shard;

/* The part of a parameter that lies in a range of its bucket's shard. `optimizer` may be NULL. */
olk_tensor_shard olk_parameter_shard(const olk_parameter *parameter, const olk_optimizer *optimizer,
                                     olk_range of_bucket);

/* All of a dense value. */
olk_tensor_shard olk_value_shard(const olk_job *job, const olk_value *value);

/* A range of a slice is stored as a few rectangular chunks. olk_next_chunk moves a cursor, zeroed at first,
 * to the shard's next chunk, and returns false after the last. */
typedef struct olk_chunk_cursor {
    olk_tensor_slice slice;
    olk_range range; /* of the shard's arrays */
} olk_chunk_cursor;
bool olk_next_chunk(const olk_tensor_shard *shard, olk_chunk_cursor *chunk);
olk_value olk_chunk_values(const olk_tensor_shard *shard, const olk_chunk_cursor *chunk, olk_array array);

/* Fails unless a value is replicated or sharded, with a dtype that a checkpoint can hold. */
bool olk_check_savable(const olk_call *call, const olk_value *value, const char *name);

/* Fails unless they belong together and can be saved or loaded now. Both may be NULL. */
bool olk_check_model_and_optimizer(olk_call *call, const olk_model *model, const olk_optimizer *optimizer);

#endif
