/* Runs one pass of attention through its cuDNN execution plan. For packed documents it first builds the
 * offset tables (FlashAttention's cu_seqlens), and it converts the log-sum-exp to and from cuDNN's order. */
#include "ops/cuda/cudnn/attention_run.h"

#include <inttypes.h>
#include <math.h>

#include "ops/cuda/cudnn/documents.h"

_Static_assert(OLK_CUDNN_TABLES == OLK_OFFSET_TABLES, "each ragged array has a table");

typedef struct attention_run {
    olk_device *device;
    cudnnHandle_t handle;
    olk_cudnn_attention_plan *plan;
    const olk_attention_pass *pass;
    void *addresses[OLK_CUDNN_SLOTS];
} attention_run;

olk_result olk_cudnn_fail_in(olk_device *device, olk_stage stage, const olk_cudnn_attention_plan *plan) {
    const olk_cudnn_attention *shape = &plan->shape;
    return olk_cuda_fail(device, OLK_ERROR_BACKEND, stage, (int)plan->graph.status,
                         "cuDNN's %s%s attention on [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]: %s",
                         shape->form == OLK_CUDNN_DENSE ? "" : "ragged ",
                         shape->backward ? "backward" : "forward", shape->batch, shape->tokens, shape->heads,
                         shape->head_dim, plan->graph.failure);
}

static olk_result execute(attention_run *run) {
    if (olk_cudnn_run(&run->plan->graph, run->handle, run->addresses, run->addresses[OLK_CUDNN_WORKSPACE]))
        return OLK_DONE;
    return olk_cudnn_fail_in(run->device, OLK_STAGE_LAUNCH, run->plan);
}

static olk_document_batch first_batch(const attention_run *run) {
    const olk_cudnn_attention *shape = &run->plan->shape;
    olk_document_batch batch = {.count = shape->batch,
                                .starts = run->addresses[OLK_CUDNN_STARTS],
                                .lengths = run->addresses[OLK_CUDNN_LENGTHS],
                                .token_strides = {[OLK_CUDNN_QUERY] = shape->query.token,
                                                  [OLK_CUDNN_KEY] = shape->key.token,
                                                  [OLK_CUDNN_VALUE] = shape->value.token,
                                                  [OLK_CUDNN_OUT] = shape->heads * shape->head_dim,
                                                  [OLK_CUDNN_LSE] = shape->heads,
                                                  [OLK_CUDNN_D_QUERY] = shape->d_query.token,
                                                  [OLK_CUDNN_D_KEY] = shape->d_key.token,
                                                  [OLK_CUDNN_D_VALUE] = shape->d_value.token}};
    for (int slot = 0; slot < OLK_CUDNN_TABLES; slot++)
        batch.offsets[slot] = run->addresses[OLK_CUDNN_OFFSETS + slot];
    return batch;
}

static olk_result run_padded(attention_run *run) {
    const olk_attention_args *args = &run->pass->args.forward;
    for (olk_document_batch batch = first_batch(run); batch.first < args->document_count;
         batch.first += batch.count) {
        OLK_CUDA_TRY(olk_find_documents(run->device, args, &batch));
        OLK_CUDA_TRY(
            olk_pad_lse(run->device, args, &batch, run->plan->shape.tokens, run->addresses[OLK_CUDNN_LSE]));
        OLK_CUDA_TRY(execute(run));
    }
    return OLK_DONE;
}

/* Transposes each of `count` f32 matrices from [rows, columns] to [columns, rows]. */
static olk_result transpose(olk_device *device, void *to, const void *from, int64_t count, int64_t rows,
                            int64_t columns) {
    olk_copy_args copy = {.to = to,
                          .from = from,
                          .to_dtype = OLK_F32,
                          .from_dtype = OLK_F32,
                          .dims = 3,
                          .size = {count, columns, rows},
                          .to_stride = {rows * columns, rows, 1},
                          .from_stride = {rows * columns, 1, columns}};
    return olk_cuda_copy(device, &copy, NULL);
}

