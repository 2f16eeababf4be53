/* Creates and runs oneDNN's matmul primitive for one shape. */
#include "ops/cpu/onednn_matmul.h"

#include "ops/cpu/onednn_versions.h"

enum {
    A,
    B,
    BIAS,
    C,
    MATRICES
};

#if DNNL_VERSION_MAJOR >= 3
static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                     const dnnl_memory_desc_t memory_descs[MATRICES], bool bias,
                                     dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(description, engine, memory_descs[A], memory_descs[B],
                                             bias ? memory_descs[BIAS] : NULL, memory_descs[C], attributes);
}
#else
static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                     const dnnl_memory_desc_t memory_descs[MATRICES], bool bias,
                                     dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    TRY(dnnl_matmul_desc_init(&matmul, &memory_descs[A], &memory_descs[B], bias ? &memory_descs[BIAS] : NULL,
                              &memory_descs[C]));
    return dnnl_primitive_desc_create(description, &matmul, attributes, engine, NULL);
}
#endif

/* The descriptors that a primitive is created from, and that are destroyed afterwards. */
typedef struct descriptors {
    dnnl_memory_desc_t memory_descs[MATRICES];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
} descriptors;

static dnnl_status_t describe_matrix(dnnl_memory_desc_t *memory_desc, olk_dtype dtype, int64_t rows,
                                     int64_t columns, int64_t stride, bool transposed) {
    dnnl_dims_t sizes = {rows, columns}, strides = {transposed ? 1 : stride, transposed ? stride : 1};
    return memory_desc_create(memory_desc, 2, sizes, type_of(dtype), strides);
}

static dnnl_status_t create_descriptors(descriptors *descs, dnnl_engine_t engine,
                                        const olk_matmul_args *args) {
    TRY(describe_matrix(&descs->memory_descs[A], args->dtype, args->m, args->k, args->a_stride,
                        args->transpose_a));
    TRY(describe_matrix(&descs->memory_descs[B], args->dtype, args->k, args->n, args->b_stride,
                        args->transpose_b));
    TRY(describe_matrix(&descs->memory_descs[BIAS], args->dtype, 1, args->n, args->n, /*transposed=*/false));
    TRY(describe_matrix(&descs->memory_descs[C], args->c_dtype, args->m, args->n, args->c_stride,
                        /*transposed=*/false));
    TRY(dnnl_post_ops_create(&descs->post_ops));
    if (args->accumulate)
        TRY(append_sum(descs->post_ops));
    TRY(dnnl_primitive_attr_create(&descs->attributes));
    TRY(dnnl_primitive_attr_set_post_ops(descs->attributes, descs->post_ops));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(descs->attributes, dnnl_scratchpad_mode_user));
    return describe_matmul(&descs->description, engine, descs->memory_descs, args->bias != NULL,
                           descs->attributes);
}

static void destroy_descriptors(descriptors *descs) {
    for (int i = 0; i < MATRICES; i++)
        memory_desc_destroy(descs->memory_descs[i]);
    dnnl_post_ops_destroy(descs->post_ops);
    dnnl_primitive_attr_destroy(descs->attributes);
    dnnl_primitive_desc_destroy(descs->description);
}

/* An operand's memory object gets its address only when the primitive runs. */
static dnnl_status_t add_operand(olk_onednn_matmul_primitive *cached, dnnl_engine_t engine,
                                 const_dnnl_primitive_desc_t description, int role) {
    dnnl_exec_arg_t *operand = &cached->operands[cached->operand_count];
    operand->arg = role;
    TRY(dnnl_memory_create(&operand->memory, memory_desc_for(description, role), engine, DNNL_MEMORY_NONE));
    cached->operand_count++;
    return dnnl_success;
}

static dnnl_status_t compile(olk_onednn_matmul_primitive *cached, dnnl_engine_t engine,
                             const_dnnl_primitive_desc_t description) {
    TRY(refuse_if_slow(description));
    TRY(add_operand(cached, engine, description, DNNL_ARG_SRC));
    TRY(add_operand(cached, engine, description, DNNL_ARG_WEIGHTS));
    TRY(add_operand(cached, engine, description, DNNL_ARG_DST));
    if (cached->shape.bias)
        TRY(add_operand(cached, engine, description, DNNL_ARG_BIAS));
    cached->scratchpad_bytes = scratchpad_bytes_of(description);
    if (cached->scratchpad_bytes)
        TRY(add_operand(cached, engine, description, DNNL_ARG_SCRATCHPAD));
    return dnnl_primitive_create(&cached->primitive, description);
}

dnnl_status_t olk_onednn_matmul_create(olk_onednn_matmul_primitive *cached, dnnl_engine_t engine,
                                       const olk_matmul_args *args) {
    *cached = (olk_onednn_matmul_primitive){.shape = *args};
    descriptors descs = {0};
    dnnl_status_t status = create_descriptors(&descs, engine, args);
    if (status == dnnl_success)
        status = compile(cached, engine, descs.description);
    destroy_descriptors(&descs);
    /* Any failure other than running out of memory means that oneDNN declines this shape, which the cache
     * remembers. */
    if (status != dnnl_out_of_memory)
        return dnnl_success;
    olk_onednn_matmul_destroy(cached);
    return status;
}

void olk_onednn_matmul_destroy(olk_onednn_matmul_primitive *cached) {
    for (int i = 0; i < cached->operand_count; i++)
        dnnl_memory_destroy(cached->operands[i].memory);
    dnnl_primitive_destroy(cached->primitive);
    *cached = (olk_onednn_matmul_primitive){0};
}

bool olk_onednn_matmul_matches(const olk_onednn_matmul_primitive *cached, const olk_matmul_args *args) {
    const olk_matmul_args *own = &cached->shape;
    return own->m == args->m && own->n == args->n && own->k == args->k && own->dtype == args->dtype &&
           own->c_dtype == args->c_dtype && own->a_stride == args->a_stride &&
           own->b_stride == args->b_stride && own->c_stride == args->c_stride &&
           own->transpose_a == args->transpose_a && own->transpose_b == args->transpose_b &&
           own->accumulate == args->accumulate && !own->bias == !args->bias;
}

static void *address_for(int role, const olk_matmul_args *args, void *scratchpad) {
    switch (role) {
    case DNNL_ARG_SRC:
        return (void *)args->a;
    case DNNL_ARG_WEIGHTS:
        return (void *)args->b;
    case DNNL_ARG_BIAS:
        return (void *)args->bias;
    case DNNL_ARG_DST:
        return args->c;
    default:
        return scratchpad;
    }
}

dnnl_status_t olk_onednn_matmul_run(const olk_onednn_matmul_primitive *cached, dnnl_stream_t stream,
                                    const olk_matmul_args *args, void *scratchpad) {
    for (int i = 0; i < cached->operand_count; i++)
        TRY(dnnl_memory_set_data_handle(cached->operands[i].memory,
                                        address_for(cached->operands[i].arg, args, scratchpad)));
    TRY(dnnl_primitive_execute(cached->primitive, stream, cached->operand_count, cached->operands));
    return dnnl_stream_wait(stream);
}
