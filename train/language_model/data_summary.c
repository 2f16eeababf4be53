#include "train/language_model/data_summary.h"

#include <inttypes.h>
#include <string.h>

#include "train/events.h"
#include "train/language_model/files/file_search.h"
#include "train/language_model/language_model.h"
#include "train/language_model/text_format.h"
#include "train/language_model/token_data.h"
#include "train/output/summary.h"

/* A corpus may have thousands of files, and run.json lists them all. */
#define MAX_FILES_SHOWN 5

static void log_files(const train_run *run, const char *heading, const path_list *files,
                      const sample_source *source) {
    olk_dataset_info info = dataset_info(source->context);
    double percent_full = 100 * tokens_in(source, 1) / (double)run->config.seq_len;
    SUMMARY_LINE(heading, "%s, %s, %s", format_counted(files->count, "file").text,
                 format_counted(info.tokens, "token").text, format_counted(source->samples, "sequence").text);
    if (info.records > 0)
        SUMMARY_LINE("", "%s, %s truncated, %s; sequences are %.1f%% full",
                     format_counted(info.records, "record").text, format_count(info.cut_records).text,
                     format_counted(info.targets, "target").text, percent_full);
    else if (info.remainder_rows > 0)
        SUMMARY_LINE("", "%s; sequences are %.1f%% full", format_counted(info.targets, "target").text,
                     percent_full);
    for (int i = 0; i < files->count && i < MAX_FILES_SHOWN; i++)
        SUMMARY_LINE("", "%s", files->paths[i]);
    if (files->count > MAX_FILES_SHOWN)
        SUMMARY_LINE("", "and %d more", files->count - MAX_FILES_SHOWN);
}

void data_summary_log(const train_run *run) {
    log_files(run, "data", &run->config.data, &run->data);
    if (run_validates(run)) {
        log_files(run, "validation", &run->config.val_data, &run->val_data);
        summary_log_validation_schedule(run);
    }
    olk_chat_info chat = token_data_chat(run);
    if (chat.format)
        SUMMARY_LINE("chat", "%s, %s%s%s", chat.format,
                     chat.new_template ? "not the model's own template" : "the model's own template",
                     chat.date ? ", dated " : "", chat.date ? chat.date : "");
}

static void log_masked(const char *name, const olk_dataset_info *info) {
    long_text what = {""};
    if (info->masked_answers > 0)
        text_append(&what, "%s", format_counted(info->masked_answers, "answer").text);
    if (info->rejected_records > 0)
        text_append(&what, "%s%s", what.text[0] ? " and " : "",
                    format_counted(info->rejected_records, "record").text);
    if (what.text[0])
        log_note("%s marks %s as not to be learned", name, what.text);
}

/* A long list takes several lines. */
static void log_unused_keys(const char *name, const olk_dataset_info *info) {
    enum {
        LINE_BYTES = 800
    };
    for (int64_t i = 0; i < info->unused_key_count;) {
        long_text keys = {""};
        for (int64_t first = i; i < info->unused_key_count && strlen(keys.text) < LINE_BYTES; i++)
            text_append(&keys, "%s%s", i > first ? ", " : "", info->unused_keys[i]);
        log_note("%s has keys that are not used: %s%s", name, keys.text,
                 i == OLK_MAX_UNUSED_KEYS ? "; any more are not listed" : "");
    }
}

void data_summary_warn_of_reading(const char *name, const olk_dataset_info *info) {
    if (info->changed_line_ends > 0)
        log_note("%s has %s of CRLF or CR, read as LF; {keep_line_ends} keeps them", name,
                 format_counted(info->changed_line_ends, "line end").text);
    if (info->empty_answers > 0)
        log_warning("%s has %s, where the model learns to stop without a word", name,
                    format_counted(info->empty_answers, "empty answer").text);
    if (info->inner_ends > 0)
        log_warning("%s has an end token in the middle of %s, where it is read as that token and "
                    "not as text",
                    name, format_counted(info->inner_ends, "message").text);
    if (info->dropped_bytes > 0)
        log_warning("%s has %s that the tokenizer has no token for, and drops", name,
                    format_counted(info->dropped_bytes, "byte").text);
    log_masked(name, info);
    log_unused_keys(name, info);
}

static void warn_of_dataset(const char *option, const olk_dataset *data) {
    olk_dataset_info info = dataset_info(data);
    int short_files = olk_dataset_short_files(data);
    data_summary_warn_of_reading(option, &info);
    if (short_files > 0)
        log_warning("%s has %s with nothing to predict, and so never read", option,
                    format_counted(short_files, "file").text);
    if (info.idle_records > 0)
        log_warning("%s has %s with no target, and so never read", option,
                    format_counted(info.idle_records, "record").text);
    if (info.cut_records > 0)
        log_warning(
            "%s has %s too long for a sequence, and so loses %s (%.2g%%); all fit in {seq_len} %" PRId64,
            option, format_counted(info.cut_records, "record").text,
            format_counted(info.lost_targets, "target").text,
            100 * (double)info.lost_targets / (double)(info.targets + info.lost_targets), info.longest_cut);
}

void data_summary_warn(const train_run *run) {
    const language_inputs *lm = run->lm;
    if (lm->keeps_old_data) {
        log_warning(
            "a new run would refuse these files, and {restart} {dry_run} says why. This run reads its "
            "data as the version that began it did");
    } else {
        file_search_log_skipped(&lm->data_search);
        file_search_log_skipped(&lm->val_search);
    }
    warn_of_dataset(lm->data_search.option.text, lm->data);
    warn_of_dataset(lm->val_search.option.text, lm->val_data);
    if (dataset_info(lm->data).all_held_out)
        log_warning("all of {data} is in {val_data} too. The run trains on it, so val_loss does not measure "
                    "the loss on unseen data");
}
