/* The model provider for a Hugging Face folder, or for the small built-in Llama. */
#include "train/language_model/language_model.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/core/arithmetic.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"
#include "train/language_model/export_source.h"
#include "train/language_model/files/file_search.h"
#include "train/language_model/identity.h"
#include "train/language_model/repair.h"
#include "train/language_model/token_data.h"
#include "train/layout/advice.h"
#include "train/options/defaults.h"
#include "train/output/summary.h"
#include "util/preflight.h"

void language_inputs_close(language_inputs *inputs) {
    olk_dataset_close(inputs->val_data);
    olk_dataset_close(inputs->data);
    text_format_close(&inputs->text);
    file_search_free(&inputs->val_search);
    file_search_free(&inputs->data_search);
    olk_lm_source_close(inputs->source);
}

/* Opening. */

/* A batch source of the caller's own has a sequence length already. */
static olk_status resolve_seq_len(train_run *run, olk_error *error) {
    const olk_lm_info *info = &run->lm->info;
    int64_t *seq_len = &run->config.seq_len;
    if (run->data.samples > 0) {
        const olk_field *tokens = &run->data.fields[OLK_FIELD_TOKENS];
        if (!tokens->present || tokens->row_shape.dims != 1)
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "a language model's batch source needs OLK_FIELD_TOKENS, with the sequence "
                                 "length as its row_shape");
        *seq_len = tokens->row_shape.size[0];
    } else if (*seq_len == UNSET) {
        *seq_len = olk_min_i64(info->context, MAX_DEFAULT_SEQ_LEN);
    }
    if (info->context_is_limit && *seq_len > info->context)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{seq_len} is %" PRId64 ", but this model has positions for at most %" PRId64
                            " tokens",
                            *seq_len, info->context);
    return OLK_OK;
}

/* Six for each weight that is multiplied, and twelve for each channel and position that a layer attends to.
 * Embedding tables, which are only looked up, cost nothing. */
static double flops_per_token(const olk_lm_info *info, int64_t seq_len) {
    int64_t table_rows = (info->tied ? 0 : info->vocabulary) + (info->context_is_limit ? info->context : 0);
    return 6 * (double)(info->parameters - table_rows * info->width) +
           12 * (double)info->layers * (double)info->width * (double)seq_len;
}

static int64_t default_batch_tokens(const olk_lm_info *info) {
    int64_t tokens = MIN_BATCH_TOKENS;
    while (tokens < olk_min_i64(MAX_BATCH_TOKENS, info->parameters / PARAMETERS_PER_BATCH_TOKEN))
        tokens *= 2;
    return tokens;
}

static double default_lr(const olk_lm_info *info) {
    if (!info->random_weights)
        return FINE_TUNING_LR;
    double rate = SMALL_MODEL_LR / cbrt(fmax(1, (double)info->parameters / SMALL_MODEL_PARAMETERS));
    /* A round number can be typed again, and is the same with any maths library. */
    return round(rate * 1e6) / 1e6;
}

static model_facts facts_of(const train_run *run) {
    const olk_lm_info *info = &run->lm->info;
    int64_t seq_len = run->config.seq_len;
    model_facts facts = {.name = run->config.model ? run->config.model : "built-in",
                         .family = info->family,
                         .parameters = info->parameters,
                         .random_weights = info->random_weights,
                         .fingerprint = info->fingerprint,
                         .blocks = info->layers + 2,
                         .kv_heads = info->kv_heads,
                         .guessing_loss = run->trainer->lm_options.head ? NAN : log((double)info->vocabulary),
                         .flops_per_token = flops_per_token(info, seq_len),
                         .exports = true,
                         .has_callers_weights = run->trainer->lm_options.head_setup != NULL,
                         .default_batch = default_batch_tokens(info) / seq_len,
                         .default_lr = default_lr(info)};
    text_append(&facts.block_list, "the embedding, %s and the output layer",
                format_counted(info->layers, "layer").text);
    if (!run->config.model) {
        facts.default_batch = BUILT_IN_BATCH_TOKENS / seq_len;
        facts.default_samples = olk_max_i64(1, BUILT_IN_STEPS * BUILT_IN_BATCH_TOKENS / seq_len);
        facts.default_lr = BUILT_IN_LR;
    }
    return facts;
}

static olk_status open_model(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    if (run->config.out && repair_source(run, preflight) != OLK_OK)
        return preflight_failed_elsewhere(preflight, error);
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = run->config.from_scratch;
    opening.resumes = store_has_run_to_resume(run);
    opening.progress = olk_job_progress(preflight);
    lm->source = olk_lm_source_open(run->config.model, &opening, error);
    if (!lm->source)
        return error->kind;
    if (olk_lm_source_agree(preflight, lm->source) != OLK_OK)
        return preflight_failed_elsewhere(preflight, error);
    lm->info = (olk_lm_info)OLK_LM_INFO_INIT;
    olk_lm_source_describe(lm->source, &lm->info);
    if (resolve_seq_len(run, error) != OLK_OK)
        return error->kind;
    run->model = facts_of(run);
    return OLK_OK;
}

