/* Creates and runs oneDNN's primitives for one pass of a convolution, with the reorders between NCHW and
 * oneDNN's blocked memory formats. */
#include "ops/cpu/onednn_convolution.h"

#include "ops/cpu/onednn_versions.h"
#include "ops/cpu/threads.h"

/* An operand's location is one of the caller's arrays, or IN_SCRATCH plus an offset. */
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
    [OLK_CONV_FORWARD] = {OUTPUT, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS}},
    [OLK_CONV_BACKWARD_DATA] = {INPUT, {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}},
    [OLK_CONV_BACKWARD_WEIGHTS] = {WEIGHT, {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}},
};

/* The descriptors that the primitives are created from, and that are destroyed afterwards. */
typedef struct descriptors {
    olk_onednn_convolution *cached;
    dnnl_engine_t engine;
    dnnl_dims_t strides, gaps, padding;
    /* `plain` has the caller's memory formats. `open` and `forward_weight` let oneDNN choose the formats, for
     * this pass and for the forward pass. */
    dnnl_memory_desc_t plain[ARRAYS], open[ARRAYS], forward_weight;
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t setting, adding;
    dnnl_primitive_desc_t forward, backward, reorders[ARRAYS];
    int64_t locations[ARRAYS], scratchpad_location;
} descriptors;

/* Both versions take the same arguments, but version 2 goes through an operation descriptor. */
#if DNNL_VERSION_MAJOR >= 3
#define DESCRIBE(description, descs, hint, pass, ...)                                                        \
    dnnl_convolution_##pass##_primitive_desc_create(description, (descs)->engine, __VA_ARGS__,               \
                                                    (descs)->strides, (descs)->gaps, (descs)->padding,       \
                                                    (descs)->padding, HINT_FOR_##pass(hint)(descs)->setting)
#define HINT_FOR_forward(hint)
#define HINT_FOR_backward_data(hint) hint,
#define HINT_FOR_backward_weights(hint) hint,
#else
#define DESCRIBE(description, descs, hint, pass, ...)                                                        \
    __extension__({                                                                                          \
        dnnl_convolution_desc_t operation;                                                                   \
        TRY(dnnl_dilated_convolution_##pass##_desc_init(&operation, __VA_ARGS__, (descs)->strides,           \
                                                        (descs)->gaps, (descs)->padding, (descs)->padding)); \
        dnnl_primitive_desc_create(description, &operation, (descs)->setting, (descs)->engine, hint);        \
    })
#endif

static dnnl_status_t describe_array(dnnl_memory_desc_t *memory_desc, const olk_convolution_sizes *sizes,
                                    int array, olk_dtype dtype, bool plain) {
    const olk_axis_geometry *vertical = &sizes->geometry.vertical, *horizontal = &sizes->geometry.horizontal;
    int64_t groups = sizes->groups;
    const dnnl_dims_t all[ARRAYS] = {
        [INPUT] = {sizes->batch_size, sizes->channels, vertical->input_size, horizontal->input_size},
        [WEIGHT] = {groups, sizes->out_channels / groups, sizes->channels / groups, vertical->kernel_size,
                    horizontal->kernel_size},
        [OUTPUT] = {sizes->batch_size, sizes->out_channels, vertical->output_size, horizontal->output_size},
        [BIAS] = {sizes->out_channels}};
    /* Only a grouped weight has the leading dimension of groups. */
    const dnnl_dim_t *own = all[array];
    int dims = array == BIAS ? 1 : 4;
    dnnl_format_tag_t tag = dnnl_abcd;
    if (array == WEIGHT && groups > 1) {
        dims = 5;
        tag = dnnl_abcde;
    } else if (array == WEIGHT) {
        own++;
    }
    if (array == BIAS)
        tag = dnnl_a;
    else if (!plain)
        tag = dnnl_format_tag_any;
    dnnl_dims_t lengths = {0};
    memcpy(lengths, own, (size_t)dims * sizeof *own);
    return memory_desc_create_by_tag(memory_desc, dims, lengths, type_of(dtype), tag);
}

