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

/* What a rank gives to a read. Each element of the parameter is in one rank's shard. */
typedef struct shard {
    olk_box_place box;
    olk_range range; /* of the box */
} shard;

/* A source that covers nothing is a gradient with no term yet, and gives zeros. */
static void download(const olk_call *call, const source *from, olk_range of_box, float *values) {
    int64_t first = from->parameter->offset + of_box.first - from->covers.first;
    if (from->covers.count == 0)
        memset(values, 0, (size_t)of_box.count * sizeof *values);
    else if (of_box.count > 0)
        olk_value_to_host(call, olk_value_sliced(from->flat, 0, first, of_box.count), values, OLK_F32);
}

/* For a rank whose box is the whole. With `adds_terms` the tensor ranks have a term each. */
static void read_whole(const olk_call *call, const source *from, olk_range range, float *values,
                       bool adds_terms) {
    for (int64_t done = 0; done < range.count && olk_ok(call); done += OLK_PARAMETER_CHUNK) {
        olk_range chunk = olk_chunk_at(range.first + done, range.first + range.count);
        download(call, from, chunk, values + done);
        if (adds_terms)
            olk_host_reduce(call, OLK_AXIS_TENSOR, values + done, OLK_F32, chunk.count, OLK_SUM);
    }
}

static olk_range part_in(const shard *its, olk_range chunk) {
    return its->range.count ? olk_overlap(olk_in_box(its->box, chunk), its->range) : its->range;
}

/* `values` is NULL on a rank that only gives. */
static void gather_chunk(const olk_call *call, const source *from, olk_axis group, const shard *shards,
                         olk_range chunk, float *values, int root) {
    int ranks = call->job->ranks[group];
    olk_range own = part_in(&shards[call->job->rank[group]], chunk);
    int64_t *offsets = olk_host_allocate(call, (size_t)ranks + 1, sizeof *offsets);
    float *mine = olk_host_allocate(call, (size_t)own.count, sizeof *mine);
    float *all = values ? olk_host_allocate(call, (size_t)chunk.count, sizeof *all) : NULL;
    if (olk_ok(call)) {
        for (int rank = 0; rank < ranks; rank++)
            offsets[rank + 1] = offsets[rank] + part_in(&shards[rank], chunk).count * (int64_t)sizeof *all;
        download(call, from, own, mine);
    }
    if (olk_host_gather_uneven(call, group, mine, all, offsets, root) && values)
        for (int rank = 0; rank < ranks; rank++)
            olk_copy_runs(shards[rank].box, part_in(&shards[rank], chunk), chunk.first, values,
                          all + offsets[rank] / (int64_t)sizeof *all, true);
    free(all);
    free(mine);
    free(offsets);
}

/* Frees `shards`, which has one for each rank of the group, or is NULL if the job has an error. */
static void gather_shards(const olk_call *call, const source *from, olk_axis group, shard *shards,
                          olk_range range, float *values, int root) {
    for (int64_t done = 0; shards && done < range.count && olk_ok(call); done += OLK_PARAMETER_CHUNK)
        gather_chunk(call, from, group, shards, olk_chunk_at(range.first + done, range.first + range.count),
                     values ? values + done : NULL, root);
    free(shards);
}

/* Boxes may differ in size, so each tensor rank lays out its buckets in a way of its own. */
typedef struct bucket_layout {
    int64_t offset; /* of the parameter */
    int64_t count;
} bucket_layout;

/* The shards of a bucket's pieces, by rank of the world. Of ranks that have the same, the first gives it. */
static shard *shards_of_pieces(const olk_call *call, const olk_parameter *parameter) {
    const olk_job *job = call->job;
    const olk_bucket *bucket = parameter->bucket;
    int boxes = bucket->tensor_sharded ? job->ranks[OLK_AXIS_TENSOR] : 1;
    int pieces = bucket->split ? job->ranks[OLK_AXIS_DATA] : 1;
    shard *shards = olk_host_allocate(call, (size_t)job->ranks[OLK_AXIS_WORLD], sizeof *shards);
    bucket_layout own = {parameter->offset, bucket->count};
    bucket_layout *layouts = boxes > 1 ? olk_host_allocate(call, (size_t)boxes, sizeof own) : &own;
    if (boxes > 1)
        olk_host_gather(call, OLK_AXIS_TENSOR, &own, layouts, sizeof own);
    for (int tensor = 0; shards && layouts && tensor < boxes; tensor++) {
        olk_box_place box = olk_box_place_of(parameter, tensor);
        int64_t count = layouts[tensor].count / pieces;
        for (int data = 0; data < pieces; data++)
            shards[olk_job_world_rank(job, bucket->stages[0], data, tensor)] =
                (shard){box, {data * count - layouts[tensor].offset, count}};
    }
    if (boxes > 1)
        free(layouts);
    return shards;
}

/* Reads the masters or the sums. */
static void read_pieces(const olk_call *call, const olk_parameter *parameter, olk_value of_piece,
                        olk_range range, float *values, int root) {
    const olk_bucket *bucket = parameter->bucket;
    const source from = {parameter, of_piece, bucket->piece};
    if (bucket->split || bucket->tensor_sharded || bucket->stage_count < call->job->ranks[OLK_AXIS_PIPELINE])
        gather_shards(call, &from, OLK_AXIS_WORLD, shards_of_pieces(call, parameter), range, values, root);
    else if (values)
        read_whole(call, &from, range, values, false);
}

olk_status olk_parameter_read_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                 float *values) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_read");
    if (olk_check_parameter_range(&call, parameter, first, count) &&
        olk_check_present(&call, values, "values"))
        read_pieces(&call, parameter, parameter->bucket->masters, (olk_range){first, count}, values,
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
        read_pieces(&call, parameter, parameter->bucket->masters, (olk_range){first, count},
                    is_root ? values : NULL, root);
    return olk_call_status(&call);
}

static shard *shards_of_boxes(const olk_call *call, const olk_parameter *parameter) {
    int boxes = call->job->ranks[OLK_AXIS_TENSOR];
    shard *shards = olk_host_allocate(call, (size_t)boxes, sizeof *shards);
    for (int tensor = 0; shards && tensor < boxes; tensor++)
        shards[tensor] = (shard){olk_box_place_of(parameter, tensor), {0, olk_shape_count(parameter->shape)}};
    return shards;
}

/* Before the sums, the tensor ranks have either a box each or a term each. */
static void read_terms(const olk_call *call, const olk_parameter *parameter, olk_range range, float *values) {
    const olk_bucket *bucket = parameter->bucket;
    const source from = {
        parameter, bucket->gradients, {0, parameter->weight.gradient->written ? bucket->count : 0}};
    if (bucket->tensor_sharded)
        gather_shards(call, &from, OLK_AXIS_TENSOR, shards_of_boxes(call, parameter), range, values,
                      OLK_EVERY_RANK);
    else
        read_whole(call, &from, range, values, call->job->ranks[OLK_AXIS_TENSOR] > 1);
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
    if (parameter->model->summed)
        read_pieces(&call, parameter, parameter->bucket->sums, range, values, OLK_EVERY_RANK);
    else
        read_terms(&call, parameter, range, values);
    return olk_call_status(&call);
}
