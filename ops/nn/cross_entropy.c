/* Cross-entropy, alone or with the output layer.
 *
 * A loss that is going to be differentiated is not computed in forward. Backward has to go over the logits
 * anyway and finds the loss as it does, so the output layer is multiplied once and nothing of it is stored.
 *
 * Ranks that share out the classes exchange two numbers a row. Each then has the loss of the rows whose
 * target is among its own classes, so the loss is a partial sum. */
#include "ops/autograd/backward.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"
#include "ops/sharding/move.h"

/* Fewer rows would spend their time reading the weight and its gradient, not multiplying. */
#define LEAST_CHUNK_ROWS 512
/* Chunks are whole tiles of the fast matmuls, in whichever dimension the rows are. */
#define CHUNK_ALIGNMENT 256
/* Rows of logits start on 16 bytes, which the fast matmuls need, whatever the vocabulary. */
#define LOGITS_ALIGNMENT 16

enum {
    INPUT,
    TARGETS,
    WEIGHT
};
enum {
    HAS_REPLICAS /* other ranks compute the same logits */
};

static float *pending_loss(const olk_node *node) {
    return node->deferred ? node->deferred->memory : NULL;
}

/* The operand that has the classes, and their dimension in it. */
static const olk_value *classes_in(const olk_node *node, int *dim) {
    *dim = node->saved[WEIGHT].storage ? 0 : node->saved[INPUT].shape.dims - 1;
    return &node->saved[node->saved[WEIGHT].storage ? WEIGHT : INPUT];
}

/* The axis over whose ranks the classes are spread, or -1 if each rank has them all. */
static int class_axis(const olk_job *job, const olk_node *node) {
    int dim;
    const olk_value *operand = classes_in(node, &dim);
    int axis = olk_axis_sharding_dim(&operand->placements, dim);
    return axis >= 0 && job->ranks[axis] > 1 ? axis : -1;
}

static void share_summaries(olk_call *call, const olk_node *node, olk_axis axis,
                            olk_cross_entropy_args *args) {
    int dim;
    const olk_value *operand = classes_in(node, &dim);
    olk_value own = olk_value_zeros(call, OLK_F32, OLK_SHAPE(args->rows, 2));
    olk_value all = olk_value_create(call, OLK_F32, OLK_SHAPE(call->job->ranks[axis], args->rows, 2));
    if (args->classes > 0)
        OLK_LAUNCH(call, cross_entropy, .dtype = args->dtype, .logits = args->logits,
                   .targets = args->targets, .rows = args->rows, .classes = args->classes,
                   .stride = args->stride, .summary = olk_value_data(&own));
    olk_transfer_now(call, axis, OLK_ALL_GATHER, &own, &all, own.shape);
    args->first_class = olk_first_index(call->job, &operand->placements, dim);
    args->summaries = olk_value_data(&all);
    args->parts = call->job->ranks[axis];
}

/* Scores the logits of the rows from `first`. */
static void score(const olk_call *call, const olk_node *node, olk_matrix logits, int64_t first,
                  void *d_logits, const float *d_loss) {
    if (logits.rows == 0)
        return;
    olk_cross_entropy_args args = {.dtype = logits.dtype,
                                   .loss = pending_loss(node),
                                   .d_logits = d_logits,
                                   .logits = logits.data,
                                   .targets = (const int32_t *)olk_value_data(&node->saved[TARGETS]) + first,
                                   .d_loss = d_loss,
                                   .rows = logits.rows,
                                   .classes = logits.columns,
                                   .stride = logits.stride};
    olk_call scoring = olk_call_nested(call);
    int axis = class_axis(call->job, node);
    if (axis >= 0)
        share_summaries(&scoring, node, axis, &args);
    if (args.classes > 0)
        olk_launch_cross_entropy(call, &args);
    olk_call_end(&scoring);
}

static void logits_loss(olk_call *call, olk_node *node) {
    score(call, node, olk_matrix_of(&node->saved[INPUT]), 0, NULL, NULL);
}

static void logits_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *logits = &node->saved[INPUT];
    olk_value d_logits = olk_value_create(call, logits->dtype, logits->shape);
    score(call, node, olk_matrix_of(logits), 0, olk_value_data(&d_logits), olk_value_data(d_out));
    olk_node_computed(call->job, node);
    olk_gradient_add(call, node->inputs[0], d_logits);
}

static int64_t padded_row(int64_t classes) {
    return olk_divide_up(classes, LOGITS_ALIGNMENT) * LOGITS_ALIGNMENT;
}

/* The chunks are as equal as they can be, and the same on all ranks that share the classes. */
static int64_t chunk_rows(const olk_job *job, const olk_node *node, int64_t rows) {
    const olk_value *weight = &node->saved[WEIGHT];
    int axis = class_axis(job, node);
    int64_t classes = axis < 0 ? weight->shape.size[0]
                               : olk_shard_of(weight->placements.along[axis], job->ranks[axis], 0).count;
    int64_t asked = job->options.logits_chunk_bytes, least = asked ? 1 : LEAST_CHUNK_ROWS;
    int64_t most = (asked ? asked : job->device_info.logits_chunk_bytes) /
                   (padded_row(classes) * (int64_t)olk_dtype_size(weight->dtype));
    if (most < least)
        most = least;
    if (rows <= most)
        return rows;
    int64_t tile = most < CHUNK_ALIGNMENT ? 1 : CHUNK_ALIGNMENT, tiles = olk_divide_up(rows, tile);
    return olk_divide_up(tiles, olk_divide_up(tiles, most / tile)) * tile;
}

