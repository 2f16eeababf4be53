/* The public collectives. This file checks their arguments and gives each result its shape and placement;
 * comm/ moves the data. */
#include "comm/comm.h"
#include "ops/op.h"

static bool check_reduction(const olk_call *call, olk_reduction reduction) {
    if ((unsigned)reduction > OLK_MIN)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "%d is not a reduction", (int)reduction);
    return olk_ok(call);
}

static bool check_other_rank(const olk_call *call, olk_axis axis, int rank, const char *name) {
    if (olk_check_rank(call, axis, rank, name) && rank == call->job->rank[axis])
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s is %d, which is this rank, and would wait for itself", name,
                 rank);
    return olk_ok(call);
}

static bool check_divisible(const olk_call *call, const olk_value *input, olk_axis axis) {
    if (olk_check_mesh_axis(call, axis) &&
        olk_check_dims(call, input, "input", 1, OLK_MAX_DIMS, "[n, ...]") &&
        input->shape.size[0] % call->job->ranks[axis] != 0)
        olk_fail(call, OLK_ERROR_SHAPE, "%d ranks do not divide the first dimension of input %s",
                 call->job->ranks[axis], OLK_SHAPE_TEXT(input->shape));
    return olk_ok(call);
}

/* Runs a transfer from `input` to `out`, either of which may be absent, and orders later work after it. */
static void run(olk_call *call, olk_axis axis, olk_transfer transfer, olk_value input, const olk_value *out) {
    input = olk_dense(call, input);
    transfer.dtype = input.storage ? input.dtype : out->dtype;
    transfer.send = olk_value_data(&input);
    transfer.receive = olk_value_data(out);
    if (!olk_ok(call))
        return;
    bool to_itself = transfer.kind == OLK_EXCHANGE && transfer.to == call->job->rank[axis];
    if (call->job->ranks[axis] == 1 || to_itself)
        olk_copy(call, out, &input);
    else
        olk_await(call, olk_post(call, axis, transfer, input.storage ? input.shape : out->shape,
                                 input.storage, out->storage));
}

/* The result is replicated along the axis if every rank gets the same values, and local otherwise. */
static olk_tensor *run_to_new(olk_call *call, olk_axis axis, olk_transfer transfer, olk_value input,
                              olk_shape shape, olk_dtype dtype) {
    bool same =
        transfer.kind == OLK_ALL_REDUCE || transfer.kind == OLK_ALL_GATHER || transfer.kind == OLK_BROADCAST;
    olk_placements placements = olk_as_local(input, /*partial_too=*/false).placements;
    for (int i = 0; i < OLK_MESH_AXES && olk_ok(call); i++) {
        bool in_world = axis == OLK_AXIS_WORLD && (i == OLK_AXIS_DATA || call->job->ranks[i] > 1 || same);
        if (i == (int)axis || in_world)
            placements.along[i] = OLK_UNSHARDED(same ? OLK_REPLICATED : OLK_LOCAL);
    }
    olk_value out = olk_result_value(call, dtype, shape, placements);
    run(call, axis, transfer, input, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_all_reduce_at(OLK_SITE, olk_tensor *input, olk_axis axis, olk_reduction reduction) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_all_reduce");
    olk_value in = olk_input(&call, input, "input");
    olk_check_mesh_axis(&call, axis);
    check_reduction(&call, reduction);
    olk_transfer transfer = {OLK_ALL_REDUCE, .reduction = reduction, .count = olk_shape_count(in.shape)};
    return run_to_new(&call, axis, transfer, in, in.shape, in.dtype);
}

olk_tensor *olk_reduce_scatter_at(OLK_SITE, olk_tensor *input, olk_axis axis, olk_reduction reduction) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_reduce_scatter");
    olk_value in = olk_input(&call, input, "input");
    olk_shape shape = in.shape;
    if (check_divisible(&call, &in, axis) && check_reduction(&call, reduction))
        shape.size[0] /= call.job->ranks[axis];
    olk_transfer transfer = {OLK_REDUCE_SCATTER, .reduction = reduction, .count = olk_shape_count(shape)};
    return run_to_new(&call, axis, transfer, in, shape, in.dtype);
}

olk_tensor *olk_all_gather_at(OLK_SITE, olk_tensor *input, olk_axis axis) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_all_gather");
    olk_value in = olk_input(&call, input, "input");
    olk_shape shape = in.shape;
    if (olk_check_mesh_axis(&call, axis) &&
        olk_check_dims(&call, &in, "input", 1, OLK_MAX_DIMS, "[n, ...]") &&
        __builtin_mul_overflow(shape.size[0], call.job->ranks[axis], &shape.size[0]))
        olk_fail(&call, OLK_ERROR_OVERFLOW, "input %s is too large to gather", OLK_SHAPE_TEXT(in.shape));
    olk_transfer transfer = {OLK_ALL_GATHER, .count = olk_shape_count(in.shape)};
    return run_to_new(&call, axis, transfer, in, shape, in.dtype);
}

