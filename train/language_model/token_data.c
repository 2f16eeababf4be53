/* The data provider for files of text, records or token ids. */
#include "train/language_model/token_data.h"

#include <stdio.h>

#include "train/events.h"
#include "train/language_model/data_changes.h"
#include "train/language_model/data_summary.h"
#include "train/language_model/export_source.h"
#include "train/language_model/files/file_search.h"
#include "train/language_model/files/own_files.h"
#include "train/language_model/files/patterns.h"
#include "train/language_model/files/truncation.h"
#include "train/language_model/language_model.h"
#include "train/language_model/migration.h"
#include "train/language_model/preview.h"
#include "train/language_model/text_format.h"
#include "train/options/defaults.h"
#include "util/json.h"
#include "util/preflight.h"
#include "util/run_files.h"

/* The chat format. */

typedef struct date_text {
    char text[64];
} date_text;

/* A run that goes on must read the same text as on its first day. */
static void recall_date(const train_run *run, date_text *date) {
    if (!run->given.out || run->config.restart)
        return;
    json_t *earlier = json_load_file(olk_path_in(run->given.out, RUN_FILE).text, 0, NULL);
    const char *recorded = json_string_value(json_object_get(earlier, "chat_date"));
    if (recorded)
        snprintf(date->text, sizeof date->text, "%s", recorded);
    json_decref(earlier);
}

static olk_status open_text_format(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    const train_options *config = &run->config;
    olk_chat_options chat = OLK_CHAT_OPTIONS_INIT;
    chat.format = config->chat_format == UNSET ? NULL : olk_chat_formats()[config->chat_format];
    chat.date = config->chat_date;
    tokenizer_reading reading = lm->is_migrated ? TOKENIZER_FILE_ALONE : WHOLE_TOKENIZER;
    if (text_format_open(&lm->text, lm->source, &chat, reading, error) != OLK_OK)
        return error->kind;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    olk_chat_describe(lm->text.chat, &info);
    if (chat.date && !info.date)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{chat_date} has no effect: the format %s does not say today's date",
                            info.format);
    bool needs_date = !chat.date && info.date;
    chat.spells_end = chat.format && checkpoint_spells_end_of_turn(run);
    if (!needs_date && !chat.spells_end)
        return OLK_OK;

    /* The date is rank 0's, since the ranks' clocks may lie on both sides of midnight. */
    date_text date = {""};
    if (needs_date) {
        snprintf(date.text, sizeof date.text, "%s", info.date);
        recall_date(run, &date);
        if (olk_broadcast_host(preflight, &date, sizeof date, OLK_AXIS_WORLD, 0) != OLK_OK)
            return preflight_failed_elsewhere(preflight, error);
        chat.date = date.text;
    }
    olk_chat_close(lm->text.chat);
    lm->text.chat = olk_chat_open(lm->info.folder, lm->text.tokenizer, &chat, error);
    return lm->text.chat ? OLK_OK : error->kind;
}

olk_chat_info token_data_chat(const train_run *run) {
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    if (dataset_info(run->lm->data).conversations + dataset_info(run->lm->val_data).conversations > 0)
        olk_chat_describe(run->lm->text.chat, &info);
    return info;
}

/* The result is to be served in the format that it learned. */
static olk_status adopt_chat_format(train_run *run, olk_error *error) {
    const train_options *config = &run->config;
    olk_chat_info chat = token_data_chat(run);
    if (!chat.format && (config->chat_format != UNSET || config->chat_date))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s has no effect: no record has \"messages\"",
                             spell_options(config->chat_date ? "{chat_date}" : "{chat_format}").text);
    if (chat.new_template && dataset_info(run->lm->data).conversations > 0)
        return olk_lm_source_set_chat_template(run->lm->source, chat.new_template, error);
    return OLK_OK;
}

/* The files. */

static olk_status find_files(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    const train_options *given = &run->given;
    own_places own = {.out = given->out, .cache = given->cache, .trace = given->trace};
    lm->data_search = file_search_for("{data}", given->data, own, olk_job_progress(preflight));
    lm->val_search = file_search_for("{val_data}", given->val_data, own, olk_job_progress(preflight));
    olk_status status = file_search_run(&lm->data_search, error);
    if (status == OLK_OK)
        status = file_search_run(&lm->val_search, error);
    return status != OLK_OK && lm->is_migrated ? migration_keep_files(run, error) : status;
}

olk_dataset_options token_data_options(const train_run *run, olk_job *preflight, olk_path *cache_in_out) {
    const train_options *config = &run->config;
    const language_inputs *lm = run->lm;
    olk_dataset_options options = dataset_options_for(preflight, &run->lm->reading);
    options.seq_len = config->seq_len;
    options.shuffle = config->shuffle;
    options.keep_line_ends = config->keep_line_ends;
    options.pack_remainders = true;
    /* A migrated run's records may have grown by a system text. */
    options.truncate = config->truncate || lm->is_migrated;
    options.cache = config->cache;
    if (!config->cache && config->out && !config->dry_run) {
        *cache_in_out = olk_path_in(config->out, CACHE_FOLDER);
        options.cache = cache_in_out->text;
    }
    if (lm->source) {
        text_format_apply(&options, &lm->text);
        options.vocabulary = lm->info.vocabulary;
        options.text_as_bytes = lm->info.reads_bytes;
    } else {
        /* A model of the caller's own has no tokenizer, and checks the ids itself. */
        options.vocabulary = INT32_MAX;
        options.text_as_bytes = true;
    }
    return options;
}