/* Finds the loss unless it is known, and with `d_loss` the gradients. */
static void run_chunks(olk_call *call, const olk_node *node, const float *d_loss) {
    olk_matrix input = olk_matrix_of(&node->saved[INPUT]), weight = olk_matrix_of(&node->saved[WEIGHT]);
    if (input.rows == 0 || olk_whole_shape(&node->saved[WEIGHT]).size[0] == 0)
        return;
    olk_gradient *of_input = d_loss && weight.rows > 0 ? node->inputs[0] : NULL,
                 *of_weight = d_loss ? node->inputs[1] : NULL;
    olk_gradient_target d_input = olk_gradient_open(call, of_input, olk_gradient_dtype(of_input));
    olk_gradient_target d_weight = olk_gradient_open(call, of_weight, OLK_F32);
    olk_value room = olk_value_create(
        call, input.dtype, OLK_SHAPE(chunk_rows(call->job, node, input.rows), padded_row(weight.rows)));
    olk_matrix buffer = olk_matrix_of(&room), d_rows = olk_matrix_of(&d_input.value),
               d_layer = olk_matrix_of(&d_weight.value);
    buffer.columns = weight.rows;
    buffer.tunable = !node->settings[HAS_REPLICAS].integer;
    d_rows.tunable = d_layer.tunable = true;

    for (int64_t first = 0; first < input.rows && olk_ok(call); first += buffer.rows) {
        int64_t count = input.rows - first < buffer.rows ? input.rows - first : buffer.rows;
        olk_matrix rows = olk_matrix_rows(input, first, count), logits = olk_matrix_rows(buffer, 0, count);
        if (input.columns > 0)
            olk_multiply_matrices(call, logits, rows, olk_matrix_transposed(weight), NULL, false);
        else
            olk_value_clear(call, &room);
        score(call, node, logits, first, d_loss ? logits.data : NULL, d_loss);
        olk_multiply_matrices(call, olk_matrix_rows(d_rows, first, count), logits, weight, NULL,
                              d_input.accumulate);
        olk_multiply_matrices(call, d_layer, olk_matrix_transposed(logits), rows, NULL,
                              d_weight.accumulate || first > 0);
    }
    olk_gradient_close(call, &d_input);
    olk_gradient_close(call, &d_weight);
}

static void layer_loss(olk_call *call, olk_node *node) {
    run_chunks(call, node, NULL);
}

static void layer_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    run_chunks(call, node, olk_value_data(d_out));
    olk_node_computed(call->job, node);
}

/* Takes the targets, and leaves the loss to backward if there is to be one. */
static olk_tensor *make_loss(olk_call *call, olk_node *node, olk_tensor *targets, int64_t classes) {
    olk_value *saved = node->saved;
    saved[TARGETS] = olk_indexes(call, targets, "targets", INT64_MIN, classes);
    bool has_layer = saved[WEIGHT].storage;
    const char *name = has_layer ? "input" : "logits";
    olk_shape rows = olk_whole_shape(&saved[INPUT]);
    rows.dims--;
    olk_check_same_shape(call, &saved[TARGETS], "targets", rows, &saved[INPUT], name);
    olk_placements placements =
        OLK_PLACE(call, "", {&saved[INPUT], name, .dims = has_layer ? "..._" : "...n"},
                  {&saved[WEIGHT], "weight", "n_", OLK_WEIGHT}, {&saved[TARGETS], "targets", .dims = "..."});
    saved[INPUT] = olk_dense(call, saved[INPUT]);
    saved[WEIGHT] = olk_dense(call, saved[WEIGHT]);

    olk_value loss = olk_value_zeros(call, OLK_F32, OLK_SHAPE(2));
    olk_mark_as_loss(call, &loss, &placements);
    node->collective = olk_ok(call) && class_axis(call->job, node) >= 0;
    node->settings[HAS_REPLICAS].integer = olk_ok(call) && olk_has_replicas(call->job, &placements);
    node->inputs[0] = saved[INPUT].gradient;
    node->inputs[1] = saved[WEIGHT].gradient;
    if (!olk_tape_record(call, node, &loss) && olk_ok(call)) {
        node->deferred = loss.storage;
        node->compute(call, node);
    }
    return olk_call_return(call, loss);
}

olk_tensor *olk_cross_entropy_at(OLK_SITE, olk_tensor *logits, olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(logits, targets), "olk_cross_entropy");
    olk_value scores = olk_operand(&call, logits, "logits", NULL);
    olk_check_dims(&call, &scores, "logits", 1, OLK_MAX_DIMS, "[..., classes]");
    olk_node node = {logits_backward, .saved = {[INPUT] = scores}, .compute = logits_loss};
    return make_loss(&call, &node, targets, olk_shape_columns(olk_whole_shape(&scores)));
}

olk_tensor *olk_linear_cross_entropy_at(OLK_SITE, olk_tensor *input, olk_tensor *weight,
                                        olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, targets), "olk_linear_cross_entropy");
    olk_value in = olk_operand(&call, input, "input", NULL),
              matrix = olk_operand(&call, weight, "weight", &in);
    olk_check_linear(&call, &in, &matrix);
    olk_node node = {layer_backward, .saved = {[INPUT] = in, [WEIGHT] = matrix}, .compute = layer_loss};
    return make_loss(&call, &node, targets, olk_whole_shape(&matrix).size[0]);
}
