#include "tools/cli/train/inputs.h"

#include <math.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/data/cut_files.h"
#include "tools/cli/train/lock.h"
#include "tools/cli/train/migration.h"
#include "tools/cli/train/serving.h"
#include "util/values.h"

typedef struct date_text {
    char text[64];
} date_text;

/* A run that goes on must read the same text as on its first day. */
static void recall_date(const train_plan *plan, date_text *date) {
    if (plan->evaluates || plan->options.restart)
        return;
    json_t *earlier = json_load_file(olk_path_in(plan->options.out, "run.json").text, 0, NULL);
    const char *recorded = json_string_value(json_object_get(earlier, "chat_date"));
    if (recorded)
        snprintf(date->text, sizeof date->text, "%s", recorded);
    json_decref(earlier);
}

static olk_status open_format(train_plan *plan, olk_job *meeting, olk_error *error) {
    const train_options *options = &plan->options;
    olk_chat_options chat = OLK_CHAT_OPTIONS_INIT;
    chat.format = options->chat_format == UNSET ? NULL : olk_chat_formats()[options->chat_format];
    chat.date = options->chat_date;
    if (text_format_open(&plan->text, plan->source, &chat, plan->is_migrated, error) != OLK_OK)
        return error->kind;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    olk_chat_describe(plan->text.chat, &info);
    if (chat.date && !info.date)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "--chat-date has no effect: the format %s does not say today's date",
                             info.format);
    bool needs_date = !chat.date && info.date;
    chat.spells_end = chat.format && serving_spells_end(plan);
    if (!needs_date && !chat.spells_end)
        return OLK_OK;

    /* Rank 0's, since the ranks' clocks may lie on both sides of midnight. */
    date_text date = {""};
    if (needs_date) {
        snprintf(date.text, sizeof date.text, "%s", info.date);
        recall_date(plan, &date);
        if (olk_broadcast_host(meeting, &date, sizeof date, OLK_AXIS_WORLD, 0) != OLK_OK)
            return meeting_failed_elsewhere(meeting, error);
        chat.date = date.text;
    }
    olk_chat_close(plan->text.chat);
    plan->text.chat = olk_chat_open(plan->model.folder, plan->text.tokenizer, &chat, error);
    return plan->text.chat ? OLK_OK : error->kind;
}

olk_status inputs_find(train_plan *plan, olk_job *meeting, olk_error *error) {
    train_options *options = &plan->options;
    own_places own = {plan->evaluates ? NULL : options->out, options->cache, options->trace};
    plan->data_search = (file_search){"--data", own, .progress = olk_job_progress(meeting)};
    plan->val_search = (file_search){"--val-data", own, .progress = olk_job_progress(meeting)};
    olk_error val_error;
    olk_status status = file_search_run(&plan->data_search, &options->data, error);
    if (file_search_run(&plan->val_search, &options->val_data, &val_error) != OLK_OK && status == OLK_OK) {
        *error = val_error;
        status = error->kind;
    }
    return status != OLK_OK && plan->is_migrated ? migration_keep_files(plan, error) : status;
}

olk_dataset_options inputs_dataset_options(const train_plan *plan, olk_job *meeting, olk_path *cache_in_out) {
    const train_options *given = &plan->options;
    *cache_in_out = olk_path_in(given->out, "cache");
    olk_dataset_options options = reading_options(meeting);
    reading_use_format(&options, &plan->text);
    options.seq_len = given->seq_len;
    options.vocabulary = plan->model.vocabulary;
    options.shuffle = !given->no_shuffle;
    options.text_as_bytes = plan->model.reads_bytes;
    options.truncate =
        given->truncate || plan->is_migrated; /* whose records may have grown by a system text */
    options.keep_line_ends = given->keep_line_ends;
    options.cache = given->cache                            ? given->cache
                    : plan_has_out(plan) && !given->dry_run ? cache_in_out->text
                                                            : NULL;
    options.pack_remainders = true;
    return options;
}

