#include "tests/scheduler/tiny.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEAD_DIM = 8,
    KV_WIDTH = 16,
    INNER_WIDTH = 40,
    FIELD_SHIFT = 4,  /* added to the embedded tokens */
    FIELD_BRANCH = 5, /* optional */
    FIELDS = 6
};

typedef enum stage_id {
    EMBED,
    LLAMA,
    BRANCH,
    GPT2,
    HEAD,
    STAGES
} stage_id;

/* Along the tensor axis. Heads stay together with those that share their keys. */
#define BY_ROWS(unit)                                                                                        \
    { OLK_SHARDED, 0, unit }
#define BY_COLUMNS(unit)                                                                                     \
    { OLK_SHARDED, 1, unit }

static const struct {
    const char *name;
    stage_id stage;
    int64_t rows, columns; /* no columns: a vector */
    olk_sharding sharding;
    double mean;
} parameters[] = {
    {"embed.tokens", EMBED, TINY_VOCABULARY, TINY_WIDTH, BY_ROWS(1)},
    {"llama.norm", LLAMA, TINY_WIDTH, .mean = 1},
    {"llama.query", LLAMA, TINY_WIDTH, TINY_WIDTH, BY_ROWS(2 * HEAD_DIM)},
    {"llama.key", LLAMA, KV_WIDTH, TINY_WIDTH, BY_ROWS(HEAD_DIM)},
    {"llama.value", LLAMA, KV_WIDTH, TINY_WIDTH, BY_ROWS(HEAD_DIM)},
    {"llama.head_norm.query", LLAMA, HEAD_DIM, .mean = 1},
    {"llama.head_norm.key", LLAMA, HEAD_DIM, .mean = 1},
    {"llama.gate", LLAMA, INNER_WIDTH, TINY_WIDTH, BY_ROWS(1)},
    {"llama.up", LLAMA, INNER_WIDTH, TINY_WIDTH, BY_ROWS(1)},
    {"llama.down", LLAMA, TINY_WIDTH, INNER_WIDTH, BY_COLUMNS(1)},
    {"branch.a", BRANCH, TINY_WIDTH, TINY_WIDTH, BY_ROWS(1)},
    {"branch.b", BRANCH, TINY_WIDTH, TINY_WIDTH, BY_COLUMNS(1)},
    {"branch.c", BRANCH, TINY_WIDTH, TINY_WIDTH},
    {"gpt2.norm", GPT2, TINY_WIDTH, .mean = 1},
    {"gpt2.norm_bias", GPT2, TINY_WIDTH},
    {"gpt2.qkv", GPT2, TINY_WIDTH, 3 * TINY_WIDTH, BY_COLUMNS(HEAD_DIM)},
    {"gpt2.up", GPT2, INNER_WIDTH, TINY_WIDTH, BY_ROWS(1)},
    {"gpt2.up_bias", GPT2, INNER_WIDTH, 0, BY_ROWS(1)},
    {"gpt2.down", GPT2, INNER_WIDTH, TINY_WIDTH, BY_ROWS(1)},
    {"head.norm", HEAD, TINY_WIDTH, .mean = 1},
    {"head.classes", HEAD, TINY_VOCABULARY, TINY_WIDTH, BY_ROWS(1)},
};

/* One forward pass: a block's call, or all of the plain loop's. */
typedef struct forward_pass {
    const tiny_trainer *trainer;
    olk_block *block;
    olk_tensor *fields[FIELDS];
    olk_tensor *hidden;
    olk_tensor *embedded; /* skips ahead to the head, so that blocks have two results */
} forward_pass;

static olk_tensor *weight(const forward_pass *pass, const char *name) {
    olk_parameter *parameter = olk_model_find_parameter(pass->trainer->model, name);
    return pass->block ? olk_block_parameter(pass->block, parameter) : olk_parameter_tensor(parameter);
}

