/* Turns a source into a model: the family's tables become parameters, and its forward passes
 * become blocks. */
#include "models/language_model.h"

#include <stdlib.h>

#include "oarlock/collectives.h"
#include "runtime/core/sized.h"

enum {
    MAX_TABLE_PARAMETERS = OLK_LM_MAX_MODULES * OLK_LM_MAX_PARTS * 2 /* weights and biases */
};

olk_status olk_lm_raise(const olk_origin *origin, olk_job *job, olk_error *error) {
    snprintf(error->op, sizeof error->op, "%s", origin->op);
    return olk_raise_at(OLK_SITE_OF(origin), job, error);
}

olk_status olk_lm_raise_no_host_memory(const olk_origin *origin, olk_job *job) {
    olk_error error;
    olk_error_no_host_memory(&error);
    return olk_lm_raise(origin, job, &error);
}

static void add_parameters(const olk_origin *origin, olk_lm *lm, const olk_lm_tensor *tensor) {
    olk_lm_block *block = &lm->blocks[tensor->block];
    const olk_lm_module *module = &block->table->modules[tensor->module];
    olk_lm_parameters *made = &block->parameters[tensor->module];
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.frozen = lm->options.frozen;
    /* A weight that will be loaded starts as zeros, which take no time to draw. */
    if (!tensor->is_bias && lm->source->random_weights) {
        options.mean = module->init.mean;
        options.deviation = module->init.deviation;
    }
    if (!tensor->is_bias || olk_lm_is_column_parallel(module))
        options.sharding = module->sharding;

    olk_parameter **parts = tensor->is_bias ? made->biases : made->weights;
    for (int part = 0; part < tensor->parts; part++)
        parts[part] = olk_model_add_parameter_at(OLK_SITE_OF(origin), lm->model,
                                                 olk_lm_parameter_name(tensor, part).text,
                                                 olk_lm_parameter_shape(tensor), &options);
}

/* The end of the run of column-parallel modules that starts at `first`. Any other module is a run
 * by itself. */
static int end_of_joined(const olk_lm_table *table, int first) {
    int end = first + 1;
    if (olk_lm_is_column_parallel(&table->modules[first]))
        while (end < table->count && olk_lm_is_column_parallel(&table->modules[end]))
            end++;
    return end;
}

/* Lists a block's parameters in their order in memory, and returns their number. Projections share one matmul
 * only if their weights are adjacent and their biases are too. The list has NULLs, which a block skips. */
static int list_parameters(const olk_lm_block *block, olk_parameter **list) {
    int count = 0;
    for (int first = 0; first < block->table->count;) {
        int end = end_of_joined(block->table, first);
        for (int module = first; module < end; module++)
            for (int part = 0; part < OLK_LM_MAX_PARTS; part++)
                list[count++] = block->parameters[module].weights[part];
        for (int module = first; module < end; module++)
            for (int part = 0; part < OLK_LM_MAX_PARTS; part++)
                list[count++] = block->parameters[module].biases[part];
        first = end;
    }
    return count;
}

static void add_block(const olk_origin *origin, olk_lm *lm, olk_block_function *function,
                      olk_lm_block *block) {
    olk_parameter *list[MAX_TABLE_PARAMETERS];
    int count = list_parameters(block, list);
    olk_model_add_block_at(OLK_SITE_OF(origin), lm->model, function, block, list, count);
}

/* The last block also has whatever parameters the head adds. */
static void add_head_block(const olk_origin *origin, olk_lm *lm, olk_lm_block *block) {
    int first_of_head = olk_model_parameter_count(lm->model);
    if (lm->options.head_setup && lm->model)
        lm->options.head_setup(lm->model, lm->options.head_context);
    int head_count = olk_model_parameter_count(lm->model) - first_of_head;

    olk_parameter **list = calloc(MAX_TABLE_PARAMETERS + head_count, sizeof(olk_parameter *));
    if (!list) {
        olk_lm_raise_no_host_memory(origin, lm->job);
        return;
    }
    int count = list_parameters(block, list);
    for (int i = 0; i < head_count; i++)
        list[count++] = olk_model_parameter(lm->model, first_of_head + i);
    olk_model_add_block_at(OLK_SITE_OF(origin), lm->model, olk_lm_head_block, block, list, count);
    free(list);
}

