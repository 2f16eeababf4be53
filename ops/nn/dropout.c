/* Dropout. The mask comes from a counter-based generator (Philox), keyed by each element's global position.
 * It is therefore the same on every layout, and the backward pass draws it again instead of storing it. */
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/tensor/random.h"

enum {
    KEY,
    FIRST_SAMPLE,
    PROBABILITY
};

/* Sets where this rank's shard of a sample lies in the global sample. */
static void locate_shard(const olk_job *job, const olk_value *input, olk_dropout_args *args) {
    olk_shape global = olk_global_shape(input);
    int64_t inner = 1;
    for (int dim = global.dims - 1; dim > 0; inner *= global.size[dim--]) {
        if (input->shape.size[dim] == global.size[dim])
            continue;
        args->first_element = olk_first_index(job, &input->placements, dim) * inner;
        args->runs =
            (olk_runs){input->shape.size[dim] * inner, (global.size[dim] - input->shape.size[dim]) * inner};
    }
}

static olk_value apply_mask(olk_call *call, const olk_node *node, olk_value input) {
    input.placements = node->saved[0].placements;
    olk_value out = olk_result_value(call, input.dtype, input.shape, input.placements);
    if (!olk_value_data(&out))
        return out;
    double probability = node->settings[PROBABILITY].real;
    int64_t samples = input.shape.size[0];
    olk_dropout_args args = {.dtype = out.dtype,
                             .out = olk_value_data(&out),
                             .input = olk_value_data(&input),
                             .samples = samples,
                             .sample_size = olk_shape_count(out.shape) / samples,
                             .first_sample = node->settings[FIRST_SAMPLE].integer,
                             .key = (uint64_t)node->settings[KEY].integer,
                             .threshold = (uint32_t)(probability * 0x1p32),
                             .scale = (float)(1 / (1 - probability))};
    locate_shard(call->job, &input, &args);
    olk_launch_dropout(call, &args);
    return out;
}

/* Because the kernel supports one sharded dimension inside a sample, any others are all-gathered. */
static olk_value with_one_sharded_inner_dim(olk_call *call, olk_value value) {
    OLK_PLACE(call, "...", {&value, "input", .dims = "..."});
    bool found_one = false;
    for (int dim = 1; dim < value.shape.dims; dim++) {
        if (olk_axis_sharding_dim(&value.placements, dim) < 0)
            continue;
        if (found_one)
            value = olk_unshard_dim(call, value, dim);
        found_one = true;
    }
    return value;
}

static void dropout_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], apply_mask(call, node, *d_out));
}

static uint64_t mask_key(const olk_job *job, const char *label) {
    uint64_t key = olk_key_with_text(job->options.seed, "dropout");
    key = olk_key_with_number(key, (uint64_t)olk_steps_done(job));
    return olk_key_with_text(olk_key_with_number(key, (uint64_t)job->training->block), label);
}

olk_tensor *olk_dropout_at(OLK_SITE, olk_tensor *input, double probability, const char *label) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_dropout");
    olk_value in = olk_operand(&call, input, "input", NULL);
    olk_check_dims(&call, &in, "input", 1, OLK_MAX_DIMS, "[batch, ...]");
    if (!(probability >= 0 && probability < 1))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the probability is %g, but must be at least 0 and below 1",
                 probability);
    if (!olk_check_present(&call, label, "the label") || probability == 0 || call.job->training->evaluating ||
        call.job->tape.modes.inference)
        return olk_call_return(&call, in);

    in = with_one_sharded_inner_dim(&call, in);
    /* A replicated tensor must get the same mask on every rank, or its replicas would differ. */
    int64_t first_sample =
        in.placements.along[OLK_AXIS_DATA].placement == OLK_LOCAL ? call.job->training->first_sample : 0;
    first_sample += olk_first_index(call.job, &in.placements, 0);
    olk_node node = {dropout_backward, .inputs = {in.gradient}, .saved = {{.placements = in.placements}},
                     .settings = {[KEY] = {(int64_t)mask_key(call.job, label)},
                                  [FIRST_SAMPLE] = {first_sample},
                                  [PROBABILITY] = {.real = probability}}};
    in = olk_dense(&call, in);
    olk_value out = apply_mask(&call, &node, in);
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}
