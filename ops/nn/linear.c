/* Linear layers. The sharding rule makes one column-parallel if its weight is sharded by outputs, and
 * row-parallel, with a partial sum as its result, if the weight is sharded by inputs.
 *
 * Layers that share an input, and whose weights lie side by side, are fused: they take one matmul in the
 * forward pass, and one for each gradient in the backward pass (see ops/nn/joined.h). Each still has its own
 * node on the tape, so that any of them can be frozen or unused, or get a gradient that lies elsewhere. */
#include <stdlib.h>

#include "ops/nn/joined.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"

/* This setting of a node says that the previous node is a layer on the same input. */
#define FOLLOWS_A_LAYER OLK_MATMUL_SETTINGS

/* The backward operands that differ between layers, for one layer or for several that are joined. */
typedef struct backward_layers {
    olk_value d_out, weight;
    olk_gradient d_weight, d_bias;
} backward_layers;

static backward_layers layer_at(const olk_node *node) {
    backward_layers layer = {.d_out = node->output->sum, .weight = node->saved[OLK_MATMUL_WEIGHT]};
    if (node->inputs[OLK_MATMUL_WEIGHT])
        layer.d_weight = *node->inputs[OLK_MATMUL_WEIGHT];
    if (node->inputs[OLK_MATMUL_BIAS])
        layer.d_bias = *node->inputs[OLK_MATMUL_BIAS];
    return layer;
}

static bool join_earlier_layer(backward_layers *layers, const olk_node *earlier) {
    backward_layers all = layer_at(earlier);
    if (!earlier->output->written)
        return false;
    /* Only the copy is extended, so that a failure part of the way leaves `layers` as it was. */
    bool joins = olk_join(&all.d_out, &layers->d_out, all.d_out.shape.dims - 1) &&
                 olk_join(&all.weight, &layers->weight, 0) &&
                 olk_join_gradients(&all.d_weight, &layers->d_weight) &&
                 olk_join_gradients(&all.d_bias, &layers->d_bias);
    if (!joins)
        return false;
    *layers = all;
    return true;
}

static void mark_as_done(olk_node *node) {
    for (int i = OLK_MATMUL_WEIGHT; i <= OLK_MATMUL_BIAS; i++)
        if (node->inputs[i])
            node->inputs[i]->written = true;
    node->backward = NULL;
}

/* Because the layers' nodes are consecutive, the gradients of all their outputs are final when the backward
 * pass reaches the last node. */
static void joined_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    backward_layers layers = layer_at(node);
    olk_node *first = node;
    while (first->settings[FOLLOWS_A_LAYER].integer && join_earlier_layer(&layers, first->previous)) {
        first = first->previous;
        mark_as_done(first);
    }
    if (first == node) {
        olk_matmul_op_backward(call, node, d_out);
        return;
    }
    olk_node joined = *node;
    joined.saved[OLK_MATMUL_WEIGHT] = layers.weight;
    if (node->inputs[OLK_MATMUL_WEIGHT])
        joined.inputs[OLK_MATMUL_WEIGHT] = &layers.d_weight;
    if (node->inputs[OLK_MATMUL_BIAS])
        joined.inputs[OLK_MATMUL_BIAS] = &layers.d_bias;
    olk_matmul_op_backward(call, &joined, &layers.d_out);
    mark_as_done(node);
}

bool olk_check_linear(const olk_call *call, const olk_value *input, const olk_value *weight) {
    olk_shape of_input = olk_global_shape(input), of_weight = olk_global_shape(weight);
    if (olk_check_dims(call, input, "input", 1, OLK_MAX_DIMS, "[..., in]") &&
        olk_check_dims(call, weight, "weight", 2, 2, "[out, in]") &&
        olk_shape_columns(of_input) != of_weight.size[1])
        olk_fail(call, OLK_ERROR_SHAPE, "input %s has %" PRId64 " features, weight %s expects %" PRId64,
                 OLK_SHAPE_TEXT(of_input), olk_shape_columns(of_input), OLK_SHAPE_TEXT(of_weight),
                 of_weight.size[1]);
    return olk_ok(call);
}

static void place_layer(olk_call *call, olk_matmul_op *layer, olk_tensor *weight, olk_tensor *bias) {
    layer->weight = olk_operand(call, weight, "weight", &layer->input);
    layer->bias = olk_optional_operand(call, bias, "bias", &layer->input);
    layer->transposed = true;
    olk_check_linear(call, &layer->input, &layer->weight);
    olk_check_same_shape(call, &layer->bias, "bias", OLK_SHAPE(olk_global_shape(&layer->weight).size[0]),
                         &layer->weight, "weight");
    layer->placements =
        OLK_PLACE(call, "...n", {&layer->input, "input", .dims = "...k"},
                  {&layer->weight, "weight", "nk", OLK_WEIGHT}, {&layer->bias, "bias", "n", OLK_ADDEND});
    olk_matmul_op_make_dense(call, layer);
}

