#include "tools/cli/bench/profiled_model.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "tools/cli/common/benchmark_job.h"

#define CONFIG_FILE "/config.json"

static olk_lm_source *open_from_scratch(const char *folder, olk_error *error) {
    olk_lm_source_options options = OLK_LM_SOURCE_OPTIONS_INIT;
    options.from_scratch = true;
    return olk_lm_source_open(folder, &options, error);
}

/* A source comes only from a folder, so the config lies in one for a moment. */
static olk_lm_source *open_json(const json_t *config, olk_error *error) {
    const char *parent = getenv("TMPDIR");
    char folder[PATH_MAX], path[sizeof folder + sizeof CONFIG_FILE];
    snprintf(folder, sizeof folder, "%s/oarlock-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder)) {
        olk_error_set(error, OLK_ERROR_IO, "cannot make %s: %s; set TMPDIR to a folder that can be written",
                      folder, strerror(errno));
        return NULL;
    }
    snprintf(path, sizeof path, "%s" CONFIG_FILE, folder);
    olk_lm_source *source = NULL;
    if (json_dump_file(config, path, 0) == 0)
        source = open_from_scratch(folder, error);
    else
        olk_error_set(error, OLK_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    unlink(path);
    rmdir(folder);
    return source;
}

static olk_lm_source *open_first_layers(json_t *config, int64_t layers, olk_error *error) {
    json_object_set_new(config, "num_hidden_layers", json_integer(layers));
    json_object_set_new(config, "n_layer", json_integer(layers));
    json_t *types = json_object_get(config, "layer_types");
    while (json_array_size(types) > (size_t)layers)
        json_array_remove(types, json_array_size(types) - 1);
    return open_json(config, error);
}

/* Takes over the source and its config. */
static olk_status shorten(profiled_model *model, olk_lm_source *full, json_t *config, int64_t layers,
                          olk_error *error) {
    model->full = (olk_lm_info)OLK_LM_INFO_INIT;
    olk_lm_source_describe(full, &model->full);
    model->full.family = model->full.folder = NULL;
    model->layers = olk_min_i64(layers, model->full.layers);
    if (full)
        model->shortened = open_first_layers(config, model->layers, error);
    bool opened = model->shortened != NULL;
    if (opened && model->layers < model->full.layers) {
        model->one_layer = open_first_layers(config, 1, error);
        opened = model->one_layer != NULL;
    }
    olk_lm_source_close(full);
    json_decref(config);
    return opened ? OLK_OK : error->kind;
}

olk_status profiled_model_open_config(profiled_model *model, const char *config, int64_t layers,
                                      olk_error *error) {
    json_t *parsed = json_loads(config, 0, NULL);
    return shorten(model, open_json(parsed, error), parsed, layers, error);
}

/* One that the library has accepted, which allows a byte order mark. */
static json_t *read_config(const char *folder) {
    char path[PATH_MAX + sizeof CONFIG_FILE];
    snprintf(path, sizeof path, "%s" CONFIG_FILE, folder);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    json_t *config =
        fseeko(file, getc(file) == 0xef ? 3 : 0, SEEK_SET) == 0 ? json_loadf(file, 0, NULL) : NULL;
    fclose(file);
    return config;
}

olk_status profiled_model_open_folder(profiled_model *model, const char *folder, int64_t layers,
                                      olk_error *error) {
    olk_lm_source *full = open_from_scratch(folder, error);
    olk_lm_info info = OLK_LM_INFO_INIT;
    if (olk_lm_source_describe(full, &info) != OLK_OK)
        return error->kind;
    json_t *config = read_config(info.folder);
    if (config)
        return shorten(model, full, config, layers, error);
    olk_lm_source_close(full);
    return olk_error_set(error, OLK_ERROR_IO, "the config.json of %s could not be read a second time",
                         folder);
}

void profiled_model_close(profiled_model *model) {
    olk_lm_source_close(model->shortened);
    olk_lm_source_close(model->one_layer);
}

typedef struct training {
    olk_job *job;
    olk_lm *lm;
    olk_optimizer *optimizer;
    olk_batch batch;
} training;

static void take_steps(const training *run, int64_t steps) {
    for (int64_t i = 0; i < steps && olk_job_status(run->job) == OLK_OK; i++) {
        olk_forward_backward(olk_lm_model(run->lm), &run->batch);
        olk_optimizer_step(run->optimizer);
    }
}

static step_profile train(training run, const olk_lm_source *source, olk_lm_options options, int64_t warmup,
                          int64_t steps) {
    const olk_model_options as_train_does = {sizeof as_train_does, .zero = 1};
    options.model = &as_train_does;
    run.lm = olk_lm_create(run.job, source, &options);
    run.optimizer = run.lm ? olk_optimizer_create(olk_lm_model(run.lm), NULL) : NULL;
    take_steps(&run, warmup);

    step_profile profile = {0};
    double began = benchmark_clock(run.job);
    olk_profile_start(run.job);
    take_steps(&run, steps);
    double seconds = benchmark_clock(run.job) - began;
    olk_profile_stop(run.job, kernel_table_add, &profile.table);
    if (profile.table.out_of_memory)
        benchmark_raise_no_memory(run.job);
    profile.share_in_kernels = kernel_table_total(&profile.table).sum.seconds / seconds;
    kernel_table_divide(&profile.table, (double)steps);
    olk_optimizer_destroy(run.optimizer);
    olk_lm_destroy(run.lm);
    return profile;
}

step_profile profiled_model_profile(const profiled_model *model, olk_job *job, olk_dtype dtype,
                                    int64_t steps) {
    int64_t count = model->micro_batch * model->seq_len + 1;
    int32_t *ids = benchmark_allocate(job, count, sizeof *ids);
    if (!ids)
        return (step_profile){0};
    unsigned seed = 1;
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)(rand_r(&seed) % model->full.vocabulary);
    training run = {job, .batch = OLK_BATCH_INIT};
    run.batch.rows = model->micro_batch * olk_job_ranks(job, OLK_AXIS_DATA);
    run.batch.fields[OLK_FIELD_TOKENS] = (olk_field){ids, OLK_I32, OLK_SHAPE(model->seq_len), true};
    run.batch.fields[OLK_FIELD_LABELS] = (olk_field){ids + 1, OLK_I32, OLK_SHAPE(model->seq_len), true};

    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = dtype;
    step_profile profile = train(run, model->shortened, options, 1, steps);
    if (model->one_layer && olk_job_status(job) == OLK_OK) {
        /* Only its work is counted, which shows what a layer adds to each row. */
        options.zero_weights = true;
        kernel_table smaller = train(run, model->one_layer, options, 0, 1).table;
        kernel_table_extend(&profile.table, &smaller,
                            (double)(model->full.layers - model->layers) / (double)(model->layers - 1));
        free(smaller.rows);
    }
    kernel_table_sort(&profile.table);
    free(ids);
    return profile;
}