static olk_tensor *split_heads(olk_tensor *input) {
    olk_shape shape = olk_tensor_shape(input);
    return olk_reshape(input, OLK_SHAPE(shape.size[0], TINY_TOKENS, shape.size[2] / HEAD_DIM, HEAD_DIM));
}

static void add_residual(forward_pass *pass, olk_tensor *update, const char *label) {
    update =
        olk_redistribute(olk_reshape(update, olk_tensor_shape(pass->hidden)), OLK_AXIS_TENSOR, OLK_CUT(1));
    pass->hidden = olk_add(pass->hidden, olk_dropout(update, pass->trainer->options.dropout, label));
}

static void embed(forward_pass *pass) {
    pass->embedded = olk_embedding(weight(pass, "embed.tokens"), pass->fields[OLK_FIELD_TOKENS]);
    pass->hidden = olk_add(pass->embedded, olk_cast(pass->fields[FIELD_SHIFT], pass->trainer->options.dtype));
}

static olk_tensor *normed_heads(const forward_pass *pass, olk_tensor *input, const char *norm) {
    olk_tensor *heads = split_heads(input);
    return pass->trainer->options.head_norms ? olk_rms_norm(heads, weight(pass, norm), 1e-5) : heads;
}

static void llama(forward_pass *pass) {
    olk_tensor *normed = olk_rms_norm(pass->hidden, weight(pass, "llama.norm"), 1e-5), *qkv[3], *inner[2];
    olk_linear_many(
        normed, 3,
        (olk_tensor *[]){weight(pass, "llama.query"), weight(pass, "llama.key"), weight(pass, "llama.value")},
        NULL, qkv);
    olk_tensor *frequencies = olk_tensor_from(pass->trainer->job, (float[]){1, 0.1F, 0.01F, 0.001F}, OLK_F32,
                                              OLK_SHAPE(HEAD_DIM / 2), OLK_REPLICATED);
    olk_tensor *query = olk_rope(normed_heads(pass, qkv[0], "llama.head_norm.query"), frequencies,
                                 pass->fields[OLK_FIELD_POSITIONS]);
    olk_tensor *key = olk_rope(normed_heads(pass, qkv[1], "llama.head_norm.key"), frequencies,
                               pass->fields[OLK_FIELD_POSITIONS]);
    olk_attention_options options = OLK_ATTENTION_OPTIONS_INIT;
    options.documents = pass->fields[OLK_FIELD_DOCUMENTS];
    add_residual(pass, olk_attention(query, key, split_heads(qkv[2]), &options), "attention");
    olk_linear_many(pass->hidden, 2, (olk_tensor *[]){weight(pass, "llama.gate"), weight(pass, "llama.up")},
                    NULL, inner);
    add_residual(pass, olk_linear(olk_swiglu(inner[0], inner[1]), weight(pass, "llama.down"), NULL), "mlp");
}

static void branch(forward_pass *pass) {
    olk_tensor *choice = pass->fields[FIELD_BRANCH];
    if (!choice || olk_tensor_shape(choice).size[0] == 0)
        return;
    char name[] = "branch.?";
    olk_tensor_read(choice, strchr(name, '?'), OLK_I8, 1);
    add_residual(pass, olk_gelu(olk_linear(pass->hidden, weight(pass, name), NULL)), "branch");
}

static void gpt2(forward_pass *pass) {
    olk_tensor *normed =
        olk_layer_norm(pass->hidden, weight(pass, "gpt2.norm"), weight(pass, "gpt2.norm_bias"), 1e-5);
    olk_tensor *fused = olk_matmul(normed, weight(pass, "gpt2.qkv")), *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = split_heads(olk_slice(fused, -1, i * TINY_WIDTH, TINY_WIDTH));
    add_residual(pass, olk_attention(qkv[0], qkv[1], qkv[2], NULL), "attention");
    olk_tensor *inner =
        olk_gelu_tanh(olk_linear(pass->hidden, weight(pass, "gpt2.up"), weight(pass, "gpt2.up_bias")));
    add_residual(pass, olk_linear(inner, olk_transpose(weight(pass, "gpt2.down"), 0, 1), NULL), "mlp");
}