static dnnl_status_t describe_operands(descriptors *descs, const olk_convolve_args *args) {
    const olk_axis_geometry *sides[] = {&args->sizes.geometry.vertical, &args->sizes.geometry.horizontal};
    for (int i = 0; i < 2; i++) {
        descs->strides[i] = sides[i]->stride;
        descs->gaps[i] = sides[i]->dilation - 1;
        descs->padding[i] = sides[i]->padding;
    }
    for (int array = 0; array < ARRAYS; array++) {
        olk_dtype dtype = array == WEIGHT && args->pass == OLK_CONV_BACKWARD_WEIGHTS ? OLK_F32 : args->dtype;
        TRY(describe_array(&descs->plain[array], &args->sizes, array, dtype, /*plain=*/true));
        TRY(describe_array(&descs->open[array], &args->sizes, array, dtype, /*plain=*/false));
    }
    TRY(describe_array(&descs->forward_weight, &args->sizes, WEIGHT, args->dtype, /*plain=*/false));
    TRY(dnnl_primitive_attr_create(&descs->setting));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(descs->setting, dnnl_scratchpad_mode_user));
    TRY(dnnl_primitive_attr_clone(&descs->adding, descs->setting));
    TRY(dnnl_post_ops_create(&descs->sum));
    TRY(append_sum(descs->sum));
    return dnnl_primitive_attr_set_post_ops(descs->adding, descs->sum);
}

/* A backward pass is described with the forward one as a hint. */
static dnnl_status_t describe_pass(descriptors *descs, const olk_convolve_args *args) {
    memory_desc_view input = view_of(descs->open[INPUT]), weight = view_of(descs->open[WEIGHT]);
    memory_desc_view output = view_of(descs->open[OUTPUT]),
                     bias = args->bias ? view_of(descs->open[BIAS]) : NULL;
    dnnl_status_t status =
        DESCRIBE(&descs->forward, descs, NULL, forward, dnnl_forward_training, dnnl_convolution_direct, input,
                 view_of(descs->forward_weight), bias, output);
    if (status != dnnl_success || args->pass == OLK_CONV_FORWARD)
        return status;
    if (args->pass == OLK_CONV_BACKWARD_DATA)
        return DESCRIBE(&descs->backward, descs, descs->forward, backward_data, dnnl_convolution_direct,
                        input, weight, output);
    return DESCRIBE(&descs->backward, descs, descs->forward, backward_weights, dnnl_convolution_direct, input,
                    weight, NULL, output);
}

/* Gives an array a copy in scratch, if the convolution needs it in another memory format. */
static dnnl_status_t describe_reorder(descriptors *descs, const_dnnl_primitive_desc_t convolution,
                                      int array) {
    olk_convolution_pass pass = descs->cached->shape.pass;
    memory_desc_view plain = view_of(descs->plain[array]),
                     chosen = memory_desc_for(convolution, passes[pass].roles[array]);
    bool is_result = array == passes[pass].result, adds = is_result && pass == OLK_CONV_BACKWARD_WEIGHTS;
    descs->locations[array] = array;
    if (!adds && dnnl_memory_desc_equal(plain, chosen))
        return dnnl_success;
    descs->locations[array] = descs->scratchpad_location;
    descs->scratchpad_location += olk_round_up((int64_t)dnnl_memory_desc_get_size(chosen), OLK_ALIGNMENT);
    return dnnl_reorder_primitive_desc_create(&descs->reorders[array], is_result ? chosen : plain,
                                              descs->engine, is_result ? plain : chosen, descs->engine,
                                              adds ? descs->adding : descs->setting);
}

/* An operand's memory object gets its address only when the primitive runs. */
static dnnl_status_t add_operand(const descriptors *descs, olk_onednn_step *step,
                                 const_dnnl_primitive_desc_t description, int role, int64_t location) {
    dnnl_exec_arg_t *operand = &step->operands[step->operand_count];
    operand->arg = role;
    TRY(dnnl_memory_create(&operand->memory, memory_desc_for(description, role), descs->engine,
                           DNNL_MEMORY_NONE));
    step->locations[step->operand_count++] = location;
    return dnnl_success;
}

static dnnl_status_t add_step(const descriptors *descs, const_dnnl_primitive_desc_t description,
                              const int *roles, const int64_t *locations, int count) {
    olk_onednn_convolution *cached = descs->cached;
    olk_onednn_step *step = &cached->steps[cached->step_count++];
    for (int i = 0; i < count; i++)
        TRY(add_operand(descs, step, description, roles[i], locations[i]));
    int64_t scratchpad_bytes = (int64_t)scratchpad_bytes_of(description);
    if (scratchpad_bytes)
        TRY(add_operand(descs, step, description, DNNL_ARG_SCRATCHPAD, descs->scratchpad_location));
    int64_t end = descs->scratchpad_location - IN_SCRATCH + scratchpad_bytes;
    cached->scratch_bytes = (size_t)olk_max_i64(olk_max_i64(1, end), (int64_t)cached->scratch_bytes);
    return dnnl_primitive_create(&step->primitive, description);
}

