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
                                     const dnnl_memory_desc_t layouts[MATRICES], bool bias,
                                     dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(description, engine, layouts[A], layouts[B],
                                             bias ? layouts[BIAS] : NULL, layouts[C], attributes);
}
#else
static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                     const dnnl_memory_desc_t layouts[MATRICES], bool bias,
                                     dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    TRY(dnnl_matmul_desc_init(&matmul, &layouts[A], &layouts[B], bias ? &layouts[BIAS] : NULL, &layouts[C]));
    return dnnl_primitive_desc_create(description, &matmul, attributes, engine, NULL);
}
#endif

/* What a primitive is made from, and does not need afterwards. */
typedef struct draft {
    dnnl_memory_desc_t layouts[MATRICES];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
} draft;

static dnnl_status_t describe_matrix(dnnl_memory_desc_t *layout, olk_dtype dtype, int64_t rows,
                                     int64_t columns, int64_t stride, bool transposed) {
    dnnl_dims_t sizes = {rows, columns}, strides = {transposed ? 1 : stride, transposed ? stride : 1};
    return layout_create(layout, 2, sizes, type_of(dtype), strides);
}

static dnnl_status_t write_draft(draft *parts, dnnl_engine_t engine, const olk_matmul_args *args) {
    TRY(describe_matrix(&parts->layouts[A], args->dtype, args->m, args->k, args->a_stride,
                        args->transpose_a));
    TRY(describe_matrix(&parts->layouts[B], args->dtype, args->k, args->n, args->b_stride,
                        args->transpose_b));
    TRY(describe_matrix(&parts->layouts[BIAS], args->dtype, 1, args->n, args->n, false));
    TRY(describe_matrix(&parts->layouts[C], args->c_dtype, args->m, args->n, args->c_stride, false));
    TRY(dnnl_post_ops_create(&parts->post_ops));
    if (args->accumulate)
        TRY(append_sum(parts->post_ops));
    TRY(dnnl_primitive_attr_create(&parts->attributes));
    TRY(dnnl_primitive_attr_set_post_ops(parts->attributes, parts->post_ops));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(parts->attributes, dnnl_scratchpad_mode_user));
    return describe_matmul(&parts->description, engine, parts->layouts, args->bias != NULL,
                           parts->attributes);
}

static void discard_draft(draft *parts) {
    for (int i = 0; i < MATRICES; i++)
        layout_destroy(parts->layouts[i]);
    dnnl_post_ops_destroy(parts->post_ops);
    dnnl_primitive_attr_destroy(parts->attributes);
    dnnl_primitive_desc_destroy(parts->description);
}

/* An operand's memory has no address until the plan runs. */
static dnnl_status_t add_operand(olk_onednn_plan *plan, dnnl_engine_t engine,
                                 const_dnnl_primitive_desc_t description, int role) {
    dnnl_exec_arg_t *operand = &plan->operands[plan->operand_count];
    operand->arg = role;
    TRY(dnnl_memory_create(&operand->memory, layout_for(description, role), engine, DNNL_MEMORY_NONE));
    plan->operand_count++;
    return dnnl_success;
}

static dnnl_status_t compile(olk_onednn_plan *plan, dnnl_engine_t engine,
                             const_dnnl_primitive_desc_t description) {
    TRY(refuse_if_slow(description));
    TRY(add_operand(plan, engine, description, DNNL_ARG_SRC));
    TRY(add_operand(plan, engine, description, DNNL_ARG_WEIGHTS));
    TRY(add_operand(plan, engine, description, DNNL_ARG_DST));
    if (plan->shape.bias)
        TRY(add_operand(plan, engine, description, DNNL_ARG_BIAS));
    plan->scratchpad_bytes = scratchpad_bytes_of(description);
    if (plan->scratchpad_bytes)
        TRY(add_operand(plan, engine, description, DNNL_ARG_SCRATCHPAD));
    return dnnl_primitive_create(&plan->primitive, description);
}

dnnl_status_t olk_onednn_plan_create(olk_onednn_plan *plan, dnnl_engine_t engine,
                                     const olk_matmul_args *args) {
    *plan = (olk_onednn_plan){.shape = *args};
    draft parts = {0};
    dnnl_status_t status = write_draft(&parts, engine, args);
    if (status == dnnl_success)
        status = compile(plan, engine, parts.description);
    discard_draft(&parts);
    /* Any other failure is a refusal, which the plan remembers. */
    if (status != dnnl_out_of_memory)
        return dnnl_success;
    olk_onednn_plan_destroy(plan);
    return status;
}

void olk_onednn_plan_destroy(olk_onednn_plan *plan) {
    for (int i = 0; i < plan->operand_count; i++)
        dnnl_memory_destroy(plan->operands[i].memory);
    dnnl_primitive_destroy(plan->primitive);
    *plan = (olk_onednn_plan){0};
}

bool olk_onednn_plan_fits(const olk_onednn_plan *plan, const olk_matmul_args *args) {
    const olk_matmul_args *own = &plan->shape;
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

dnnl_status_t olk_onednn_plan_run(const olk_onednn_plan *plan, dnnl_stream_t stream,
                                  const olk_matmul_args *args, void *scratchpad) {
    for (int i = 0; i < plan->operand_count; i++)
        TRY(dnnl_memory_set_data_handle(plan->operands[i].memory,
                                        address_for(plan->operands[i].arg, args, scratchpad)));
    TRY(dnnl_primitive_execute(plan->primitive, stream, plan->operand_count, plan->operands));
    return dnnl_stream_wait(stream);
}
