/* Decides which attention problems go to cuDNN, and rounds their sizes into a few buckets so that few
 * execution plans are needed. */
#include "ops/cuda/cudnn/attention_shapes.h"

#include "runtime/tensor/scalar.h"

/* Each sequence length costs a compilation and a self-test, which the varying lengths of prompts would not
 * repay. Up to cuDNN 9.15, the backward pass also needs a padding mask unless the length is a multiple of
 * this. Because a plan for packed documents has that mask, its length is rounded up. */
#define TOKENS_MULTIPLE 128

/* The deterministic form's workspace grows with the square of the length. */
#define MAX_DETERMINISTIC_TOKENS 1024

/* Before this version, the ragged backward pass read uninitialised workspace on Hopper, and did not exist on
 * Ampere. */
#define OLDEST_RAGGED_VERSION 91801

/* A ragged plan's batch size is one of a few bucket sizes, and is filled up with empty documents. The largest
 * bucket for a pass has room for documents of SHORT_DOCUMENT tokens. */
#define SMALLEST_BATCH 32
#define BATCH_GROWTH 4
#define LARGEST_BATCH 32768
#define SHORT_DOCUMENT 64

/* A padded plan's batch size is the number of sequences, so that it needs no more scratch than a dense plan.
 * It runs once for each such batch of documents, and pays for the padding each time. */
#define MAX_PADDED_RUNS 4

enum {
    AMPERE = 8,
    HOPPER = 9,
    CONSUMER_BLACKWELL = 12
};

/* cuDNN needs tokens in order within a sequence, strides that are multiples of 16 bytes, and an element count
 * that fits an int. Because a document is located by its first token alone, packed sequences must have no
 * gaps between them. */
static bool takes_strides(const olk_attention_args *args, olk_heads array, int64_t heads) {
    if (args->documents && args->batch_size > 1 && array.batch_stride != args->keys * array.token_stride)
        return false;
    return array.token_stride % 8 == 0 && array.batch_stride % 8 == 0 &&
           array.token_stride >= heads * args->head_dim &&
           array.batch_stride / args->keys >= array.token_stride &&
           array.batch_stride <= INT32_MAX / args->batch_size;
}

static bool takes_all_strides(const olk_attention_args *args, olk_heads query, olk_heads key,
                              olk_heads value) {
    return takes_strides(args, query, args->heads) && takes_strides(args, key, args->kv_heads) &&
           takes_strides(args, value, args->kv_heads);
}

static bool takes_length(const olk_attention_args *args, bool deterministic) {
    const int64_t exact_in_f32 = 1 << 23; /* a position plus the window */
    if (args->documents)
        return !deterministic && args->keys <= exact_in_f32;
    return args->keys % TOKENS_MULTIPLE == 0 &&
           args->keys <= (deterministic ? MAX_DETERMINISTIC_TOKENS : exact_in_f32);
}

static bool takes_sizes(const olk_device *device, const olk_attention_pass *pass) {
    const olk_attention_backward_args *backward = &pass->args;
    const olk_attention_args *args = &backward->forward;
    /* cudnn-frontend reports a fault in the ragged backward pass at other head dims. */
    int64_t head_dim_multiple = args->documents && pass->backward ? 16 : 8;
    const int64_t longest_grid_side = 65535;
    if (args->dtype != OLK_BF16 || !(args->scale > 0) || args->queries != args->keys)
        return false;
    if (!takes_length(args, pass->backward && device->deterministic))
        return false;
    if (args->head_dim < 32 || args->head_dim % head_dim_multiple != 0)
        return false;
    if (args->batch_size > (args->documents ? LARGEST_BATCH : longest_grid_side) ||
        args->heads > longest_grid_side)
        return false;
    if (!takes_all_strides(args, args->query, args->key, args->value))
        return false;
    return !pass->backward || takes_all_strides(args, backward->d_query, backward->d_key, backward->d_value);
}

static bool takes_addresses(const olk_attention_backward_args *args) {
    const olk_attention_args *forward = &args->forward;
    const void *all[] = {forward->query.data, forward->key.data, forward->value.data,
                         forward->out,        forward->lse,      args->d_out,
                         args->d_query.data,  args->d_key.data,  args->d_value.data};
    uintptr_t bits = 0;
    for (int i = 0; i < COUNT_OF(all); i++)
        bits |= (uintptr_t)all[i];
    return bits % 16 == 0;
}

bool olk_cudnn_takes(const olk_device *device, const olk_attention_pass *pass) {
    const olk_attention_args *args = &pass->args.forward;
    return (!args->documents || args->document_count > 0) && takes_sizes(device, pass) &&
           takes_addresses(&pass->args);
}

const char *olk_cudnn_unsupported_reason(const olk_cudnn_attention *shape, int major, size_t version) {
    if (shape->head_dim > 128 && major != HOPPER) /* the others have no backward pass for such heads */
        return "it takes head dims over 128 only on Hopper";
    if (shape->deterministic && major > HOPPER) /* that would need a chosen engine */
        return "it is not given a deterministic backward pass after Hopper";
    if (shape->form == OLK_CUDNN_DENSE)
        return NULL;
    /* TransformerEngine avoids empty documents, a ragged log-sum-exp and joined QKV there. Our plans have all
     * three, and a self-test cannot survive a fault. */
    if (major == CONSUMER_BLACKWELL)
        return "it is not given packed sequences on compute capability 12";
    return version < OLDEST_RAGGED_VERSION ? "packed sequences need cuDNN 9.18.1 or later" : NULL;
}

