#include "ops/cpu/onednn_convolution.h"

#include "ops/cpu/onednn_versions.h"
#include "ops/cpu/threads.h"

/* An operand's home is one of the caller's arrays, or IN_SCRATCH plus an offset. */
enum {
    INPUT,
    WEIGHT,
    OUTPUT,
    BIAS,
    ARRAYS,
    IN_SCRATCH = ARRAYS
};

static const struct {
    int result, roles[ARRAYS];
} passes[] = {
    [OLK_FIND_OUTPUT] = {OUTPUT, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS}},
    [OLK_FIND_INPUT_GRADIENT] = {INPUT, {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}},
    [OLK_FIND_WEIGHT_GRADIENT] = {WEIGHT, {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}},
};

/* What a plan is made from, and does not need afterwards. */
typedef struct draft {
    olk_onednn_convolution *plan;
    dnnl_engine_t engine;
    dnnl_dims_t strides, gaps, padding;
    /* As the caller has them; and left for oneDNN to choose, in this pass and in the forward one. */
    dnnl_memory_desc_t plain[ARRAYS], open[ARRAYS], forward_weight;
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t setting, adding;
    dnnl_primitive_desc_t forward, backward, reorders[ARRAYS];
    int64_t homes[ARRAYS], scratchpad_home;
} draft;

/* The two versions take the same arguments, but the older goes through a description of the operation. */
#if DNNL_VERSION_MAJOR >= 3
#define DESCRIBE(description, parts, hint, pass, ...)                                                        \
    dnnl_convolution_##pass##_primitive_desc_create(description, (parts)->engine, __VA_ARGS__,               \
                                                    (parts)->strides, (parts)->gaps, (parts)->padding,       \
                                                    (parts)->padding, HINT_FOR_##pass(hint)(parts)->setting)
#define HINT_FOR_forward(hint)
#define HINT_FOR_backward_data(hint) hint,
#define HINT_FOR_backward_weights(hint) hint,
#else
#define DESCRIBE(description, parts, hint, pass, ...)                                                        \
    __extension__({                                                                                          \
        dnnl_convolution_desc_t operation;                                                                   \
        TRY(dnnl_dilated_convolution_##pass##_desc_init(&operation, __VA_ARGS__, (parts)->strides,           \
                                                        (parts)->gaps, (parts)->padding, (parts)->padding)); \
        dnnl_primitive_desc_create(description, &operation, (parts)->setting, (parts)->engine, hint);        \
    })
#endif

static dnnl_status_t describe_array(dnnl_memory_desc_t *layout, const olk_convolution_sizes *sizes, int array,
                                    olk_dtype dtype, bool plain) {
    const olk_sweep *down = &sizes->sweeps.down, *across = &sizes->sweeps.across;
    int64_t groups = sizes->groups;
    const dnnl_dims_t all[ARRAYS] = {
        [INPUT] = {sizes->rows, sizes->channels, down->length, across->length},
        [WEIGHT] = {groups, sizes->outputs / groups, sizes->channels / groups, down->taps, across->taps},
        [OUTPUT] = {sizes->rows, sizes->outputs, down->places, across->places},
        [BIAS] = {sizes->outputs}};
    dnnl_dims_t own = {0};
    int dims = array == BIAS ? 1 : array == WEIGHT && groups > 1 ? 5 : 4;
    memcpy(own, all[array] + (array == WEIGHT && groups == 1), (size_t)dims * sizeof *own);
    dnnl_format_tag_t tag = dims == 1   ? dnnl_a
                            : !plain    ? dnnl_format_tag_any
                            : dims == 4 ? dnnl_abcd
                                        : dnnl_abcde;
    return layout_create_by_tag(layout, dims, own, type_of(dtype), tag);
}