/* Copies dK or dV to its destination, if cuDNN wrote it to scratch. */
static olk_result deliver(const attention_run *run, int slot, olk_heads gradient) {
    const olk_attention_args *args = &run->pass->args.forward;
    int64_t of_token = args->kv_heads * args->head_dim;
    olk_copy_args copy = {.to = gradient.data,
                          .from = run->addresses[slot],
                          .to_dtype = OLK_BF16,
                          .from_dtype = OLK_BF16,
                          .dims = 2,
                          .size = {args->batch_size * args->keys, of_token},
                          .to_stride = {gradient.token_stride, 1},
                          .from_stride = {of_token, 1}};
    return copy.from == copy.to ? OLK_DONE : olk_cuda_copy(run->device, &copy, NULL);
}

/* The log-sum-exp is kept in the order that the other paths use, so that any of them can run the backward
 * pass. */
static olk_result run_ragged(attention_run *run) {
    const olk_attention_backward_args *backward = &run->pass->args;
    const olk_attention_args *args = &backward->forward;
    void *by_token = run->addresses[OLK_CUDNN_LSE];
    olk_document_batch batch = first_batch(run);
    OLK_CUDA_TRY(olk_find_documents(run->device, args, &batch));
    if (!run->pass->backward) {
        OLK_CUDA_TRY(execute(run));
        return transpose(run->device, args->lse, by_token, args->batch_size, args->keys, args->heads);
    }
    OLK_CUDA_TRY(transpose(run->device, by_token, args->lse, args->batch_size, args->heads, args->keys));
    OLK_CUDA_TRY(execute(run));
    OLK_CUDA_TRY(deliver(run, OLK_CUDNN_D_KEY, backward->d_key));
    return deliver(run, OLK_CUDNN_D_VALUE, backward->d_value);
}

static void place_in_scratch(attention_run *run, char *scratch) {
    const olk_cudnn_attention *shape = &run->plan->shape;
    int64_t bytes[OLK_CUDNN_SLOTS];
    olk_cudnn_scratch_parts(shape, run->pass, bytes);
    if (shape->d_key.token == run->pass->args.d_key.token_stride)
        bytes[OLK_CUDNN_D_KEY] = 0;
    if (shape->d_value.token == run->pass->args.d_value.token_stride)
        bytes[OLK_CUDNN_D_VALUE] = 0;
    for (int slot = 0; slot < OLK_CUDNN_SLOTS; slot++) {
        if (bytes[slot] > 0)
            run->addresses[slot] = scratch;
        scratch += bytes[slot];
    }
}

olk_result olk_cudnn_run_attention(olk_device *device, cudnnHandle_t handle, olk_cudnn_attention_plan *plan,
                                   const olk_attention_pass *pass, void *scratch) {
    const olk_attention_args *args = &pass->args.forward;
    float scale = args->scale, window = (float)plan->shape.window, one = 1, minus_infinity = -INFINITY;
    attention_run run = {device, handle, plan, pass,
                         .addresses = {[OLK_CUDNN_QUERY] = args->query.data,
                                       [OLK_CUDNN_KEY] = args->key.data,
                                       [OLK_CUDNN_VALUE] = args->value.data,
                                       [OLK_CUDNN_OUT] = args->out,
                                       [OLK_CUDNN_LSE] = args->lse,
                                       [OLK_CUDNN_D_QUERY] = pass->args.d_query.data,
                                       [OLK_CUDNN_D_KEY] = pass->args.d_key.data,
                                       [OLK_CUDNN_D_VALUE] = pass->args.d_value.data,
                                       [OLK_CUDNN_D_OUT] = (void *)pass->args.d_out,
                                       [OLK_CUDNN_SCALE] = &scale,
                                       [OLK_CUDNN_WINDOW] = &window,
                                       [OLK_CUDNN_ONE] = &one,
                                       [OLK_CUDNN_MINUS_INFINITY] = &minus_infinity}};
    place_in_scratch(&run, scratch);
    if (args->documents)
        OLK_CUDA_TRY(olk_mark_starts(device, args, run.addresses[OLK_CUDNN_STARTS]));
    switch (plan->shape.form) {
    case OLK_CUDNN_RAGGED:
        return run_ragged(&run);
    case OLK_CUDNN_PADDED:
        return run_padded(&run);
    default:
        return execute(&run);
    }
}
