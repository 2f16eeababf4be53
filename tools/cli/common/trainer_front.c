#include "tools/cli/common/trainer_front.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/fs/path.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "tools/cli/common/shell.h"
#include "util/values.h"

/* Printing. */

/* A path as a word that is not taken for an option. */
static const char *quote_path(const char *name, olk_path *relative, shell_word *word) {
    *relative = olk_path_in(".", "%s", name);
    return shell_quote(name[0] == '-' ? relative->text : name, word);
}

static void print_export_command(const olk_event *best) {
    const char *dtype = olk_trainer_get(best->trainer, "export_dtype");
    olk_path target = olk_path_in(olk_trainer_get(best->trainer, "out"), "model-step-%" PRId64, best->step);
    olk_path relative[2];
    shell_word words[3];
    bool has_dtype = strcmp(dtype, "f32") != 0;
    console_result("export it: %s export %s --out %s%s%s", shell_quote(program_invocation_name, &words[0]),
                   quote_path(best->path, &relative[0], &words[1]),
                   quote_path(target.text, &relative[1], &words[2]), has_dtype ? " --export-dtype " : "",
                   has_dtype ? dtype : "");
}

static void print_message(const trainer_front *front, const olk_event *event) {
    static const char *const prefixes[] = {[OLK_LEVEL_INFO] = "",
                                           [OLK_LEVEL_NOTE] = "note: ",
                                           [OLK_LEVEL_WARNING] = "warning: ",
                                           [OLK_LEVEL_ERROR] = "oarlock: "};
    if (event->level != OLK_LEVEL_RESULT) {
        console_note_from_this_rank("%s%s", prefixes[event->level], event->text);
    } else if (!front->as_json) {
        console_result("%s", event->text);
        /* Only the line that names a best checkpoint has a path. */
        if (event->path)
            print_export_command(event);
    }
}

static void print_event(const olk_event *event, void *context) {
    trainer_front *front = context;
    switch (event->kind) {
    case OLK_EVENT_MESSAGE:
        print_message(front, event);
        break;
    case OLK_EVENT_START:
        front->progress = progress_start(olk_trainer_get(event->trainer, "progress"), event->steps);
        break;
    case OLK_EVENT_STEP:
        progress_step(&front->progress, event->step, event->loss, event->tokens_per_s);
        break;
    case OLK_EVENT_FAILURE:
        exit_if_fatal(event->error);
        break;
    default:
        break;
    }
}

void front_open(trainer_front *front) {
    olk_trainer_setup setup = OLK_TRAINER_SETUP_INIT;
    setup.owns_process = true;
    setup.spells_flags = true;
    olk_error error;
    *front = (trainer_front){.trainer = olk_trainer_create(&setup, &error)};
    if (!front->trainer) {
        console_note_from_this_rank("oarlock: %s", error.message);
        exit(STATUS_JOB_FAILED);
    }
    olk_trainer_set_callback(front->trainer, print_event, front);
}

void front_close(trainer_front *front) {
    olk_trainer_destroy(front->trainer);
}

/* Flags. */

option front_json_option(trainer_front *front) {
    return (option){"json", NULL, "print the result as one JSON object", .flag = &front->as_json};
}

/* The flag and the help that are made for one of the trainer's options. */
typedef struct flag_texts {
    short_text flag;
    long_text help;
} flag_texts;

/* A boolean that is true by default becomes a flag that turns it off, such as --no-shuffle. */
static option flag_for(olk_trainer *trainer, const olk_option_info *info, flag_texts *texts) {
    bool is_boolean = info->type == OLK_OPTION_BOOLEAN;
    bool negates = is_boolean && info->default_value && strcmp(info->default_value, "true") == 0;
    snprintf(texts->flag.text, sizeof texts->flag.text, "%s%.40s", negates ? "no-" : "",
             flag_of(info->name).text + strlen("--"));
    text_append(&texts->help, "%s%s", negates ? "do not " : "", info->help);
    option row = {texts->flag.text, info->value_name, texts->help.text, .group = info->group,
                  .trainer = {.of = trainer, .name = info->name, .is_list = info->type == OLK_OPTION_FILES}};
    if (is_boolean)
        row.trainer.flag_value = negates ? "false" : "true";
    return row;
}

static int count_trainer_options(void) {
    olk_option_info info = OLK_OPTION_INFO_INIT;
    int count = 0;
    while (olk_trainer_option(count, &info) == OLK_OK)
        count++;
    return count;
}

static bool has_own_row(command_line line, const char *name) {
    for (int i = 0; i < line.own_count; i++)
        if (line.own[i].trainer.name && strcmp(line.own[i].trainer.name, name) == 0)
            return true;
    return false;
}

/* Fills `rows` with the subcommand's own and then the action's, and returns their count. */
static int list_rows(trainer_front *front, command_line line, option *rows, flag_texts *texts) {
    int used = 0;
    for (; used < line.own_count; used++)
        rows[used] = line.own[used];
    olk_option_info info = OLK_OPTION_INFO_INIT;
    for (int i = 0; olk_trainer_option(i, &info) == OLK_OK; i++) {
        if (line.is_short)
            info.group = NULL;
        if (info.actions & line.action && !has_own_row(line, info.name))
            rows[used++] = flag_for(front->trainer, &info, &texts[i]);
    }
    return used;
}

bool front_parse(trainer_front *front, command_line line, int count, const char **words) {
    int most = line.own_count + count_trainer_options();
    option *rows = calloc(most + 1, sizeof *rows);
    flag_texts *texts = calloc(most + 1, sizeof *texts);
    olk_error error;
    olk_status status;
    bool helped = false;
    if (rows && texts)
        status = options_parse(rows, list_rows(front, line, rows, texts), line.usage, count, words, &helped,
                               &error);
    else
        status = olk_error_no_host_memory(&error);
    if (status != OLK_OK)
        olk_trainer_raise(front->trainer, &error);
    free(texts);
    free(rows);
    return !helped;
}

/* Results. */

static olk_trainer_info last_result(const trainer_front *front) {
    olk_trainer_info info = OLK_TRAINER_INFO_INIT;
    olk_trainer_describe(front->trainer, &info);
    return info;
}

exit_status front_status(const trainer_front *front) {
    static const exit_status statuses[] = {[OLK_RUN_FINISHED] = STATUS_DONE,
                                           [OLK_RUN_STOPPED] = STATUS_STOPPED_EARLY,
                                           [OLK_RUN_REFUSED] = STATUS_BAD_INPUT,
                                           [OLK_RUN_FAILED] = STATUS_JOB_FAILED};
    return statuses[last_result(front).outcome];
}

json_t *front_details(const trainer_front *front) {
    const char *text = last_result(front).json;
    return text ? json_loads(text, 0, NULL) : NULL;
}

exit_status front_run(trainer_front *front, olk_status (*action)(olk_trainer *trainer)) {
    action(front->trainer);
    if (front->as_json && last_result(front).json)
        console_json(front_details(front));
    return front_status(front);
}
