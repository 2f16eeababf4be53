#include "tools/cli/data/reading.h"

#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "util/values.h"

#define SECONDS_BEFORE_NOTICE 5

static void open_tokenizer(text_format *format, const olk_lm_info *model, bool is_migrated) {
    olk_error cause;
    if (!model->has_tokenizer) {
        olk_error_set(&format->why_no_chat, OLK_ERROR_UNSUPPORTED, "the model has no tokenizer.json");
        return;
    }
    if (is_migrated)
        format->tokenizer = olk_tokenizer_open_leniently(model->folder, &cause);
    else
        format->tokenizer = olk_tokenizer_open(model->folder, &cause);
    if (format->tokenizer)
        return;
    olk_error_set(&format->why_no_tokenizer, cause.kind, "the tokenizer cannot be used: %s", cause.message);
    format->why_no_chat = format->why_no_tokenizer;
}

olk_status text_format_open(text_format *format, const olk_lm_source *source, const olk_chat_options *chat,
                            bool is_migrated, olk_error *error) {
    olk_lm_info model = OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, &model);
    olk_lm_end_tokens *ends = &format->ends;
    if (olk_lm_source_end_tokens(source, ends, NULL) != OLK_OK)
        ends->count = 0;
    format->end_of_text = ends->count > 0 && ends->ids[0] < model.vocabulary ? ends->ids[0] : -1;
    open_tokenizer(format, &model, is_migrated);
    if (format->tokenizer)
        format->chat = olk_chat_open(model.folder, format->tokenizer, chat, &format->why_no_chat);
    if (!format->chat && (chat->format || chat->date))
        return olk_error_set(error, format->why_no_chat.kind, "--chat-%s: %s",
                             chat->format ? "format" : "date", format->why_no_chat.message);
    return OLK_OK;
}

void text_format_close(text_format *format) {
    olk_chat_close(format->chat);
    olk_tokenizer_close(format->tokenizer);
    *format = (text_format){0};
}

/* Work that takes long says once what it is. */
static void report_progress(void *meeting) {
    static double started;
    static bool noticed;
    olk_report_progress(meeting);
    if (started == 0)
        started = clock_seconds();
    if (!noticed && clock_seconds() - started > SECONDS_BEFORE_NOTICE) {
        console_note("note: checking the data, and tokenizing any text that is not in the cache");
        noticed = true;
    }
}

static olk_status add_up(void *meeting, int64_t *values, int64_t count) {
    return olk_all_reduce_host(meeting, values, OLK_I64, count, OLK_AXIS_WORLD, OLK_SUM);
}

olk_dataset_options reading_options(olk_job *meeting) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.check_part = olk_job_rank(meeting, OLK_AXIS_WORLD);
    options.check_parts = olk_job_ranks(meeting, OLK_AXIS_WORLD);
    options.progress = (olk_progress){report_progress, meeting};
    options.sum = (olk_dataset_sum){add_up, meeting};
    return options;
}

option keep_line_ends_option(bool *flag) {
    return (option){"keep-line-ends", NULL, "do not turn a text file's CRLF and CR into LF", .flag = flag};
}

void reading_use_format(olk_dataset_options *options, const text_format *format) {
    options->tokenizer = format->tokenizer;
    options->chat = format->chat;
    options->why_no_tokenizer =
        format->why_no_tokenizer.kind != OLK_OK ? format->why_no_tokenizer.message : NULL;
    options->why_no_chat = format->why_no_chat.message;
    options->end_of_text = format->end_of_text;
    options->end_tokens = format->ends.ids;
    options->end_token_count = format->ends.count;
}

olk_dataset_info reading_describe(const olk_dataset *data) {
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    olk_dataset_describe(data, &info);
    return info;
}

void reading_warn_of_dropped_bytes(const char *name, int64_t count) {
    if (count > 0)
        console_note("warning: %s has %s that the tokenizer has no token for, and drops", name,
                     format_counted(count, "byte").text);
}

static void print_masked(const char *name, const olk_dataset_info *info) {
    long_text what = {""};
    if (info->masked_answers > 0)
        text_append(&what, "%s", format_counted(info->masked_answers, "answer").text);
    if (info->rejected_records > 0)
        text_append(&what, "%s%s", what.text[0] ? " and " : "",
                    format_counted(info->rejected_records, "record").text);
    if (what.text[0])
        console_note("note: %s marks %s as not to be learned", name, what.text);
}

/* A long list takes several lines. */
static void print_unused_keys(const char *name, const olk_dataset_info *info) {
    enum {
        LINE_BYTES = 800
    };
    for (int64_t i = 0; i < info->unused_key_count;) {
        long_text keys = {""};
        for (int64_t first = i; i < info->unused_key_count && strlen(keys.text) < LINE_BYTES; i++)
            text_append(&keys, "%s%s", i > first ? ", " : "", info->unused_keys[i]);
        console_note("note: %s has keys that are not used: %s%s", name, keys.text,
                     i == OLK_MAX_UNUSED_KEYS ? "; any more are not listed" : "");
    }
}

void reading_print_notes(const char *name, const olk_dataset_info *info) {
    if (info->changed_line_ends > 0)
        console_note("note: %s has %s of CRLF or CR, read as LF; --keep-line-ends keeps them", name,
                     format_counted(info->changed_line_ends, "line end").text);
    if (info->empty_answers > 0)
        console_note("warning: %s has %s, where the model learns to stop without a word", name,
                     format_counted(info->empty_answers, "empty answer").text);
    if (info->inner_ends > 0)
        console_note("warning: %s has an end token in the middle of %s, where it is read as that token and "
                     "not as text",
                     name, format_counted(info->inner_ends, "message").text);
    print_masked(name, info);
    print_unused_keys(name, info);
}
