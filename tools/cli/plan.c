/* `oarlock plan`: flags around olk_trainer_plan, and a `train` command to paste for each layout. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/shell.h"
#include "tools/cli/common/trainer_front.h"
#include "util/gpu.h"
#include "util/json.h"

typedef struct plan_request {
    trainer_front front;
    int word_count;
    const char **words;
} plan_request;

/* Finds the trainer's option for a word such as --tp or --tp=2. */
static bool find_option(const char *word, olk_option_info *info) {
    size_t length = strcspn(word, "=");
    for (int i = 0; olk_trainer_option(i, info) == OLK_OK; i++) {
        short_text flag = flag_of(info->name);
        if (length == strlen(flag.text) && strncmp(word, flag.text, length) == 0)
            return true;
    }
    return false;
}

static bool has_flag(const long_text *flags, const char *option_name) {
    long_text padded = {""}, wanted = {""};
    text_append(&padded, " %s ", flags->text);
    text_append(&wanted, " %s ", flag_of(option_name).text);
    return strstr(padded.text, wanted.text) != NULL;
}

/* Train's command leaves out the planner's own flags, those that `resolved` gives again, and a GPU that train
 * will know by its name. */
static bool is_left_out(const olk_option_info *info, const long_text *resolved, const olk_trainer *trainer) {
    if (strcmp(info->name, "gpu") == 0)
        return gpu_is_known(olk_trainer_get(trainer, "gpu"));
    return info->actions == OLK_ACTION_PLAN || strcmp(info->name, "layout") == 0 ||
           has_flag(resolved, info->name);
}

/* How many words to leave out of train's command, from this one on. */
static int words_to_drop(const char *word, const long_text *resolved, const olk_trainer *trainer) {
    olk_option_info info = OLK_OPTION_INFO_INIT;
    if (strcmp(word, "--json") == 0)
        return 1;
    if (!find_option(word, &info) || !is_left_out(&info, resolved, trainer))
        return 0;
    return info.type == OLK_OPTION_BOOLEAN || strchr(word, '=') ? 1 : 2;
}

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* The flags for all that the planner has assumed or chosen. */
static long_text resolved_flags(const json_t *plan, const json_t *layout) {
    long_text flags = {""};
    text_append(&flags, "--device %s --dtype %s --seq-len %" PRId64 " --batch %" PRId64 " %s",
                text_of(plan, "device_kind"), text_of(plan, "dtype"), integer_in(plan, "seq_len"),
                integer_in(plan, "batch"), text_of(layout, "options"));
    return flags;
}

/* Text that the caller frees, or NULL. */
static char *command_for(const plan_request *request, const json_t *plan, const json_t *layout) {
    const olk_trainer *trainer = request->front.trainer;
    char *text = NULL;
    size_t bytes;
    FILE *to = open_memstream(&text, &bytes);
    if (!to)
        return NULL;
    long_text resolved = resolved_flags(plan, layout);
    shell_word word;
    fprintf(to, "mpirun -np %" PRId64 " --bind-to none %s train", integer_in(plan, "ranks"),
            shell_quote(program_invocation_name, &word));
    for (int i = 1; i < request->word_count;) {
        int dropped = words_to_drop(request->words[i], &resolved, trainer);
        if (dropped == 0)
            fprintf(to, " %s", shell_quote(request->words[i], &word));
        i += dropped > 0 ? dropped : 1;
    }
    fprintf(to, "%s %s", olk_trainer_get(trainer, "data") ? "" : " --data FILE", resolved.text);
    if (fclose(to) == 0)
        return text;
    free(text);
    return NULL;
}

/* Both printers return false if memory has run out. */

static bool print_commands(const plan_request *request, const json_t *plan) {
    const json_t *layouts = json_object_get(plan, "layouts");
    size_t shown = olk_min_size(json_array_size(layouts),
                                strtoull(olk_trainer_get(request->front.trainer, "top"), NULL, 10));
    if (shown > 0)
        console_result("%s", "");
    for (size_t i = 0; i < shown; i++) {
        char *command = command_for(request, plan, json_array_get(layouts, i));
        if (!command)
            return false;
        console_result("%3zu %s", i + 1, command);
        free(command);
    }
    return true;
}

/* Each layout gets its command in place of its options, and the remarks go to standard error. */
static bool print_json(const plan_request *request, json_t *plan) {
    const json_t *layouts = json_object_get(plan, "layouts");
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        json_t *layout = json_array_get(layouts, i);
        char *command = command_for(request, plan, layout);
        bool added = command && json_object_set_new(layout, "command", json_from_bytes(command)) == 0;
        free(command);
        if (!added)
            return false;
        json_object_del(layout, "options");
    }
    if (text_of(plan, "remedy"))
        console_note("oarlock: no layout fits: %s", text_of(plan, "remedy"));
    if (text_of(plan, "batch_hint"))
        console_note("%s", text_of(plan, "batch_hint"));
    json_object_del(plan, "device_kind");
    json_object_del(plan, "remedy");
    json_object_del(plan, "batch_hint");
    console_json(json_incref(plan));
    return true;
}

static exit_status make_plan(plan_request *request) {
    if (olk_trainer_plan(request->front.trainer) != OLK_OK)
        return front_status(&request->front);
    json_t *plan = front_details(&request->front);
    bool any_fits = json_array_size(json_object_get(plan, "layouts")) > 0;
    bool printed = false;
    if (plan && request->front.as_json)
        printed = print_json(request, plan);
    else if (plan)
        printed = print_commands(request, plan);
    if (!printed)
        console_note("oarlock: the host has no memory left for the result");
    json_decref(plan);
    return printed && any_fits ? STATUS_DONE : STATUS_JOB_FAILED;
}

exit_status plan_command(world place, int count, const char **words) {
    if (place.rank != 0)
        return STATUS_DONE;
    plan_request request = {.word_count = count, .words = words};
    front_open(&request.front);
    olk_trainer_set_number(request.front.trainer, "ranks", place.ranks);
    const option own[] = {front_json_option(&request.front)};
    const command_line line = {.usage = "oarlock plan --model DIR --ranks N [OPTION...]",
                               .action = OLK_ACTION_PLAN,
                               .own = own,
                               .own_count = COUNT_OF(own)};
    exit_status status = front_parse(&request.front, line, count, words) ? make_plan(&request) : STATUS_DONE;
    front_close(&request.front);
    return status;
}
