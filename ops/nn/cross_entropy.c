/* Cross-entropy and per-token log-probabilities. The ops that include the output layer make the logits a
 * chunk of rows at a time, in forward and again in backward, and never store them all.
 *
 * A loss that is going to be differentiated is not even computed in forward. Backward has to make the logits
 * anyway and finds the loss as it does, which saves one matmul with the output layer.
 *
 * Ranks that shard the classes exchange two numbers for each row, as in Megatron's vocabulary-parallel loss.
 * Each then has the result for the rows whose target is among its own classes, which makes it a
 * partial sum. */
#include "ops/autograd/backward.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"
#include "ops/sharding/move.h"
#include "runtime/core/arithmetic.h"

/* Fewer rows would spend their time reading the weight and its gradient, not multiplying. */
#define LEAST_CHUNK_ROWS 512
/* Chunks are multiples of the tiles of the fast matmuls, in whichever dimension the rows are. */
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

/* Where the kernel puts its results, and the gradient that it starts from. Any of them may be NULL. */
typedef struct scoring {
    float *loss, *log_probs;
    const float *d_loss, *d_log_probs;
} scoring;

static bool wants_gradients(scoring wanted) {
    return wanted.d_loss || wanted.d_log_probs;
}

/* NULL once the loss has been computed. */
static float *pending_loss(const olk_node *node) {
    return node->deferred ? node->deferred->memory : NULL;
}

/* Returns the operand that has the classes, and sets `dim` to their dimension in it. */
static const olk_value *classes_in(const olk_node *node, int *dim) {
    if (node->saved[WEIGHT].storage) {
        *dim = 0;
        return &node->saved[WEIGHT];
    }
    *dim = node->saved[INPUT].shape.dims - 1;
    return &node->saved[INPUT];
}

/* The mesh axis that shards the classes, or -1 if each rank has them all. */
static int class_axis(const olk_job *job, const olk_node *node) {
    int dim;
    const olk_value *operand = classes_in(node, &dim);
    int axis = olk_axis_sharding_dim(&operand->placements, dim);
    return axis >= 0 && job->ranks[axis] > 1 ? axis : -1;
}

static void all_gather_summaries(olk_call *call, const olk_node *node, olk_axis axis,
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

/* Runs the kernel on the logits of the rows from `first`. `d_logits` may be NULL, or the
 * logits themselves. */
static void score(const olk_call *call, const olk_node *node, olk_matrix logits, int64_t first,
                  void *d_logits, scoring wanted) {
    if (logits.rows == 0)
        return;
    olk_cross_entropy_args args = {.dtype = logits.dtype,
                                   .loss = wanted.loss,
                                   .log_probs = wanted.log_probs ? wanted.log_probs + first : NULL,
                                   .d_logits = d_logits,
                                   .logits = logits.data,
                                   .targets = (const int32_t *)olk_value_data(&node->saved[TARGETS]) + first,
                                   .d_loss = wanted.d_loss,
                                   .d_log_probs = wanted.d_log_probs ? wanted.d_log_probs + first : NULL,
                                   .rows = logits.rows,
                                   .classes = logits.columns,
                                   .stride = logits.stride};
    olk_call gathering = olk_call_nested(call);
    int axis = class_axis(call->job, node);
    if (axis >= 0)
        all_gather_summaries(&gathering, node, axis, &args);
    if (args.classes > 0)
        olk_launch_cross_entropy(call, &args);
    olk_call_end(&gathering);
}

static void logits_loss(olk_call *call, olk_node *node) {
    score(call, node, olk_matrix_of(&node->saved[INPUT]), 0, NULL, (scoring){.loss = pending_loss(node)});
}

static void logits_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *logits = &node->saved[INPUT];
    olk_value d_logits = olk_value_create(call, logits->dtype, logits->shape);
    scoring wanted = {.loss = pending_loss(node), .d_loss = olk_value_data(d_out)};
    score(call, node, olk_matrix_of(logits), 0, olk_value_data(&d_logits), wanted);
    olk_node_computed(call->job, node);
    olk_gradient_add(call, node->inputs[0], d_logits);
}

static int64_t padded_row(int64_t classes) {
    return olk_round_up(classes, LOGITS_ALIGNMENT);
}

/* The chunks are as equal as they can be, and the same on all ranks that shard the classes. */
static int64_t chunk_rows(const olk_job *job, const olk_node *node, int64_t rows) {
    const olk_value *weight = &node->saved[WEIGHT];
    int axis = class_axis(job, node);
    int64_t classes = axis < 0 ? weight->shape.size[0]
                               : olk_shard_of(weight->placements.along[axis], job->ranks[axis], 0).count;
    int64_t row_bytes = padded_row(classes) * (int64_t)olk_dtype_size(weight->dtype);
    int64_t most = olk_max_i64(job->device_info.logits_chunk_bytes / row_bytes, LEAST_CHUNK_ROWS);
    if (job->options.logits_chunk_bytes != 0)
        most = olk_max_i64(job->options.logits_chunk_bytes / row_bytes, 1);
    if (rows <= most)
        return rows;
    int64_t tile = most < CHUNK_ALIGNMENT ? 1 : CHUNK_ALIGNMENT, tiles = olk_divide_up(rows, tile);
    return olk_divide_up(tiles, olk_divide_up(tiles, most / tile)) * tile;
}