static olk_cudnn_form form_of(const olk_attention_pass *pass, int major) {
    if (!pass->args.forward.documents)
        return OLK_CUDNN_DENSE;
    return pass->backward && major == AMPERE ? OLK_CUDNN_PADDED : OLK_CUDNN_RAGGED;
}

static int64_t ragged_batch(int64_t documents) {
    int64_t batch = SMALLEST_BATCH;
    while (batch < documents && batch < LARGEST_BATCH)
        batch *= BATCH_GROWTH;
    return batch;
}

int64_t olk_cudnn_max_documents(const olk_attention_pass *pass, int major) {
    const olk_attention_args *args = &pass->args.forward;
    if (form_of(pass, major) == OLK_CUDNN_PADDED)
        return MAX_PADDED_RUNS * args->batch_size;
    return ragged_batch(args->batch_size * olk_divide_up(args->keys, SHORT_DOCUMENT));
}

/* Each bucket gets few documents for its batch size, so that its self-test has both long and empty
 * documents. */
int olk_cudnn_buckets(const olk_attention_pass *pass, int major,
                      olk_attention_pass buckets[OLK_CUDNN_MAX_BUCKETS]) {
    const olk_attention_args *args = &pass->args.forward;
    int64_t batch_size = args->batch_size, tokens = batch_size * args->keys,
            most = olk_cudnn_max_documents(pass, major);
    olk_cudnn_form form = form_of(pass, major);
    if (form != OLK_CUDNN_RAGGED) {
        buckets[0] = *pass;
        if (form == OLK_CUDNN_PADDED)
            buckets[0].args.forward.document_count = olk_clamp(2 * batch_size + 1, batch_size, tokens);
        return 1;
    }
    int count = 0;
    for (int64_t batch = ragged_batch(batch_size); batch <= most; batch *= BATCH_GROWTH) {
        buckets[count] = *pass;
        buckets[count++].args.forward.document_count =
            olk_clamp(batch / BATCH_GROWTH + 1, batch_size, tokens);
    }
    return count;
}

/* Offsets replace the stride between documents, which only has to pass cuDNN's validation. */
static olk_cudnn_strides strides_of(const olk_cudnn_attention *shape, olk_heads array) {
    int64_t sequence =
        shape->form == OLK_CUDNN_DENSE ? array.batch_stride : shape->tokens * array.token_stride;
    return (olk_cudnn_strides){sequence, array.token_stride};
}

olk_cudnn_attention olk_cudnn_shape_of(const olk_device *device, const olk_attention_pass *pass, int major) {
    const olk_attention_args *args = &pass->args.forward;
    olk_cudnn_form form = form_of(pass, major);
    olk_cudnn_attention shape = {.batch = form == OLK_CUDNN_RAGGED ? ragged_batch(args->document_count)
                                                                   : args->batch_size,
                                 .tokens = olk_round_up(args->keys, TOKENS_MULTIPLE),
                                 .heads = args->heads,
                                 .kv_heads = args->kv_heads,
                                 .head_dim = args->head_dim,
                                 .window = args->window < args->keys ? args->window : 0,
                                 .form = form,
                                 .backward = pass->backward,
                                 .deterministic = pass->backward && device->deterministic};
    shape.query = strides_of(&shape, args->query);
    shape.key = strides_of(&shape, args->key);
    shape.value = strides_of(&shape, args->value);
    shape.d_query = strides_of(&shape, pass->args.d_query);
    shape.d_key = strides_of(&shape, pass->args.d_key);
    shape.d_value = strides_of(&shape, pass->args.d_value);
    /* Under GQA, cuDNN's ragged per-head gradients have dK's strides times the group size. Since the strides
     * of a fused QKV slice would make them many times too large, cuDNN is given dense gradients. */
    if (form == OLK_CUDNN_RAGGED && pass->backward && args->kv_heads < args->heads)
        shape.d_key = shape.d_value =
            strides_of(&shape, (olk_heads){.token_stride = args->kv_heads * args->head_dim});
    return shape;
}

size_t olk_cudnn_scratch_parts(const olk_cudnn_attention *shape, const olk_attention_pass *pass,
                               int64_t bytes[OLK_CUDNN_SLOTS]) {
    olk_cudnn_attention_scratch(shape, pass->args.forward.batch_size * shape->tokens, bytes);
    size_t sum = 0;
    for (int slot = 0; slot < OLK_CUDNN_SLOTS; slot++) {
        bytes[slot] = olk_round_up(bytes[slot], OLK_ALIGNMENT);
        sum += (size_t)bytes[slot];
    }
    return sum;
}

static size_t max_scratch(const olk_device *device, olk_attention_pass pass, int major) {
    int64_t bytes[OLK_CUDNN_SLOTS];
    pass.args.forward.document_count = olk_cudnn_max_documents(&pass, major);
    olk_cudnn_attention shape = olk_cudnn_shape_of(device, &pass, major);
    return olk_cudnn_scratch_parts(&shape, &pass, bytes);
}

/* Because the planner knows neither the GPU nor the documents, this is enough for any. */
size_t olk_cudnn_scratch(const olk_device *device, const olk_attention_pass *pass) {
    if (!takes_sizes(device, pass))
        return 0;
    size_t on_ampere = max_scratch(device, *pass, AMPERE), on_hopper = max_scratch(device, *pass, HOPPER);
    return olk_max_size(on_ampere, on_hopper);
}