/* Making. */

/* Random weights may read bytes, but do not come to know them by training on token ids. */
bool trains_on_bytes(const train_run *run) {
    const language_inputs *lm = run->lm;
    return lm->info.random_weights ? olk_dataset_has_text(lm->data) : lm->info.reads_bytes;
}

static olk_model *make(const train_run *run, olk_job *job, const olk_model_options *model_options,
                       model_weights weights) {
    olk_lm_options options = run->trainer->lm_options;
    options.model = model_options;
    options.dtype = run->config.dtype;
    options.dropout = run->config.dropout;
    options.trained_on_bytes = trains_on_bytes(run);
    options.frozen = options.frozen || weights == WEIGHTS_TO_EVALUATE;
    options.zero_weights = weights == WEIGHTS_UNUSED;
    run->lm->built = olk_lm_create(job, run->lm->source, &options);
    return olk_lm_model(run->lm->built);
}

static void destroy(const train_run *run, olk_model *model) {
    (void)model;
    olk_lm_destroy(run->lm->built);
    run->lm->built = NULL;
}

static olk_lm *owning_lm(const train_run *run) {
    return run->lm->built;
}

/* The summary. */

static void summarise(const train_run *run) {
    const olk_lm_info *info = &run->lm->info;
    SUMMARY_LINE("model", "%s: %s, %s, %s weights", run->model.name, info->family,
                 format_counted(info->parameters, "parameter").text,
                 info->random_weights ? "random" : "loaded");
    SUMMARY_LINE("", "%s, hidden size %" PRId64 ", %s (%" PRId64 " KV), vocabulary %s, context %s, %s",
                 format_counted(info->layers, "layer").text, info->width,
                 format_counted(info->heads, "head").text, info->kv_heads,
                 format_count(info->vocabulary).text, format_count(info->context).text,
                 info->tied ? "tied" : "untied");
}

static long_text describe_stage(const train_run *run, const olk_model *model, int stage) {
    int layers = (int)run->lm->info.layers;
    long_text parts = {""}, own_layers = layout_describe_blocks(model, stage, "layer", 1, layers);
    if (olk_model_block_stage(model, 0) == stage)
        text_append(&parts, "the embedding%s", own_layers.text[0] ? ", " : "");
    text_append(&parts, "%s", own_layers.text);
    if (olk_model_block_stage(model, layers + 1) == stage)
        text_append(&parts, "%sthe output layer", parts.text[0] ? ", " : "");
    return parts;
}

static void warn(const train_run *run) {
    if (run->config.seq_len > run->lm->info.context)
        log_warning("{seq_len} %" PRId64 " is beyond the model's context of %" PRId64, run->config.seq_len,
                    run->lm->info.context);
}

static void warn_of_recipe(const train_run *run) {
    if (run->lm->info.config_dropout)
        log_warning("the config's dropout rates are not used; {dropout} is %g", run->config.dropout);
    olk_chat_info chat = token_data_chat(run);
    if (chat.format && chat.end_of_turn < 0)
        log_note("the tokenizer has no token for %s, which ends a turn, so the export has it as a stop "
                 "string: give transformers' generate the tokenizer, and llama.cpp that stop string",
                 chat.end_text);
}

/* Files. */

static olk_status protect(const train_run *run, const char *path, olk_error *error) {
    return olk_lm_source_protect(run->lm->source, path, error);
}

static void limit_readers(const train_run *run, const char *path) {
    olk_lm_source_limit_readers(run->lm->source, path, NULL);
}

/* With its config and tokenizer, a checkpoint can be exported by itself. */
static olk_status write_sidecar_files(const train_run *run, const char *folder, olk_progress progress,
                                      olk_error *error) {
    protect(run, folder, NULL);
    return olk_lm_source_write(run->lm->source, folder, trains_on_bytes(run), progress, error);
}

static olk_status check_destination(const train_run *run, const char *folder, olk_error *error) {
    const bool keeps_what_is_there = true;
    return olk_lm_check_destination(run->lm->source, folder, keeps_what_is_there, error);
}

static olk_status check_export(const train_run *run, const char *folder, olk_error *error) {
    return olk_lm_check_export(run->lm->source, folder, error);
}

static olk_status save(const train_run *run, olk_job *job, olk_model *model, const char *folder,
                       const char *kept_name) {
    (void)job, (void)model;
    return olk_lm_save_keeping(run->lm->built, folder, run->config.export_dtype, kept_name);
}

const model_provider language_model_provider = {
    .open = open_model,
    .make = make,
    .destroy = destroy,
    .owning_lm = owning_lm,
    .summarise = summarise,
    .describe_stage = describe_stage,
    .warn = warn,
    .warn_of_recipe = warn_of_recipe,
    .identity = identity_to_json,
    .check_identity = identity_check,
    .write_sidecar_files = write_sidecar_files,
    .limit_readers = limit_readers,
    .protect = protect,
    .prepare_export = export_source_prepare,
    .check_destination = check_destination,
    .has_export = olk_lm_has_export,
    .check_export = check_export,
    .save = save,
    .move_export = olk_lm_move_export,
};
