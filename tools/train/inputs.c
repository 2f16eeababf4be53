#include "tools/train/inputs.h"

#include "tools/startup.h"
#include "tools/train/files.h"

typedef struct date_text {
    char text[64];
} date_text;

/* A run that goes on must read the same text as on its first day. */
static void recall_date(const train_plan *plan, date_text *date) {
    if (plan->evaluates || plan->options.restart)
        return;
    json_t *earlier = json_load_file(path_in(plan->options.out, "run.json").text, 0, NULL);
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
    if (text_format_open(&plan->text, plan->source, &chat, error) != OLK_OK)
        return error->kind;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    olk_chat_describe(plan->text.chat, &info);
    if (chat.date && !info.date)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "--chat-date has no effect: the format %s does not say today's date",
                             info.format);
    if (chat.date || !info.date)
        return OLK_OK;

    /* Rank 0's, since the ranks' clocks may lie on both sides of midnight. */
    date_text date = {""};
    snprintf(date.text, sizeof date.text, "%s", info.date);
    recall_date(plan, &date);
    if (olk_broadcast_host(meeting, &date, sizeof date, OLK_AXIS_WORLD, 0) != OLK_OK)
        return startup_failed_elsewhere(meeting, error);
    chat.date = date.text;
    olk_chat_close(plan->text.chat);
    plan->text.chat = olk_chat_open(plan->model.folder, plan->text.tokenizer, &chat, error);
    return plan->text.chat ? OLK_OK : error->kind;
}

static olk_dataset *open_files(const train_plan *plan, const path_list *files, uint64_t seed,
                               olk_job *meeting, olk_error *error) {
    const train_options *given = &plan->options;
    path in_out = path_in(given->out, "cache");
    olk_dataset_options options = reading_options(meeting);
    reading_use_format(&options, &plan->text);
    options.seq_len = given->seq_len;
    options.vocabulary = plan->model.vocabulary;
    options.seed = seed;
    options.shuffle = !given->no_shuffle;
    options.text_as_bytes = plan->model.reads_bytes;
    options.truncate = given->truncate;
    options.cache = given->cache ? given->cache : plan_has_out(plan) && !given->dry_run ? in_out.text : NULL;
    return olk_dataset_open((const char *const *)files->paths, files->count, &options, error);
}

olk_chat_info inputs_chat(const train_plan *plan) {
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    if (reading_describe(plan->data).conversations + reading_describe(plan->val_data).conversations > 0)
        olk_chat_describe(plan->text.chat, &info);
    return info;
}

olk_status inputs_open(train_plan *plan, olk_job *meeting, olk_error *error) {
    const train_options *options = &plan->options;
    if (open_format(plan, meeting, error) != OLK_OK)
        return error->kind;
    plan->data = open_files(plan, &options->data, options->seed, meeting, error);
    /* If --eval-tokens leaves rows out, the rest are a sample of all files, and the same under any --seed. */
    if (!plan->data || (options->val_data.count > 0 &&
                        !(plan->val_data = open_files(plan, &options->val_data, 0, meeting, error))))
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