olk_status token_data_open_files(const train_run *run, olk_dataset **data, const path_list *files,
                                 const olk_dataset_options *options, olk_error *error) {
    truncation_watch(run);
    *data = olk_dataset_open((const char *const *)files->paths, files->count, options, error);
    return truncation_check(run, *data ? OLK_OK : error->kind, error);
}

static bool is_held_out(const void *data, int index) {
    return olk_dataset_is_held_out(data, index);
}

static olk_status open_current_datasets(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    olk_path cache;
    olk_dataset_options options = token_data_options(run, preflight, &cache);
    /* The validation data is shuffled too, with a fixed seed. If `eval_tokens` leaves sequences out, the rest
     * are then a sample of all files, and the same under any seed. */
    if (lm->val_search.files.count > 0 &&
        token_data_open_files(run, &lm->val_data, &lm->val_search.files, &options, error) != OLK_OK)
        return error->kind;
    options.seed = run->config.seed;
    options.held_out = lm->val_data;
    if (token_data_open_files(run, &lm->data, &lm->data_search.files, &options, error) != OLK_OK)
        return error->kind;
    return path_list_move_if(&lm->data_search.files, &lm->data_search.skipped[SKIP_HELD_OUT], is_held_out,
                             lm->data, error);
}

static olk_status open_datasets(train_run *run, olk_job *preflight, olk_error *error) {
    if (!run->lm->keeps_old_data) {
        olk_status status = open_current_datasets(run, preflight, error);
        /* All ranks meet these two faults together, and so can try again together. */
        if (!run->lm->is_migrated || (status != OLK_ERROR_PARSE && status != OLK_ERROR_UNSUPPORTED))
            return status;
    }
    return migration_keep_data(run, preflight, error);
}

/* Reading. */

/* A sequence at a time, since each may have to come from a slow disk. */
static olk_status read_sequence(const sample_source *source, int64_t position, int64_t most,
                                void *const *buffers, int64_t *count, olk_error *error) {
    (void)most;
    *count = 1;
    return olk_dataset_read_packed(source->context, position, 1, buffers[OLK_FIELD_TOKENS],
                                   buffers[OLK_FIELD_LABELS], buffers[OLK_FIELD_POSITIONS],
                                   buffers[OLK_FIELD_DOCUMENTS], error);
}

/* A NULL dataset gives the fields of plain text, and no samples. */
static sample_source source_of(const olk_dataset *data, int64_t seq_len) {
    olk_dataset_info info = dataset_info(data);
    sample_source source = {.read = read_sequence, .context = data};
    if (data) {
        source.samples = olk_dataset_rows(data);
        source.tokens = info.inputs;
        source.fingerprint = olk_dataset_fingerprint(data);
    }
    for (int i = 0; i <= OLK_FIELD_DOCUMENTS; i++) {
        source.sample_bytes[i] = seq_len * (int64_t)sizeof(int32_t);
        /* Attention is faster with no documents to keep apart. */
        if (i <= OLK_FIELD_LABELS || info.packed)
            source.fields[i] =
                (olk_field){.dtype = OLK_I32, .row_shape = OLK_SHAPE(seq_len), .present = true};
    }
    return source;
}

static olk_status outline(train_run *run, olk_error *error) {
    if (run->config.seq_len == UNSET)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{seq_len} is missing: a model of your own has no default");
    run->data = source_of(NULL, run->config.seq_len);
    return OLK_OK;
}

static olk_status open_data(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    train_options *config = &run->config;
    if (outline(run, error) != OLK_OK)
        return error->kind;
    if (find_files(run, preflight, error) != OLK_OK)
        return error->kind;
    if (lm->source && open_text_format(run, preflight, error) != OLK_OK)
        return error->kind;
    if (open_datasets(run, preflight, error) != OLK_OK)
        return error->kind;

    config->data = lm->data_search.files;
    config->val_data = lm->val_search.files;
    run->data = source_of(lm->data, config->seq_len);
    run->val_data = source_of(lm->val_data, config->seq_len);
    if (lm->val_data && config->eval_tokens == UNSET)
        config->eval_tokens = VALIDATION_TOKENS;
    return adopt_chat_format(run, error);
}

static json_t *settings(const train_run *run) {
    const language_inputs *lm = run->lm;
    olk_chat_info chat = token_data_chat(run);
    return json_pack("{sI sI si so so}", "data_tokens", (json_int_t)dataset_info(lm->data).tokens,
                     "val_data_tokens", (json_int_t)dataset_info(lm->val_data).tokens, "data_version",
                     lm->is_migrated ? FIRST_DATA_VERSION : DATA_VERSION, "chat_format",
                     json_from_bytes(chat.format), "chat_date", json_from_bytes(chat.date));
}

const data_provider token_data_provider = {
    .recall = migration_recall,
    .outline = outline,
    .open = open_data,
    .settings = settings,
    .summarise = data_summary_log,
    .warn = data_summary_warn,
    .preview = preview_first_sequence,
    .identity = data_changes_identity,
    .describe_changes = data_changes_describe,
    .migrate = migration_update_state,
};