static dnnl_status_t describe_operands(draft *parts, const olk_convolve_args *args) {
    const olk_sweep *sides[] = {&args->sizes.sweeps.down, &args->sizes.sweeps.across};
    for (int i = 0; i < 2; i++) {
        parts->strides[i] = sides[i]->stride;
        parts->gaps[i] = sides[i]->dilation - 1;
        parts->padding[i] = sides[i]->padding;
    }
    for (int array = 0; array < ARRAYS; array++) {
        olk_dtype dtype = array == WEIGHT && args->pass == OLK_FIND_WEIGHT_GRADIENT ? OLK_F32 : args->dtype;
        TRY(describe_array(&parts->plain[array], &args->sizes, array, dtype, true));
        TRY(describe_array(&parts->open[array], &args->sizes, array, dtype, false));
    }
    TRY(describe_array(&parts->forward_weight, &args->sizes, WEIGHT, args->dtype, false));
    TRY(dnnl_primitive_attr_create(&parts->setting));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(parts->setting, dnnl_scratchpad_mode_user));
    TRY(dnnl_primitive_attr_clone(&parts->adding, parts->setting));
    TRY(dnnl_post_ops_create(&parts->sum));
    TRY(append_sum(parts->sum));
    return dnnl_primitive_attr_set_post_ops(parts->adding, parts->sum);
}

/* A backward pass is described with the forward one as a hint. */
static dnnl_status_t describe_pass(draft *parts, const olk_convolve_args *args) {
    layout_view input = view_of(parts->open[INPUT]), weight = view_of(parts->open[WEIGHT]);
    layout_view output = view_of(parts->open[OUTPUT]), bias = args->bias ? view_of(parts->open[BIAS]) : NULL;
    dnnl_status_t status =
        DESCRIBE(&parts->forward, parts, NULL, forward, dnnl_forward_training, dnnl_convolution_direct, input,
                 view_of(parts->forward_weight), bias, output);
    if (status != dnnl_success || args->pass == OLK_FIND_OUTPUT)
        return status;
    if (args->pass == OLK_FIND_INPUT_GRADIENT)
        return DESCRIBE(&parts->backward, parts, parts->forward, backward_data, dnnl_convolution_direct,
                        input, weight, output);
    return DESCRIBE(&parts->backward, parts, parts->forward, backward_weights, dnnl_convolution_direct, input,
                    weight, NULL, output);
}

/* Gives an array a copy in scratch, if the convolution cannot work on it where it lies. */
static dnnl_status_t describe_reorder(draft *parts, const_dnnl_primitive_desc_t convolution, int array) {
    olk_convolution_pass pass = parts->plan->shape.pass;
    layout_view plain = view_of(parts->plain[array]),
                chosen = layout_for(convolution, passes[pass].roles[array]);
    bool is_result = array == passes[pass].result, adds = is_result && pass == OLK_FIND_WEIGHT_GRADIENT;
    parts->homes[array] = array;
    if (!adds && dnnl_memory_desc_equal(plain, chosen))
        return dnnl_success;
    parts->homes[array] = parts->scratchpad_home;
    parts->scratchpad_home += olk_whole_blocks((int64_t)dnnl_memory_desc_get_size(chosen), OLK_ALIGNMENT);
    return dnnl_reorder_primitive_desc_create(&parts->reorders[array], is_result ? chosen : plain,
                                              parts->engine, is_result ? plain : chosen, parts->engine,
                                              adds ? parts->adding : parts->setting);
}

/* An operand's memory has no address until the plan runs. */
static dnnl_status_t add_operand(const draft *parts, olk_onednn_step *step,
                                 const_dnnl_primitive_desc_t description, int role, int64_t home) {
    dnnl_exec_arg_t *operand = &step->operands[step->operand_count];
    operand->arg = role;
    TRY(dnnl_memory_create(&operand->memory, layout_for(description, role), parts->engine, DNNL_MEMORY_NONE));
    step->homes[step->operand_count++] = home;
    return dnnl_success;
}

static dnnl_status_t add_step(const draft *parts, const_dnnl_primitive_desc_t description, const int *roles,
                              const int64_t *homes, int count) {
    olk_onednn_convolution *plan = parts->plan;
    olk_onednn_step *step = &plan->steps[plan->step_count++];
    for (int i = 0; i < count; i++)
        TRY(add_operand(parts, step, description, roles[i], homes[i]));
    int64_t scratchpad_bytes = (int64_t)scratchpad_bytes_of(description);
    if (scratchpad_bytes)
        TRY(add_operand(parts, step, description, DNNL_ARG_SCRATCHPAD, parts->scratchpad_home));
    int64_t end = parts->scratchpad_home - IN_SCRATCH + scratchpad_bytes;
    plan->scratch_bytes = (size_t)olk_greatest(olk_greatest(1, end), (int64_t)plan->scratch_bytes);
    return dnnl_primitive_create(&step->primitive, description);
}

