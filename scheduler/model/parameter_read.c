/* Reading a parameter's weights or gradient, from whichever ranks have them. */
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/mpi/host_transfer.h"
#include "ops/op.h"
#include "scheduler/model/parameter.h"

/* What this rank has: `flat` is the range `covers` of the bucket. */
typedef struct source {
    const olk_parameter *parameter;
    olk_value flat;
    olk_range covers;
} source;

/* What one rank gives to a read. Each element of the parameter comes from exactly one rank. */
typedef struct contribution {
    olk_tp_shard tp_shard;
    olk_range range; /* of the TP shard */
} contribution;

/* A source that covers nothing is a gradient that backward has not written yet, and gives zeros. */
static void download(const olk_call *call, const source *from, olk_range of_tp_shard, float *values) {
    int64_t first = from->parameter->offset + of_tp_shard.first - from->covers.first;
    if (from->covers.count == 0)
        memset(values, 0, (size_t)of_tp_shard.count * sizeof *values);
    else if (of_tp_shard.count > 0)
        olk_value_to_host(call, olk_value_sliced(from->flat, 0, first, of_tp_shard.count), values, OLK_F32);
}

/* For a rank that has the full parameter. */
static void read_unsharded(const olk_call *call, const source *from, olk_range range, float *values) {
    for (int64_t done = 0; done < range.count && olk_ok(call); done += OLK_PARAMETER_CHUNK)
        download(call, from, olk_chunk_at(range.first + done, range.first + range.count), values + done);
}

static void all_reduce_over_tp_ranks(const olk_call *call, float *values, int64_t count) {
    for (int64_t done = 0; done < count && olk_ok(call); done += OLK_PARAMETER_CHUNK)
        olk_host_reduce(call, OLK_AXIS_TENSOR, values + done, OLK_F32, olk_chunk_at(done, count).count,
                        OLK_SUM);
}

static olk_range part_in(const contribution *its, olk_range chunk) {
    if (its->range.count == 0)
        return its->range;
    return olk_overlap(olk_range_in_tp_shard(its->tp_shard, chunk), its->range);
}

/* `values` is NULL on a rank that only sends. */
static void gather_chunk(const olk_call *call, const source *from, olk_axis group,
                         const contribution *contributions, olk_range chunk, float *values, int root) {
    int ranks = call->job->ranks[group];
    olk_range own = part_in(&contributions[call->job->rank[group]], chunk);
    int64_t *offsets = olk_host_allocate(call, (size_t)ranks + 1, sizeof *offsets);
    float *mine = olk_host_allocate(call, (size_t)own.count, sizeof *mine);
    float *all = values ? olk_host_allocate(call, (size_t)chunk.count, sizeof *all) : NULL;
    if (olk_ok(call)) {
        for (int rank = 0; rank < ranks; rank++)
            offsets[rank + 1] =
                offsets[rank] + part_in(&contributions[rank], chunk).count * (int64_t)sizeof *all;
        download(call, from, own, mine);
    }
    if (olk_host_gather_uneven(call, group, mine, all, offsets, root) && values)
        for (int rank = 0; rank < ranks; rank++)
            olk_tp_shard_unpack(contributions[rank].tp_shard, part_in(&contributions[rank], chunk),
                                chunk.first, all + offsets[rank] / (int64_t)sizeof *all, values);
    free(all);
    free(mine);
    free(offsets);
}

/* Frees `contributions`, which has one for each rank of the group, or is NULL if the job has an error. */
static void gather_contributions(const olk_call *call, const source *from, olk_axis group,
                                 contribution *contributions, olk_range range, float *values, int root) {
    for (int64_t done = 0; contributions && done < range.count && olk_ok(call); done += OLK_PARAMETER_CHUNK)
        gather_chunk(call, from, group, contributions,
                     olk_chunk_at(range.first + done, range.first + range.count),
                     values ? values + done : NULL, root);
    free(contributions);
}

/* TP shards may differ in size, so each TP rank has offsets of its own in its buckets. */
typedef struct bucket_offsets {
    int64_t offset; /* of the parameter */
    int64_t count;
} bucket_offsets;