olk_status inputs_open_files(olk_dataset **data, const path_list *files, const olk_dataset_options *options,
                             olk_error *error) {
    cut_files_watch();
    *data = olk_dataset_open((const char *const *)files->paths, files->count, options, error);
    return cut_files_check(*data ? OLK_OK : error->kind, error);
}

static bool is_held_out(const void *data, int index) {
    return olk_dataset_is_held_out(data, index);
}

static olk_status open_datasets(train_plan *plan, olk_job *meeting, olk_error *error) {
    train_options *given = &plan->options;
    olk_path cache;
    olk_dataset_options options = inputs_dataset_options(plan, meeting, &cache);
    /* If --eval-tokens leaves rows out, the rest are a sample of all files, and the same under any --seed. */
    if (given->val_data.count > 0 &&
        inputs_open_files(&plan->val_data, &given->val_data, &options, error) != OLK_OK)
        return error->kind;
    options.seed = given->seed;
    options.held_out = plan->val_data;
    if (inputs_open_files(&plan->data, &given->data, &options, error) != OLK_OK)
        return error->kind;
    return path_list_move_if(&given->data, &plan->data_search.skipped[SKIP_HELD_OUT], is_held_out, plan->data,
                             error);
}

static olk_status open_data(train_plan *plan, olk_job *meeting, olk_error *error) {
    if (!plan->keeps_old_data) {
        olk_status status = open_datasets(plan, meeting, error);
        /* All ranks meet these two faults together, and so can try again together. */
        if (!plan->is_migrated || (status != OLK_ERROR_PARSE && status != OLK_ERROR_UNSUPPORTED))
            return status;
    }
    return migration_keep_data(plan, meeting, error);
}

/* `rows` is how many the run takes of the data. */
static void print_unread_rows(const char *reason, const olk_dataset *data, int64_t rows) {
    int64_t all = olk_dataset_rows(data);
    if (rows < all)
        console_note("note: %s leaves %s of the %s unread, which is about %s", reason,
                     format_count(all - rows).text, format_counted(all, "sequence").text,
                     format_counted(llround(plan_tokens_in(data, all - rows)), "token").text);
}

void inputs_print_unread(const train_plan *plan) {
    if (plan->keeps_old_data) {
        console_note("warning: a new run would refuse these files, and --restart --dry-run says why. This "
                     "run reads its "
                     "data as the version that began it did");
    } else {
        file_search_print_skipped(&plan->data_search);
        file_search_print_skipped(&plan->val_search);
    }
    olk_dataset_info data = reading_describe(plan->data), val_data = reading_describe(plan->val_data);
    reading_print_notes("--data", &data);
    reading_print_notes("--val-data", &val_data);
    if (data.all_held_out)
        console_note(
            "warning: all of --data is in --val-data too. The run trains on it, so val_loss does not measure "
            "the loss on unseen data");
    if (!plan_has_out(plan))
        return;
    print_unread_rows("the run is shorter than an epoch, and", plan->data, plan->total_rows);
    print_unread_rows("in each validation, --eval-tokens", plan->val_data, plan->val_rows);
}

olk_chat_info inputs_chat(const train_plan *plan) {
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    if (reading_describe(plan->data).conversations + reading_describe(plan->val_data).conversations > 0)
        olk_chat_describe(plan->text.chat, &info);
    return info;
}

olk_status inputs_open(train_plan *plan, olk_job *meeting, olk_error *error) {
    const train_options *options = &plan->options;
    if (open_format(plan, meeting, error) != OLK_OK || open_data(plan, meeting, error) != OLK_OK)
        return error->kind;

    olk_chat_info chat = inputs_chat(plan);
    if (!chat.format && (options->chat_format != UNSET || options->chat_date))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--chat-%s has no effect: no record has \"messages\"",
                             options->chat_date ? "date" : "format");
    /* So that the result is served in the format that it learned. */
    if (chat.new_template && reading_describe(plan->data).conversations > 0)
        return olk_lm_source_set_chat_template(plan->source, chat.new_template, error);
    return OLK_OK;
}