static const char *classes_name(const tiny_trainer *trainer) {
    return trainer->options.tied ? "embed.tokens" : "head.classes";
}

static void head(forward_pass *pass) {
    olk_tensor *hidden = olk_add(olk_gelu(pass->hidden), pass->embedded);
    olk_tensor *normed = olk_rms_norm(hidden, weight(pass, "head.norm"), 1e-5);
    olk_tensor *classes = weight(pass, classes_name(pass->trainer)), *labels = pass->fields[OLK_FIELD_LABELS];
    /* The two ways to a loss must agree, as tied and untied models then do. */
    pass->hidden = pass->trainer->options.tied ? olk_linear_cross_entropy(normed, classes, labels)
                                               : olk_cross_entropy(olk_linear(normed, classes, NULL), labels);
}

static void (*const stages[STAGES])(forward_pass *) = {embed, llama, branch, gpt2, head};

typedef struct block_context {
    const tiny_trainer *trainer;
    stage_id stage;
} block_context;

typedef struct trainer_with_blocks {
    tiny_trainer trainer;
    block_context contexts[STAGES];
} trainer_with_blocks;

static void run_block(olk_block *block, void *context) {
    const block_context *own = context;
    forward_pass pass = {.trainer = own->trainer, .block = block};
    for (int field = 0; field < FIELDS; field++)
        pass.fields[field] = olk_block_field(block, field);
    if (own->stage != EMBED) {
        pass.hidden = olk_block_input(block, 0);
        pass.embedded = olk_block_input(block, 1);
    }
    stages[own->stage](&pass);
    olk_block_return(block, pass.hidden);
    if (own->stage != HEAD)
        olk_block_return(block, pass.embedded);
}

bool tiny_is_frozen(const tiny_trainer *trainer, const char *name) {
    const char *start = trainer->options.frozen;
    return start && strncmp(name, start, strlen(start)) == 0;
}

static olk_parameter *add_parameter(tiny_trainer *trainer, int index) {
    if (trainer->options.tied && strcmp(parameters[index].name, "head.classes") == 0)
        return olk_model_find_parameter(trainer->model, classes_name(trainer));
    if (!trainer->options.head_norms && strstr(parameters[index].name, "head_norm"))
        return NULL;
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.sharding = parameters[index].sharding;
    options.mean = parameters[index].mean;
    options.deviation = 0.15;
    options.frozen = tiny_is_frozen(trainer, parameters[index].name);
    olk_shape shape = {parameters[index].columns ? 2 : 1,
                       {parameters[index].rows, parameters[index].columns}};
    return olk_model_add_parameter(trainer->model, parameters[index].name, shape, &options);
}

static tiny_trainer *create(tiny_options options, layout chosen, olk_job_options job_options) {
    trainer_with_blocks *owner = test_calloc(1, sizeof *owner);
    tiny_trainer *trainer = &owner->trainer;
    trainer->options = options;
    trainer->job = test_job_create(&job_options);
    trainer->model = olk_model_create(trainer->job, options.dtype);
    olk_model_options model_options = layout_model_options(chosen);
    olk_model_configure(trainer->model, &model_options);
    for (stage_id stage = EMBED; stage < STAGES; stage++) {
        olk_parameter *own[COUNT_OF(parameters)];
        for (int i = 0; i < COUNT_OF(parameters); i++)
            own[i] = parameters[i].stage == stage ? add_parameter(trainer, i) : NULL;
        owner->contexts[stage] = (block_context){trainer, stage};
        if (!options.plain_loop)
            olk_model_add_block(trainer->model, run_block, &owner->contexts[stage], own, COUNT_OF(own));
    }
    olk_model_build(trainer->model, OLK_WEIGHTS_RANDOM);
    trainer->optimizer = olk_optimizer_create(trainer->model, options.optimizer);
    assert_job_ok(trainer->job);
    return trainer;
}

