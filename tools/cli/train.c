/* `oarlock train`, `verify` and `eval`: flags and printing around olk_trainer (oarlock/trainer.h). */
#include <errno.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/shell.h"
#include "tools/cli/common/trainer_front.h"
#include "util/json.h"

#define USAGE(command) "[mpirun -np RANKS] oarlock " command " --data FILE... [OPTION...]"

/* The `generate` command that tries out the result, if the model reads text and has not got worse.
 * docs/guides/trainer.md describes the details of an action. */
static void print_generate_command(const trainer_front *front) {
    json_t *details = front_details(front);
    if (json_is_string(json_object_get(details, "prompt")) &&
        !json_is_true(json_object_get(details, "got_worse"))) {
        shell_word program, out;
        console_result("try it: %s generate --model=%s/model %s",
                       shell_quote(program_invocation_name, &program),
                       shell_quote(olk_trainer_get(front->trainer, "out"), &out),
                       json_has_text(details, "prompt", "chat") ? "--chat --prompt Hello" : "--prompt The");
    }
    json_decref(details);
}

exit_status train_command(world place, int count, const char **words) {
    (void)place;
    trainer_front front;
    front_open(&front);
    const command_line line = {.usage = USAGE("train"), .action = OLK_ACTION_TRAIN};
    exit_status status = STATUS_DONE;
    if (front_parse(&front, line, count, words)) {
        status = front_run(&front, olk_trainer_train);
        if (status == STATUS_DONE)
            print_generate_command(&front);
    }
    front_close(&front);
    return status;
}

exit_status verify_command(world place, int count, const char **words) {
    (void)place;
    trainer_front front;
    front_open(&front);
    const option own[] = {front_json_option(&front)};
    const command_line line = {
        .usage = USAGE("verify"), .action = OLK_ACTION_VERIFY, .own = own, .own_count = COUNT_OF(own)};
    exit_status status = STATUS_DONE;
    if (front_parse(&front, line, count, words)) {
        /* A dry run has no verdict to give as JSON. */
        if (strcmp(olk_trainer_get(front.trainer, "dry_run"), "true") == 0)
            front.as_json = false;
        status = front_run(&front, olk_trainer_verify);
    }
    front_close(&front);
    return status;
}

exit_status eval_command(world place, int count, const char **words) {
    (void)place;
    trainer_front front;
    front_open(&front);
    const option own[] = {
        front_json_option(&front),
        {"model", "DIR", "a Hugging Face folder", .group = "Model and data",
         .trainer = {.of = front.trainer, .name = "model"}},
    };
    const command_line line = {.usage = USAGE("eval --model DIR"),
                               .action = OLK_ACTION_EVALUATE,
                               .own = own,
                               .own_count = COUNT_OF(own)};
    exit_status status = STATUS_DONE;
    if (front_parse(&front, line, count, words))
        status = front_run(&front, olk_trainer_evaluate);
    front_close(&front);
    return status;
}