static dnnl_status_t add_reorder(const descriptors *descs, int array, int64_t from, int64_t to) {
    if (!descs->reorders[array])
        return dnnl_success;
    return add_step(descs, descs->reorders[array], (int[]){DNNL_ARG_FROM, DNNL_ARG_TO}, (int64_t[]){from, to},
                    2);
}

static dnnl_status_t compile(descriptors *descs, const olk_convolve_args *args) {
    TRY(describe_operands(descs, args));
    TRY(describe_pass(descs, args));
    const_dnnl_primitive_desc_t convolution = descs->backward ? descs->backward : descs->forward;
    TRY(refuse_if_slow(convolution));
    for (int array = 0; array < BIAS; array++)
        TRY(describe_reorder(descs, convolution, array));
    int result = passes[args->pass].result;
    for (int array = 0; array < BIAS; array++)
        if (array != result)
            TRY(add_reorder(descs, array, array, descs->locations[array]));
    TRY(add_step(descs, convolution, passes[args->pass].roles, descs->locations, args->bias ? ARRAYS : BIAS));
    return add_reorder(descs, result, descs->locations[result], result);
}

static void destroy_descriptors(descriptors *descs) {
    for (int array = 0; array < ARRAYS; array++) {
        memory_desc_destroy(descs->plain[array]);
        memory_desc_destroy(descs->open[array]);
        dnnl_primitive_desc_destroy(descs->reorders[array]);
    }
    memory_desc_destroy(descs->forward_weight);
    dnnl_post_ops_destroy(descs->sum);
    dnnl_primitive_attr_destroy(descs->setting);
    dnnl_primitive_attr_destroy(descs->adding);
    dnnl_primitive_desc_destroy(descs->forward);
    dnnl_primitive_desc_destroy(descs->backward);
}

dnnl_status_t olk_onednn_convolution_create(olk_onednn_convolution *cached, dnnl_engine_t engine,
                                            const olk_convolve_args *args) {
    *cached = (olk_onednn_convolution){.shape = *args};
    descriptors descs = {
        .cached = cached, .engine = engine, .locations[BIAS] = BIAS, .scratchpad_location = IN_SCRATCH};
    dnnl_status_t status = compile(&descs, args);
    destroy_descriptors(&descs);
    if (status == dnnl_success)
        return status;
    olk_onednn_convolution_destroy(cached);
    if (status == dnnl_out_of_memory)
        return status;
    /* Any failure other than running out of memory means that oneDNN declines this shape, which the cache
     * remembers. */
    cached->shape = *args;
    return dnnl_success;
}

void olk_onednn_convolution_destroy(olk_onednn_convolution *cached) {
    for (olk_onednn_step *step = cached->steps; step < cached->steps + cached->step_count; step++) {
        for (int i = 0; i < step->operand_count; i++)
            dnnl_memory_destroy(step->operands[i].memory);
        dnnl_primitive_destroy(step->primitive);
    }
    *cached = (olk_onednn_convolution){0};
}

bool olk_onednn_convolution_matches(const olk_onednn_convolution *cached, const olk_convolve_args *args) {
    const olk_convolve_args *own = &cached->shape;
    return own->pass == args->pass && own->dtype == args->dtype && !own->bias == !args->bias &&
           memcmp(&own->sizes, &args->sizes, sizeof own->sizes) == 0;
}

dnnl_status_t olk_onednn_convolution_run(const olk_onednn_convolution *cached, dnnl_stream_t stream,
                                         const olk_convolve_args *args, void *scratch) {
    void *arrays[ARRAYS] = {args->input, args->weight, args->output, (void *)args->bias};
    for (const olk_onednn_step *step = cached->steps; step < cached->steps + cached->step_count; step++) {
        for (int i = 0; i < step->operand_count; i++) {
            int64_t location = step->locations[i];
            TRY(dnnl_memory_set_data_handle(
                step->operands[i].memory,
                location < IN_SCRATCH ? arrays[location] : (char *)scratch + (location - IN_SCRATCH)));
        }
        TRY(dnnl_primitive_execute(step->primitive, stream, step->operand_count, step->operands));
    }
    return dnnl_stream_wait(stream);
}