tiny_trainer *tiny_create(tiny_options options, const olk_job_options *job_options) {
    return create(options, tested_layout, job_options ? *job_options : layout_job_options(tested_layout));
}

tiny_trainer *tiny_create_reference(tiny_options options) {
    return create(options, ONE_RANK, reference_job_options());
}

void tiny_destroy(tiny_trainer *trainer) {
    olk_optimizer_destroy(trainer->optimizer);
    olk_model_destroy(trainer->model);
    test_job_destroy(trainer->job);
    test_free(trainer);
}

/* This rank's samples of a batch. */
typedef struct host_batch {
    olk_batch batch;
    int64_t first, count;
    int32_t *indexes[OLK_FIELD_DOCUMENTS + 1];
    float *shifts;
} host_batch;

static void fill_sample(host_batch *host, tiny_batch batch, int64_t local_sample) {
    int64_t sample = host->first + local_sample;
    uint64_t random =
        (uint64_t)batch.seed << 32 | (uint64_t)(batch.equal_samples ? 0 : batch.first_sample + sample);
    int64_t targets = 1 + test_random_below(&random, TINY_TOKENS),
            boundary = test_random_below(&random, TINY_TOKENS);
    if (batch.targets)
        targets = batch.targets[sample];
    for (int t = 0; t < TINY_TOKENS; t++) {
        int64_t at = local_sample * TINY_TOKENS + t;
        int32_t label = (int32_t)test_random_below(&random, TINY_VOCABULARY);
        host->indexes[OLK_FIELD_TOKENS][at] = (int32_t)test_random_below(&random, TINY_VOCABULARY);
        host->indexes[OLK_FIELD_LABELS][at] = t >= TINY_TOKENS - targets ? label : OLK_IGNORE;
        host->indexes[OLK_FIELD_POSITIONS][at] = (int32_t)(t < boundary ? t : t - boundary);
        host->indexes[OLK_FIELD_DOCUMENTS][at] = t >= boundary;
    }
    if (batch.poisoned && sample == batch.samples - 1)
        host->shifts[(local_sample + 1) * TINY_TOKENS * TINY_WIDTH - 1] = INFINITY;
}

static host_batch make_batch(olk_job *job, tiny_batch batch) {
    host_batch host = {.batch = OLK_BATCH_INIT};
    host.batch.rows = batch.samples;
    host.batch.micro_rows = batch.micro_batch;
    olk_job_share(job, batch.samples, &host.first, &host.count);
    olk_field *fields = host.batch.fields;
    for (int field = 0; field < COUNT_OF(host.indexes); field++) {
        host.indexes[field] = test_calloc(host.count * TINY_TOKENS, sizeof(int32_t));
        fields[field] = (olk_field){host.indexes[field], OLK_I32, OLK_SHAPE(TINY_TOKENS), true};
    }
    host.shifts = test_calloc(host.count * TINY_TOKENS * TINY_WIDTH, sizeof(float));
    fields[FIELD_SHIFT] = (olk_field){host.shifts, OLK_F32, OLK_SHAPE(TINY_TOKENS, TINY_WIDTH), true};
    if (batch.branches)
        fields[FIELD_BRANCH] = (olk_field){batch.branches + host.first, OLK_I8, {0}, true};
    for (int64_t sample = 0; sample < host.count; sample++)
        fill_sample(&host, batch, sample);
    for (int field = 0; host.count == 0 && field < FIELDS; field++)
        fields[field].data = NULL;
    return host;
}

static void free_batch(host_batch *host) {
    for (int field = 0; field < COUNT_OF(host->indexes); field++)
        test_free(host->indexes[field]);
    test_free(host->shifts);
}

