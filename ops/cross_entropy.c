/* Cross-entropy, alone or with the output layer.
 *
 * A loss that is going to be differentiated is not computed in forward. Backward has to go over the logits
 * anyway and finds the loss as it does, so the output layer is multiplied once and nothing of it is stored.
 */
#include <math.h>

#include "ops/matmul.h"
#include "ops/op.h"

/* Fewer rows would spend their time reading the weight and its gradient, not multiplying. */
#define LEAST_CHUNK_ROWS 512
/* Rows of logits start on 16 bytes, which the fast matmuls need, whatever the vocabulary. */
#define LOGITS_ALIGNMENT 16

enum {
    INPUT,
    TARGETS,
    WEIGHT
};

static float *pending_loss(const olk_node *node) {
    return node->deferred ? node->deferred->memory : NULL;
}

static void score(const olk_call *call, olk_matrix logits, const int32_t *targets, float *loss,
                  void *d_logits, const float *d_loss) {
    if (logits.data)
        OLK_LAUNCH(call, cross_entropy, .dtype = logits.dtype, .loss = loss, .d_logits = d_logits,
                   .logits = logits.data, .targets = targets, .d_loss = d_loss, .rows = logits.rows,
                   .classes = logits.columns, .stride = logits.stride);
}

static void logits_loss(olk_call *call, olk_node *node) {
    score(call, olk_matrix_of(&node->saved[INPUT]), olk_value_data(&node->saved[TARGETS]), pending_loss(node),
          NULL, NULL);
}

static void logits_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *logits = &node->saved[INPUT];
    olk_value d_logits = olk_value_create(call, logits->dtype, logits->shape);
    score(call, olk_matrix_of(logits), olk_value_data(&node->saved[TARGETS]), pending_loss(node),
          olk_value_data(&d_logits), olk_value_data(d_out));
    olk_node_computed(call->job, node);
    olk_gradient_add(call, node->inputs[0], d_logits);
}

/* Room for one chunk's logits. The chunks are as equal as they can be. */
static olk_matrix chunk_buffer(olk_call *call, olk_dtype dtype, int64_t rows, int64_t classes) {
    const olk_job *job = call->job;
    int64_t stride = (classes + LOGITS_ALIGNMENT - 1) / LOGITS_ALIGNMENT * LOGITS_ALIGNMENT;
    int64_t asked = job->options.logits_chunk_bytes, least = asked ? 1 : LEAST_CHUNK_ROWS;
    int64_t most =
        (asked ? asked : job->device_info.logits_chunk_bytes) / (stride * (int64_t)olk_dtype_size(dtype));
    int64_t chunks = 1 + (rows - 1) / (most > least ? most : least);
    olk_value buffer = olk_value_create(call, dtype, OLK_SHAPE(1 + (rows - 1) / chunks, stride));
    olk_matrix logits = olk_matrix_of(&buffer);
    logits.columns = classes;
    return logits;
}

/* Finds the loss unless it is known, and with `d_loss` the gradients. */
static void run_chunks(olk_call *call, const olk_node *node, const float *d_loss) {
    olk_matrix input = olk_matrix_of(&node->saved[INPUT]), weight = olk_matrix_of(&node->saved[WEIGHT]);
    const int32_t *targets = olk_value_data(&node->saved[TARGETS]);
    if (input.rows == 0 || weight.rows == 0)
        return;
    olk_gradient *of_input = d_loss ? node->inputs[0] : NULL, *of_weight = d_loss ? node->inputs[1] : NULL;
    olk_gradient_target d_input = olk_gradient_open(call, of_input, olk_gradient_dtype(of_input));
    olk_gradient_target d_weight = olk_gradient_open(call, of_weight, OLK_F32);
    olk_matrix buffer = chunk_buffer(call, input.dtype, input.rows, weight.rows);

    for (int64_t first = 0; first < input.rows && olk_ok(call); first += buffer.rows) {
        int64_t count = input.rows - first < buffer.rows ? input.rows - first : buffer.rows;
        olk_matrix rows = olk_matrix_rows(input, first, count), logits = olk_matrix_rows(buffer, 0, count);
        if (input.columns > 0)
            olk_multiply(call, logits, rows, olk_matrix_transposed(weight), NULL, false);
        else
            OLK_DEVICE(call, zero, logits.data,
                       (size_t)(count * logits.stride) * olk_dtype_size(logits.dtype));
        score(call, logits, targets + first, pending_loss(node), d_loss ? logits.data : NULL, d_loss);
        olk_multiply(call, olk_matrix_rows(olk_matrix_of(&d_input.value), first, count), logits, weight, NULL,
                     d_input.accumulate);
        olk_multiply(call, olk_matrix_of(&d_weight.value), olk_matrix_transposed(logits), rows, NULL,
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
    olk_shape rows = saved[INPUT].shape;
    rows.dims--;
    olk_check_same_shape(call, &saved[TARGETS], "targets", rows, &saved[INPUT],
                         saved[WEIGHT].storage ? "input" : "logits");

    olk_value loss = olk_value_zeros(call, OLK_F32, OLK_SHAPE(2));
    if (olk_ok(call) && olk_fault_due_now(call, OLK_FAULT_NAN))
        olk_upload(call, olk_value_data(&loss), &(float){NAN}, sizeof(float));
    loss.layout = OLK_ROWWISE_LAYOUT(&saved[INPUT], &saved[TARGETS], &saved[WEIGHT]);
    if (loss.layout.along[OLK_AXIS_DATA] == OLK_LOCAL)
        loss.layout.along[OLK_AXIS_DATA] = OLK_PARTIAL;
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
    olk_node node = {logits_backward, .saved = {[INPUT] = olk_dense(&call, scores)}, .compute = logits_loss};
    return make_loss(&call, &node, targets, olk_shape_width(scores.shape));
}

olk_tensor *olk_linear_cross_entropy_at(OLK_SITE, olk_tensor *input, olk_tensor *weight,
                                        olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, targets), "olk_linear_cross_entropy");
    olk_value in = olk_operand(&call, input, "input", NULL),
              matrix = olk_operand(&call, weight, "weight", &in);
    olk_check_linear(&call, &in, &matrix);
    olk_node node = {layer_backward, .compute = layer_loss};
    node.saved[INPUT] = olk_dense(&call, in);
    node.saved[WEIGHT] = olk_dense(&call, matrix);
    return make_loss(&call, &node, targets, matrix.shape.size[0]);
}