olk_tensor *olk_broadcast_at(OLK_SITE, olk_tensor *input, olk_axis axis, int root) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_broadcast");
    olk_value in = olk_input(&call, input, "input");
    olk_check_rank(&call, axis, root, "the root");
    olk_transfer transfer = {OLK_BROADCAST, .count = olk_shape_count(in.shape), .from = root};
    return run_to_new(&call, axis, transfer, in, in.shape, in.dtype);
}

olk_tensor *olk_all_to_all_at(OLK_SITE, olk_tensor *input, olk_axis axis) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_all_to_all");
    olk_value in = olk_input(&call, input, "input");
    olk_transfer transfer = {.kind = OLK_ALL_TO_ALL};
    if (check_divisible(&call, &in, axis))
        transfer.count = olk_shape_count(in.shape) / call.job->ranks[axis];
    return run_to_new(&call, axis, transfer, in, in.shape, in.dtype);
}

olk_status olk_send_at(OLK_SITE, olk_tensor *input, olk_axis axis, int to) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_send");
    olk_value in = olk_input(&call, input, "input");
    check_other_rank(&call, axis, to, "to");
    olk_transfer transfer = {OLK_EXCHANGE, .count = olk_shape_count(in.shape), .to = to, .from = -1};
    run(&call, axis, transfer, in, &OLK_NO_VALUE);
    return olk_call_status(&call);
}

olk_tensor *olk_receive_at(OLK_SITE, olk_job *job, olk_dtype dtype, olk_shape shape, olk_axis axis,
                           int from) {
    olk_call call = OLK_CALL(job, "olk_receive");
    olk_transfer transfer = {OLK_EXCHANGE, .to = -1, .from = from};
    if (olk_check_present(&call, job, "the job") && check_other_rank(&call, axis, from, "from") &&
        olk_check_shape(&call, dtype, shape))
        transfer.receive_count = olk_shape_count(shape);
    return run_to_new(&call, axis, transfer, OLK_NO_VALUE, shape, dtype);
}

olk_tensor *olk_send_receive_at(OLK_SITE, olk_tensor *input, olk_axis axis, int to, int from) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_send_receive");
    olk_value in = olk_input(&call, input, "input");
    if (olk_check_rank(&call, axis, to, "to") && (to != from || to != call.job->rank[axis])) {
        check_other_rank(&call, axis, to, "to");
        check_other_rank(&call, axis, from, "from");
    }
    int64_t count = olk_shape_count(in.shape);
    olk_transfer transfer = {OLK_EXCHANGE, .count = count, .receive_count = count, .to = to, .from = from};
    return run_to_new(&call, axis, transfer, in, in.shape, in.dtype);
}

olk_status olk_barrier_at(OLK_SITE, olk_job *job, olk_axis axis) {
    olk_call call = OLK_CALL(job, "olk_barrier");
    if (olk_check_mesh_axis(&call, axis) && olk_is_whole_world(job, axis))
        return olk_vote_status(&call, olk_commit(&call));
    bool finished = olk_synchronise(&call);
    return olk_vote_status(&call, finished && olk_host_barrier(&call, axis));
}

static bool check_host_array(olk_call *call, const void *data, olk_dtype dtype, int64_t count) {
    return olk_check_shape(call, dtype, OLK_SHAPE(count)) &&
           (count == 0 || olk_check_present(call, data, "the data"));
}

olk_status olk_all_reduce_host_at(OLK_SITE, olk_job *job, void *values, olk_dtype dtype, int64_t count,
                                  olk_axis axis, olk_reduction reduction) {
    olk_call call = OLK_CALL(job, "olk_all_reduce_host");
    bool valid = olk_check_mesh_axis(&call, axis) && check_reduction(&call, reduction) &&
                 check_host_array(&call, values, dtype, count);
    return olk_vote_status(&call, valid && olk_host_reduce(&call, axis, values, dtype, count, reduction));
}

olk_status olk_broadcast_host_at(OLK_SITE, olk_job *job, void *data, int64_t bytes, olk_axis axis, int root) {
    olk_call call = OLK_CALL(job, "olk_broadcast_host");
    if (olk_check_rank(&call, axis, root, "the root") && check_host_array(&call, data, OLK_U8, bytes))
        olk_host_broadcast(&call, axis, data, (size_t)bytes, root);
    return olk_call_status(&call);
}

olk_status olk_all_gather_host_at(OLK_SITE, olk_job *job, const void *mine, void *all, int64_t bytes,
                                  olk_axis axis) {
    olk_call call = OLK_CALL(job, "olk_all_gather_host");
    bool valid = olk_check_mesh_axis(&call, axis) && check_host_array(&call, mine, OLK_U8, bytes) &&
                 olk_check_shape(&call, OLK_U8, OLK_SHAPE(job->ranks[axis], bytes)) &&
                 (bytes == 0 || olk_check_present(&call, all, "the result"));
    return olk_vote_status(&call, valid && olk_host_gather(&call, axis, mine, all, (size_t)bytes));
}