static olk_tensor *field_samples(olk_job *job, const olk_field *field, int64_t all_rows, int64_t first,
                                 int64_t samples) {
    olk_shape shape = {field->row_shape.dims + 1,
                       {all_rows, field->row_shape.size[0], field->row_shape.size[1]}};
    return olk_slice(olk_tensor_from(job, field->data, field->dtype, shape, OLK_LOCAL), 0, first, samples);
}

/* Ranks need not agree on the number of backward passes here, and one with no samples makes none. */
static void plain_forward_backward(const tiny_trainer *trainer, const host_batch *host) {
    int64_t most = host->batch.micro_rows ? host->batch.micro_rows : host->count;
    for (int64_t first = 0; first < host->count; first += most) {
        int64_t samples = first + most < host->count ? most : host->count - first;
        olk_scope_begin(trainer->job);
        olk_job_set_first_row(trainer->job, host->first + first);
        forward_pass pass = {.trainer = trainer};
        for (int field = 0; field < FIELDS; field++)
            if (host->batch.fields[field].present)
                pass.fields[field] =
                    field_samples(trainer->job, &host->batch.fields[field], host->count, first, samples);
        for (stage_id stage = EMBED; stage < STAGES; stage++)
            stages[stage](&pass);
        olk_backward(pass.hidden);
        olk_scope_end(trainer->job);
    }
}

void tiny_forward_backward(tiny_trainer *trainer, tiny_batch batch) {
    host_batch host = make_batch(trainer->job, batch);
    if (trainer->options.plain_loop)
        plain_forward_backward(trainer, &host);
    else
        olk_forward_backward(trainer->model, &host.batch);
    free_batch(&host);
    assert_job_ok(trainer->job);
}

olk_step_info tiny_end_step(tiny_trainer *trainer) {
    olk_status status = olk_optimizer_step(trainer->optimizer);
    assert_job_ok(trainer->job);
    assert_int_equal(status, OLK_OK);
    olk_step_info info = OLK_STEP_INFO_INIT;
    assert_int_equal(olk_optimizer_last_step(trainer->optimizer, &info), OLK_OK);
    return info;
}

olk_step_info tiny_step(tiny_trainer *trainer, tiny_batch batch) {
    tiny_forward_backward(trainer, batch);
    return tiny_end_step(trainer);
}

double tiny_evaluate(tiny_trainer *trainer, tiny_batch batch, double *count) {
    host_batch host = make_batch(trainer->job, batch);
    double sum = NAN, unwanted;
    olk_evaluate(trainer->model, &host.batch, &sum, count ? count : &unwanted);
    free_batch(&host);
    assert_job_ok(trainer->job);
    return sum;
}

int64_t tiny_offset(const tiny_trainer *trainer, const olk_parameter *parameter) {
    int64_t offset = 0;
    for (int i = 0; olk_model_parameter(trainer->model, i) != parameter; i++)
        offset += weight_count(olk_model_parameter(trainer->model, i));
    return offset;
}

static void read_values(tiny_trainer *trainer, tiny_values *values, bool gradients) {
    memset(values, 0, sizeof *values);
    for (int i = 0; i < olk_model_parameter_count(trainer->model); i++) {
        olk_parameter *parameter = olk_model_parameter(trainer->model, i);
        int64_t size = weight_count(parameter);
        assert_true(values->count + size <= TINY_MAX_VALUES);
        if (!gradients)
            olk_parameter_read(parameter, 0, size, values->at + values->count);
        else if (!tiny_is_frozen(trainer, olk_parameter_name(parameter)))
            olk_parameter_read_gradient(parameter, 0, size, values->at + values->count);
        values->count += size;
    }
    assert_job_ok(trainer->job);
}

void tiny_read_weights(tiny_trainer *trainer, tiny_values *weights) {
    read_values(trainer, weights, false);
}

void tiny_read_gradients(tiny_trainer *trainer, tiny_values *gradients) {
    read_values(trainer, gradients, true);
}