olk_tensor *olk_linear_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, bias), "olk_linear");
    olk_matmul_op layer;
    layer.input = olk_operand(&call, input, "input", NULL);
    place_layer(&call, &layer, weight, bias);
    return olk_matmul_op_return(&call, &layer);
}

/* Places and retains the layers' operands. An input that had to be all-gathered, as under sequence
 * parallelism, or copied, is reused for the next layer. */
static void place_layers(const olk_call *call, olk_value input, olk_tensor *const *weights,
                         olk_tensor *const *biases, olk_matmul_op *layers, int count) {
    for (int i = 0; i < count; i++) {
        olk_call placing = olk_call_nested(call);
        olk_matmul_op *layer = &layers[i];
        layer->input = input;
        place_layer(&placing, layer, weights[i], biases ? biases[i] : NULL);
        olk_value_retain(layer->input);
        olk_value_retain(layer->weight);
        olk_value_retain(layer->bias);
        olk_call_end(&placing);
        if (layer->input.placements.along[OLK_AXIS_TENSOR].placement == OLK_REPLICATED)
            input = layer->input;
    }
}

static bool join_next_layer(olk_matmul_op *layers, const olk_matmul_op *next) {
    olk_matmul_op all = *layers;
    bool same_input = all.input.storage == next->input.storage && all.input.offset == next->input.offset &&
                      all.input.gradient == next->input.gradient &&
                      olk_shape_equal(all.input.shape, next->input.shape);
    if (!same_input || !olk_join(&all.weight, &next->weight, 0) || !olk_join(&all.bias, &next->bias, 0))
        return false;
    *layers = all;
    return true;
}

/* Runs the one matmul that `joined` describes, and returns a slice of its output for each of `count`
 * layers. */
static void run_joined(olk_call *call, const olk_matmul_op *joined, const olk_matmul_op *layers, int count,
                       olk_tensor **outputs) {
    olk_value fused_output = olk_matmul_op_forward(call, joined);
    bool recorded = false;
    int64_t first = 0;
    for (int i = 0; i < count && olk_ok(call); first += layers[i++].weight.shape.size[0]) {
        olk_call slicing = olk_call_nested(call);
        olk_value out = olk_joined_slice(&slicing, &fused_output, fused_output.shape.dims - 1, first,
                                         layers[i].weight.shape.size[0]);
        out.placements = layers[i].placements;
        olk_node node = olk_matmul_op_node(call, &layers[i]);
        node.backward = joined_backward;
        node.settings[FOLLOWS_A_LAYER].integer = recorded;
        recorded = olk_tape_record(call, &node, &out);
        outputs[i] = olk_call_return(&slicing, out);
    }
    olk_call_end(call);
}

static void run_layers(olk_call *call, const olk_matmul_op *layers, int count, olk_tensor **outputs) {
    for (int first = 0, end = 1; first < count && olk_ok(call); first = end++) {
        olk_matmul_op joined = layers[first];
        while (end < count && join_next_layer(&joined, &layers[end]))
            end++;
        if (end - first > 1)
            run_joined(call, &joined, &layers[first], end - first, &outputs[first]);
        else
            outputs[first] = olk_matmul_op_return(call, &layers[first]);
    }
}

void olk_linear_many_at(OLK_SITE, olk_tensor *input, int count, olk_tensor *const *weights,
                        olk_tensor *const *biases, olk_tensor **outputs) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weights && count > 0 ? weights[0] : NULL), "olk_linear_many");
    if (count < 1)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the count is %d, but must be at least 1", count);
    olk_check_present(&call, weights, "weights");
    olk_check_present(&call, outputs, "outputs");
    olk_value in = olk_operand(&call, input, "input", NULL);
    olk_matmul_op *layers = olk_host_allocate(&call, (size_t)count, sizeof *layers);
    if (layers && weights && outputs) {
        place_layers(&call, in, weights, biases, layers, count);
        run_layers(&call, layers, count, outputs);
    }
    for (int i = 0; layers && i < count; i++) {
        olk_value_release(call.job, &layers[i].input);
        olk_value_release(call.job, &layers[i].weight);
        olk_value_release(call.job, &layers[i].bias);
    }
    free(layers);
    for (int i = 0; outputs && i < count && !olk_ok(&call); i++)
        outputs[i] = olk_call_return(&call, OLK_NO_VALUE);
}