/* By world rank, for a read of the bucket's shards. Of ranks that have the same shard, the first gives it. */
static contribution *contributions_of_bucket_shards(const olk_call *call, const olk_parameter *parameter) {
    const olk_job *job = call->job;
    const olk_bucket *bucket = parameter->bucket;
    int tp_shards = bucket->tp_sharded ? job->ranks[OLK_AXIS_TENSOR] : 1;
    int dp_shards = bucket->policy.dp_sharded ? job->ranks[OLK_AXIS_DATA] : 1;
    contribution *contributions =
        olk_host_allocate(call, (size_t)job->ranks[OLK_AXIS_WORLD], sizeof *contributions);
    bucket_offsets own = {parameter->offset, bucket->count};
    bucket_offsets *of_tp_rank =
        tp_shards > 1 ? olk_host_allocate(call, (size_t)tp_shards, sizeof own) : &own;
    if (tp_shards > 1)
        olk_host_gather(call, OLK_AXIS_TENSOR, &own, of_tp_rank, sizeof own);
    for (int tp_rank = 0; contributions && of_tp_rank && tp_rank < tp_shards; tp_rank++) {
        olk_tp_shard tp_shard = olk_tp_shard_of(parameter, tp_rank);
        int64_t count = of_tp_rank[tp_rank].count / dp_shards;
        for (int dp_rank = 0; dp_rank < dp_shards; dp_rank++)
            contributions[olk_job_world_rank(job, bucket->stages[0], dp_rank, tp_rank)] =
                (contribution){tp_shard, {dp_rank * count - of_tp_rank[tp_rank].offset, count}};
    }
    if (tp_shards > 1)
        free(of_tp_rank);
    return contributions;
}

/* Reads the master weights or the reduced gradients, of which each rank has its shard of the bucket. */
static void read_bucket_shards(const olk_call *call, const olk_parameter *parameter, olk_value of_shard,
                               olk_range range, float *values, int root) {
    const olk_bucket *bucket = parameter->bucket;
    const source from = {parameter, of_shard, bucket->shard};
    if (bucket->policy.dp_sharded || bucket->tp_sharded ||
        bucket->stage_count < call->job->ranks[OLK_AXIS_PIPELINE])
        gather_contributions(call, &from, OLK_AXIS_WORLD, contributions_of_bucket_shards(call, parameter),
                             range, values, root);
    else if (values)
        read_unsharded(call, &from, range, values);
}

olk_status olk_parameter_read_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                 float *values) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_read");
    if (olk_check_parameter_range(&call, parameter, first, count) &&
        olk_check_present(&call, values, "values"))
        read_bucket_shards(&call, parameter, parameter->bucket->masters, (olk_range){first, count}, values,
                           OLK_EVERY_RANK);
    return olk_call_status(&call);
}

olk_status olk_parameter_gather_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                   float *values, int root) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_gather");
    if (!olk_check_parameter_range(&call, parameter, first, count) ||
        !olk_check_rank(&call, OLK_AXIS_WORLD, root, "the root"))
        return olk_call_status(&call);
    bool is_root = call.job->rank[OLK_AXIS_WORLD] == root;
    if (!is_root || olk_check_present(&call, values, "values"))
        read_bucket_shards(&call, parameter, parameter->bucket->masters, (olk_range){first, count},
                           is_root ? values : NULL, root);
    return olk_call_status(&call);
}

static contribution *contributions_of_tp_shards(const olk_call *call, const olk_parameter *parameter) {
    int tp_shards = call->job->ranks[OLK_AXIS_TENSOR];
    contribution *contributions = olk_host_allocate(call, (size_t)tp_shards, sizeof *contributions);
    for (int tp_rank = 0; contributions && tp_rank < tp_shards; tp_rank++)
        contributions[tp_rank] =
            (contribution){olk_tp_shard_of(parameter, tp_rank), {0, olk_shape_count(parameter->shape)}};
    return contributions;
}

/* Before the reduction, each TP rank has a shard of this data-parallel rank's gradient, or else a partial
 * sum. */
static void read_local_gradients(const olk_call *call, const olk_parameter *parameter, olk_range range,
                                 float *values) {
    const olk_bucket *bucket = parameter->bucket;
    bool written = parameter->weight.gradient->written;
    const source from = {
        .parameter = parameter, .flat = bucket->gradients, .covers.count = written ? bucket->count : 0};
    if (bucket->tp_sharded) {
        gather_contributions(call, &from, OLK_AXIS_TENSOR, contributions_of_tp_shards(call, parameter), range,
                             values, OLK_EVERY_RANK);
        return;
    }
    read_unsharded(call, &from, range, values);
    if (call->job->ranks[OLK_AXIS_TENSOR] > 1)
        all_reduce_over_tp_ranks(call, values, range.count);
}

olk_status olk_parameter_read_gradient_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                          float *values) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_read_gradient");
    if (olk_check_parameter_range(&call, parameter, first, count) &&
        olk_check_present(&call, values, "values") && parameter->options.frozen)
        olk_fail(&call, OLK_ERROR_AUTOGRAD, "%.200s is frozen", parameter->name);
    if (olk_ok(&call) && olk_in_block(call.job))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot read a gradient");
    if (!olk_ok(&call) || count == 0)
        return olk_call_status(&call);
    olk_range range = {first, count};
    if (parameter->model->gradients_reduced)
        read_bucket_shards(&call, parameter, parameter->bucket->grad_shard, range, values, OLK_EVERY_RANK);
    else
        read_local_gradients(&call, parameter, range, values);
    return olk_call_status(&call);
}