static void describe_model(const olk_origin *origin, olk_lm *lm) {
    const olk_lm_source *source = lm->source;
    int layer_count = (int)source->config.layers;
    olk_lm_block *embedding = &lm->blocks[0];
    olk_lm_block *layers = &lm->blocks[1];
    olk_lm_block *head = &layers[layer_count];
    *embedding = (olk_lm_block){.lm = lm, .layer = -1, .table = &source->tables.embedding};
    for (int i = 0; i < layer_count; i++)
        layers[i] = (olk_lm_block){.lm = lm, .layer = i, .table = &source->tables.layer};
    *head = (olk_lm_block){.lm = lm, .layer = -1, .table = &source->tables.head};

    for (int i = 0; i < source->tensor_map.count; i++)
        add_parameters(origin, lm, &source->tensor_map.tensors[i]);
    if (source->config.tied)
        head->parameters[0] = embedding->parameters[0];

    add_block(origin, lm, olk_lm_embedding_block, embedding);
    /* A lookup multiplies nothing, so the embedding should not count when the pipeline stages
     * are balanced. */
    olk_model_set_block_cost_at(OLK_SITE_OF(origin), lm->model, 0);
    for (int i = 0; i < layer_count; i++)
        add_block(origin, lm, olk_lm_layer_block, &layers[i]);
    add_head_block(origin, lm, head);
}

static olk_tensor *make_rope_frequencies(const olk_origin *origin, olk_job *job,
                                         const olk_lm_config *config) {
    float frequencies[OLK_LM_MAX_HEAD_DIM / 2];
    olk_rope_frequencies(&config->rope, config->head_dim, frequencies);
    return olk_keep(olk_tensor_from_at(OLK_SITE_OF(origin), job, frequencies, OLK_F32,
                                       OLK_SHAPE(config->head_dim / 2), OLK_REPLICATED));
}

static olk_lm *allocate(olk_job *job, const olk_lm_source *source, const olk_lm_options *options,
                        olk_error *error) {
    olk_lm_options ours = OLK_LM_OPTIONS_INIT;
    if (olk_sized_read(&ours, options, error) != OLK_OK)
        return NULL;
    if (!source) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "source is NULL");
        return NULL;
    }
    if (!(ours.dropout >= 0 && ours.dropout < 1)) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "dropout is %g; it must be at least 0 and below 1",
                      ours.dropout);
        return NULL;
    }
    if (!ours.head)
        ours.head = olk_lm_default_head;
    olk_lm *lm = calloc(1, sizeof *lm + (source->config.layers + 2) * sizeof *lm->blocks);
    if (lm)
        *lm = (olk_lm){.job = job, .source = source, .options = ours};
    else
        olk_error_no_host_memory(error);
    return lm;
}

/* Deferring saves a trip through memory, but a layer then returns two tensors. That would double what a
 * pipeline stage sends, and what activation checkpointing keeps. */
static bool can_defer_additions(const olk_lm *lm) {
    olk_model_options options = OLK_MODEL_OPTIONS_INIT;
    olk_sized_read(&options, lm->options.model, NULL); /* olk_model_configure has reported any error. */
    return !options.recompute && olk_job_ranks(lm->job, OLK_AXIS_PIPELINE) == 1;
}

olk_lm *olk_lm_create_at(OLK_SITE, olk_job *job, const olk_lm_source *source, const olk_lm_options *options) {
    const olk_origin origin = {"olk_lm_create", file, line};
    olk_error error;
    olk_lm *lm = allocate(job, source, options, &error);
    if (!lm) {
        olk_lm_raise(&origin, job, &error);
        return NULL;
    }
    lm->model = olk_model_create_at(file, line, job, lm->options.dtype);
    olk_model_configure_at(file, line, lm->model, lm->options.model);
    lm->defers_additions = can_defer_additions(lm);
    describe_model(&origin, lm);
    if (source->config.uses_rope)
        lm->rope_frequencies = make_rope_frequencies(&origin, job, &source->config);

    olk_status status = olk_lm_build(&origin, lm);
    /* The barrier gives every rank the outcome of the one that loads last. */
    if (status == OLK_OK)
        status = olk_barrier_at(file, line, job, OLK_AXIS_WORLD);
    if (status == OLK_OK)
        return lm;
    olk_lm_destroy(lm);
    return NULL;
}

void olk_lm_destroy(olk_lm *lm) {
    if (!lm)
        return;
    olk_release(lm->rope_frequencies);
    olk_model_destroy(lm->model);
    free(lm);
}

olk_model *olk_lm_model(const olk_lm *lm) {
    return lm ? lm->model : NULL;
}

olk_parameter *olk_lm_parameter(const olk_lm *lm, const olk_lm_tensor *tensor, int part) {
    const olk_lm_parameters *parameters = &lm->blocks[tensor->block].parameters[tensor->module];
    return tensor->is_bias ? parameters->biases[part] : parameters->weights[part];
}

bool olk_lm_is_on_meta(const olk_lm *lm) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    return olk_job_describe(lm->job, &info) == OLK_OK && info.device == OLK_DEVICE_META;
}
