#include "ops/cuda/cudnn/attention_shapes.h"

#include "runtime/tensor/scalar.h"

/* Each length costs a compilation and a trial, which those of prompts would not repay. Up to cuDNN 9.15 the
 * backward pass also needs a padding mask for any but multiples of this. A plan for documents has that mask,
 * so its length is rounded up. */
#define TOKENS_MULTIPLE 128

/* The deterministic form's workspace grows with the square of the length. */
#define MAX_DETERMINISTIC_TOKENS 1024

/* Before this, the ragged backward pass read uninitialised workspace on Hopper, and did not exist on Ampere.
 */
#define OLDEST_RAGGED_VERSION 91801

/* A ragged plan's batch is one of a few counts, and is filled up with empty documents. The largest that a
 * pass gets holds documents of SHORT_DOCUMENT tokens. */
#define SMALLEST_BATCH 32
#define BATCH_GROWTH 4
#define LARGEST_BATCH 32768
#define SHORT_DOCUMENT 64

/* A padded plan's batch is the count of rows, so that it needs no more scratch than a dense one. It is run
 * once for each such batch of documents, and pays for the padding each time. */
#define MAX_PADDED_RUNS 4

enum {
    AMPERE = 8,
    HOPPER = 9,
    CONSUMER_BLACKWELL = 12
};

/* Tokens follow one another within rows, 16 bytes apart, and an int can count the elements. Documents are
 * found by their first token alone, so their rows must have no gaps between them. */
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
    /* NVIDIA's front end tells of a fault in the ragged backward pass at other widths. */
    int64_t head_dim_multiple = args->documents && pass->backward ? 16 : 8;
    const int64_t longest_grid_side = 65535;
    return args->dtype == OLK_BF16 && args->scale > 0 && args->queries == args->keys &&
           takes_length(args, pass->backward && device->deterministic) && args->head_dim >= 32 &&
           args->head_dim % head_dim_multiple == 0 &&
           args->batch_size <= (args->documents ? LARGEST_BATCH : longest_grid_side) &&
           args->heads <= longest_grid_side && takes_all_strides(args, args->query, args->key, args->value) &&
           (!pass->backward ||
            takes_all_strides(args, backward->d_query, backward->d_key, backward->d_value));
}

static bool takes_addresses(const olk_attention_backward_args *args) {
    const olk_attention_args *forward = &args->forward;
    const void *all[] = {forward->query.data, forward->key.data, forward->value.data,
                         forward->out,        forward->lse,      args->d_out,
                         args->d_query.data,  args->d_key.data,  args->d_value.data};
    uintptr_t bits = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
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
    return ragged_batch(args->batch_size * ((args->keys + SHORT_DOCUMENT - 1) / SHORT_DOCUMENT));
}

/* Each gets few documents for its batch, so that a trial has long ones and empty ones. */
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

/* Offsets take the place of the stride between documents, which only has to look sound. */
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
    /* The ragged terms of a group have the gradient's strides times the group. Those of a slice would make
     * them many times too large, so cuDNN is given dense gradients. */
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

/* The planner knows neither the GPU nor the documents, so this is enough for any. */
size_t olk_cudnn_scratch(const olk_device *device, const olk_attention_pass *pass) {
    if (!takes_sizes(device, pass))
        return 0;
    size_t on_ampere = max_scratch(device, *pass, AMPERE), on_hopper = max_scratch(device, *pass, HOPPER);
    return on_ampere > on_hopper ? on_ampere : on_hopper;
}