/* Makes the logits a chunk at a time. In backward, the kernel replaces each chunk with its gradient. */
static void run_chunks(olk_call *call, const olk_node *node, scoring wanted) {
    olk_matrix input = olk_matrix_of(&node->saved[INPUT]), weight = olk_matrix_of(&node->saved[WEIGHT]);
    if (input.rows == 0 || olk_global_shape(&node->saved[WEIGHT]).size[0] == 0)
        return;
    bool backward = wants_gradients(wanted);
    olk_gradient *of_input = backward && weight.rows > 0 ? node->inputs[0] : NULL;
    olk_gradient *of_weight = backward ? node->inputs[1] : NULL;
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
        int64_t count = olk_min_i64(input.rows - first, buffer.rows);
        olk_matrix rows = olk_matrix_rows(input, first, count), logits = olk_matrix_rows(buffer, 0, count);
        if (input.columns > 0)
            olk_multiply_matrices(call, logits, rows, olk_matrix_transposed(weight), NULL, false);
        else
            olk_value_clear(call, &room);
        score(call, node, logits, first, backward ? logits.data : NULL, wanted);
        olk_multiply_matrices(call, olk_matrix_rows(d_rows, first, count), logits, weight, NULL,
                              d_input.accumulate);
        olk_multiply_matrices(call, d_layer, olk_matrix_transposed(logits), rows, NULL,
                              d_weight.accumulate || first > 0);
    }
    olk_gradient_close(call, &d_input);
    olk_gradient_close(call, &d_weight);
}

static void layer_loss(olk_call *call, olk_node *node) {
    run_chunks(call, node, (scoring){.loss = pending_loss(node)});
}

static void layer_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    run_chunks(call, node, (scoring){.loss = pending_loss(node), .d_loss = olk_value_data(d_out)});
    olk_node_computed(call->job, node);
}

static void log_probs_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    run_chunks(call, node, (scoring){.d_log_probs = olk_value_data(d_out)});
}

/* Checks the targets, places the node's operands, and returns the placements of a result that has `dims`. */
static olk_placements place_operands(olk_call *call, olk_node *node, olk_tensor *targets, const char *dims) {
    int class_dim;
    olk_shape with_classes = olk_global_shape(classes_in(node, &class_dim));
    int64_t classes = olk_ok(call) ? with_classes.size[class_dim] : 0;
    olk_value *saved = node->saved;
    saved[TARGETS] = olk_indexes(call, targets, "targets", INT64_MIN, classes);
    bool has_layer = saved[WEIGHT].storage;
    const char *name = has_layer ? "input" : "logits";
    olk_shape rows = olk_global_shape(&saved[INPUT]);
    rows.dims--;
    olk_check_same_shape(call, &saved[TARGETS], "targets", rows, &saved[INPUT], name);
    olk_placements placements =
        OLK_PLACE(call, dims, {&saved[INPUT], name, .dims = has_layer ? "..._" : "...n"},
                  {&saved[WEIGHT], "weight", "n_", OLK_WEIGHT}, {&saved[TARGETS], "targets", .dims = "..."});
    saved[INPUT] = olk_dense(call, saved[INPUT]);
    saved[WEIGHT] = olk_dense(call, saved[WEIGHT]);
    node->collective = olk_ok(call) && class_axis(call->job, node) >= 0;
    node->settings[HAS_REPLICAS].integer = olk_ok(call) && olk_has_replicas(call->job, &placements);
    node->inputs[0] = saved[INPUT].gradient;
    node->inputs[1] = saved[WEIGHT].gradient;
    return placements;
}

/* Leaves the loss for backward to compute, if there is going to be a backward pass. */
static olk_tensor *make_loss(olk_call *call, olk_node *node, olk_tensor *targets) {
    olk_placements placements = place_operands(call, node, targets, "");
    olk_value loss = olk_value_zeros(call, OLK_F32, OLK_SHAPE(2));
    olk_mark_as_loss(call, &loss, &placements);
    if (!olk_tape_record(call, node, &loss) && olk_ok(call)) {
        node->deferred = loss.storage;
        node->compute(call, node);
    }
    return olk_call_return(call, loss);
}

static void take_output_layer(const olk_call *call, olk_node *node, olk_tensor *input, olk_tensor *weight) {
    node->saved[INPUT] = olk_operand(call, input, "input", NULL);
    node->saved[WEIGHT] = olk_operand(call, weight, "weight", &node->saved[INPUT]);
    olk_check_linear(call, &node->saved[INPUT], &node->saved[WEIGHT]);
}

olk_tensor *olk_cross_entropy_at(OLK_SITE, olk_tensor *logits, olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(logits, targets), "olk_cross_entropy");
    olk_node node = {.backward = logits_backward, .compute = logits_loss};
    node.saved[INPUT] = olk_operand(&call, logits, "logits", NULL);
    olk_check_dims(&call, &node.saved[INPUT], "logits", 1, OLK_MAX_DIMS, "[..., classes]");
    return make_loss(&call, &node, targets);
}

olk_tensor *olk_linear_cross_entropy_at(OLK_SITE, olk_tensor *input, olk_tensor *weight,
                                        olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, targets), "olk_linear_cross_entropy");
    olk_node node = {.backward = layer_backward, .compute = layer_loss};
    take_output_layer(&call, &node, input, weight);
    return make_loss(&call, &node, targets);
}

olk_tensor *olk_linear_log_probs_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, targets), "olk_linear_log_probs");
    olk_node node = {.backward = log_probs_backward};
    take_output_layer(&call, &node, input, weight);
    olk_placements placements = place_operands(&call, &node, targets, "...");
    /* The zeros remain for ignored targets, and for targets among another rank's classes. */
    olk_value log_probs = olk_value_zeros(&call, OLK_F32, node.saved[TARGETS].shape);
    log_probs.placements = placements;
    if (olk_ok(&call))
        run_chunks(&call, &node, (scoring){.log_probs = olk_value_data(&log_probs)});
    olk_tape_record(&call, &node, &log_probs);
    return olk_call_return(&call, log_probs);
}
