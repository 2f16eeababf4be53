#include "train/language_model/text_format.h"

#include "train/events.h"
#include "util/clock.h"

#define SECONDS_BEFORE_NOTICE 5

static void open_tokenizer(text_format *format, const olk_lm_info *model, tokenizer_reading reading) {
    olk_error cause;
    if (!model->has_tokenizer) {
        olk_error_set(&format->why_no_chat, OLK_ERROR_UNSUPPORTED, "the model has no tokenizer.json");
        return;
    }
    if (reading == TOKENIZER_FILE_ALONE)
        format->tokenizer = olk_tokenizer_open_leniently(model->folder, &cause);
    else
        format->tokenizer = olk_tokenizer_open(model->folder, &cause);
    if (format->tokenizer)
        return;
    olk_error_set(&format->why_no_tokenizer, cause.kind, "the tokenizer cannot be used: %s", cause.message);
    format->why_no_chat = format->why_no_tokenizer;
}

olk_status text_format_open(text_format *format, const olk_lm_source *source, const olk_chat_options *chat,
                            tokenizer_reading reading, olk_error *error) {
    olk_lm_info model = OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, &model);
    olk_lm_end_tokens *ends = &format->ends;
    if (olk_lm_source_end_tokens(source, ends, NULL) != OLK_OK)
        ends->count = 0;
    format->end_of_text = ends->count > 0 && ends->ids[0] < model.vocabulary ? ends->ids[0] : -1;
    open_tokenizer(format, &model, reading);
    if (format->tokenizer)
        format->chat = olk_chat_open(model.folder, format->tokenizer, chat, &format->why_no_chat);
    if (!format->chat && (chat->format || chat->date))
        return olk_error_set(error, format->why_no_chat.kind, "%s: %s",
                             spell_options(chat->format ? "{chat_format}" : "{chat_date}").text,
                             format->why_no_chat.message);
    return OLK_OK;
}

void text_format_close(text_format *format) {
    olk_chat_close(format->chat);
    olk_tokenizer_close(format->tokenizer);
    *format = (text_format){0};
}

/* Work that takes long says once what it is. */
static void report_progress(void *context) {
    reading_progress *progress = context;
    olk_report_progress(progress->job);
    if (!progress->has_told && clock_seconds() - progress->started > SECONDS_BEFORE_NOTICE) {
        log_note("checking the data, and tokenizing any text that is not in the cache");
        progress->has_told = true;
    }
}

static olk_status add_up(void *preflight, int64_t *values, int64_t count) {
    return olk_all_reduce_host(preflight, values, OLK_I64, count, OLK_AXIS_WORLD, OLK_SUM);
}

olk_dataset_options dataset_options_for(olk_job *preflight, reading_progress *progress) {
    progress->job = preflight;
    progress->started = clock_seconds();
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.check_part = olk_job_rank(preflight, OLK_AXIS_WORLD);
    options.check_parts = olk_job_ranks(preflight, OLK_AXIS_WORLD);
    options.progress = (olk_progress){report_progress, progress};
    options.sum = (olk_dataset_sum){add_up, preflight};
    return options;
}

void text_format_apply(olk_dataset_options *options, const text_format *format) {
    options->tokenizer = format->tokenizer;
    options->chat = format->chat;
    options->why_no_tokenizer =
        format->why_no_tokenizer.kind != OLK_OK ? format->why_no_tokenizer.message : NULL;
    options->why_no_chat = format->why_no_chat.message;
    options->end_of_text = format->end_of_text;
    options->end_tokens = format->ends.ids;
    options->end_token_count = format->ends.count;
}

olk_dataset_info dataset_info(const olk_dataset *data) {
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    olk_dataset_describe(data, &info);
    return info;
}