static dnnl_status_t add_reorder(const draft *parts, int array, int64_t from, int64_t to) {
    if (!parts->reorders[array])
        return dnnl_success;
    return add_step(parts, parts->reorders[array], (int[]){DNNL_ARG_FROM, DNNL_ARG_TO}, (int64_t[]){from, to},
                    2);
}

static dnnl_status_t compile(draft *parts, const olk_convolve_args *args) {
    TRY(describe_operands(parts, args));
    TRY(describe_pass(parts, args));
    const_dnnl_primitive_desc_t convolution = parts->backward ? parts->backward : parts->forward;
    TRY(refuse_if_slow(convolution));
    for (int array = 0; array < BIAS; array++)
        TRY(describe_reorder(parts, convolution, array));
    int result = passes[args->pass].result;
    for (int array = 0; array < BIAS; array++)
        if (array != result)
            TRY(add_reorder(parts, array, array, parts->homes[array]));
    TRY(add_step(parts, convolution, passes[args->pass].roles, parts->homes, args->bias ? ARRAYS : BIAS));
    return add_reorder(parts, result, parts->homes[result], result);
}

static void discard_draft(draft *parts) {
    for (int array = 0; array < ARRAYS; array++) {
        layout_destroy(parts->plain[array]);
        layout_destroy(parts->open[array]);
        dnnl_primitive_desc_destroy(parts->reorders[array]);
    }
    layout_destroy(parts->forward_weight);
    dnnl_post_ops_destroy(parts->sum);
    dnnl_primitive_attr_destroy(parts->setting);
    dnnl_primitive_attr_destroy(parts->adding);
    dnnl_primitive_desc_destroy(parts->forward);
    dnnl_primitive_desc_destroy(parts->backward);
}

dnnl_status_t olk_onednn_convolution_create(olk_onednn_convolution *plan, dnnl_engine_t engine,
                                            const olk_convolve_args *args) {
    *plan = (olk_onednn_convolution){.shape = *args};
    draft parts = {.plan = plan, .engine = engine, .homes[BIAS] = BIAS, .scratchpad_home = IN_SCRATCH};
    dnnl_status_t status = compile(&parts, args);
    discard_draft(&parts);
    if (status == dnnl_success)
        return status;
    olk_onednn_convolution_destroy(plan);
    if (status == dnnl_out_of_memory)
        return status;
    /* Any other failure is a refusal, which the plan remembers. */
    plan->shape = *args;
    return dnnl_success;
}

void olk_onednn_convolution_destroy(olk_onednn_convolution *plan) {
    for (olk_onednn_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (int i = 0; i < step->operand_count; i++)
            dnnl_memory_destroy(step->operands[i].memory);
        dnnl_primitive_destroy(step->primitive);
    }
    *plan = (olk_onednn_convolution){0};
}

bool olk_onednn_convolution_fits(const olk_onednn_convolution *plan, const olk_convolve_args *args) {
    const olk_convolve_args *own = &plan->shape;
    return own->pass == args->pass && own->dtype == args->dtype && !own->bias == !args->bias &&
           memcmp(&own->sizes, &args->sizes, sizeof own->sizes) == 0;
}

dnnl_status_t olk_onednn_convolution_run(const olk_onednn_convolution *plan, dnnl_stream_t stream,
                                         const olk_convolve_args *args, void *scratch) {
    void *arrays[ARRAYS] = {args->input, args->weight, args->output, (void *)args->bias};
    for (const olk_onednn_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (int i = 0; i < step->operand_count; i++) {
            int64_t home = step->homes[i];
            TRY(dnnl_memory_set_data_handle(step->operands[i].memory,
                                            home < IN_SCRATCH ? arrays[home]
                                                              : (char *)scratch + (home - IN_SCRATCH)));
        }
        TRY(dnnl_primitive_execute(step->primitive, stream, step->operand_count, step->operands));
    }
    return dnnl_stream_wait(stream);
}
