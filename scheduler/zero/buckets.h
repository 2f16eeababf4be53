/* Buckets: where a model's weights and gradients live.
 *
 * A bucket is one flat buffer of parameters that are used and reduced together, like a bucket of PyTorch's
 * DDP or FSDP's flat parameter, so that one collective and a few kernels serve them all. ZeRO splits it into
 * one equal shard for each data-parallel (DP) rank, wherever the boundaries fall, which lets collectives work
 * in place.
 *
 *   ZeRO  Shards            In PyTorch                Reduces gradients   Gathers weights
 *   0     nothing           DDP                       each step           never
 *   1     optimizer state   ZeroRedundancyOptimizer   each step           after the update
 *   2     and gradients     FSDP's SHARD_GRAD_OP      each micro-batch    after the update
 *   3     and weights       FSDP's FULL_SHARD         each micro-batch    for each use
 *
 * buckets.c turns the ZeRO stage into a policy for each bucket, once. Other code asks the policy. */
#ifndef OLK_SCHEDULER_ZERO_BUCKETS_H
#define OLK_SCHEDULER_ZERO_BUCKETS_H

#include "comm/channel.h"
#include "oarlock/model.h"
#include "runtime/core/job.h"

/* When the DP ranks all-gather a bucket's weights. See scheduler/zero/param_gather.h. */
typedef enum olk_gather_policy {
    OLK_GATHER_NEVER,        /* every rank keeps all of the weights, and updates them all itself */
    OLK_GATHER_AFTER_UPDATE, /* every rank keeps all of them, and updates its shard */
    OLK_GATHER_FOR_EACH_USE  /* a rank keeps only its shard, except while a block that uses them runs */
} olk_gather_policy;

/* When the DP ranks reduce a bucket's gradients. See scheduler/zero/grad_reduce.h. */
typedef enum olk_reduce_policy {
    OLK_REDUCE_NEVER,           /* the bucket is frozen, or only other pipeline stages have it */
    OLK_REDUCE_EACH_STEP,       /* micro-batches accumulate in a full buffer, which is reduced once */
    OLK_REDUCE_EACH_MICRO_BATCH /* a rank keeps only its shard, except during a block's backward pass */
} olk_reduce_policy;

/* How the master weights, which the optimizer updates, relate to the weights that ops read. */
typedef enum olk_master_policy {
    OLK_MASTERS_ARE_WEIGHTS,     /* they are the same memory: the model is f32, or the bucket is frozen */
    OLK_MASTERS_MIXED_PRECISION, /* they are an f32 copy, and each update rounds them into the bf16 weights */
    /* They are a copy in the same dtype, which the all-gather sends. On this device, an all-gather in place
     * could ruin a rank's own shard if it were aborted, and recovery needs that shard. */
    OLK_MASTERS_SAFE_COPY
} olk_master_policy;

typedef struct olk_bucket_policy {
    bool dp_sharded; /* otherwise each rank's shard is the full bucket */
    olk_gather_policy gather;
    olk_reduce_policy reduce;
    olk_master_policy masters;
} olk_bucket_policy;

/* How far a bucket's gradients have come in a step. OLK_REDUCE_EACH_STEP goes straight from the first state
 * to the last. OLK_REDUCE_EACH_MICRO_BATCH goes through them in order, and then alternates between the last
 * two. */
typedef enum olk_reduce_state {
    OLK_UNREDUCED,      /* `grad_shard` holds nothing of this step's */
    OLK_REDUCING_FIRST, /* the buffer is being reduced straight into `grad_shard` */
    OLK_REDUCED,        /* `grad_shard` has the result, or will once the model's last transfer has ended */
    OLK_REDUCING_MORE   /* the buffer is being reduced in place, and is then to be added to `grad_shard` */
} olk_reduce_state;

/* In elements, so that it holds in bf16 too. A shard starts at a multiple of this, and so does a parameter,
 * unless it is stacked on the one before. */
#define OLK_PARAMETER_ALIGNMENT (OLK_ALIGNMENT / 2)

typedef struct olk_bucket {
    olk_parameter **parameters; /* side by side, with padding between them that stays zero */
    int parameter_count, parameter_capacity;
    int64_t count; /* of elements, with the padding */
    bool frozen;
    bool tp_sharded; /* otherwise every tensor-parallel rank has the same values */
    int *stages;     /* the pipeline stages that have it, in order; there are several for tied weights */
    int stage_count, stage_capacity;
    bool on_this_stage;
    int first_block; /* this stage's first that uses it, which backward leaves last; or -1 */

    olk_bucket_policy policy;
    olk_range shard; /* the elements that this rank updates; empty unless the bucket is on this stage */

    /* The full bucket, of which each parameter's tensor and gradient are views. Where the policy does not
     * keep one of these, it is a placeholder, bound to one of the buffers below while a block runs. */
    olk_value weights;   /* in the model's dtype */
    olk_value gradients; /* f32, this rank's local ones; absent if the bucket is frozen */

    /* The shard. The first two are slices of the full values where those are kept, and otherwise have memory
     * of their own. */
    olk_value weight_shard;
    olk_value grad_shard; /* the reduced gradients; absent if the bucket is frozen */
    olk_value masters; /* `weight_shard` itself under OLK_MASTERS_ARE_WEIGHTS, else with memory of its own */

    struct {
        int64_t ticket;   /* of the latest all-gather, or 0 */
        olk_value buffer; /* OLK_GATHER_FOR_EACH_USE: the unsharded weights, while there are users */
        int users;        /* blocks that have prefetched the weights and not yet released them */
    } gather;
    struct {
        olk_reduce_state state;
        olk_value buffer; /* OLK_REDUCE_EACH_MICRO_BATCH: the unsharded gradients, until they are reduced */
        int64_t ticket;   /* of the buffer's reduce-scatter */
    } reduce;
} olk_bucket;

/* Assigns the parameters to buckets, and allocates this rank's part of them as zeros. */
void olk_buckets_create(const olk_call *call, olk_model *model);
void olk_buckets_destroy(olk_model *model);

/* Whether this rank has all of the bucket's weights at all times, and not only its shard. */
bool olk_bucket_keeps_weights(const olk_bucket *bucket);

/* The range of its shard that this rank counts in the gradient norm and saves in a checkpoint. Replicas
 * divide the work, so that each element of the model is exactly one rank's. */
olk_range olk_bucket_owned_range(const olk_job *job, const olk_bucket *bucket);

/* Slices a value that covers the bucket's shard, by a range of the bucket that lies within the shard. */
olk_value olk_bucket_slice(const olk_bucket *bucket, const olk_value *of_shard, olk_range range);

/* Posts a collective between two flat values, remembers it as the model's last, and returns its ticket. */
int64_t olk_model_post(const olk_call *call, olk_model *model, olk_axis axis, olk_transfer_kind kind,
                       const olk_value *from, const olk_value *to);

#endif
