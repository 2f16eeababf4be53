/* `oarlock export`: flags around olk_trainer_export. */
#include <stdlib.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/trainer_front.h"

static exit_status export(trainer_front *front, world place, const char *checkpoint, const char *out) {
    const olk_error *bad_flag = olk_trainer_error(front->trainer);
    if (bad_flag || !checkpoint || !out) {
        console_note("oarlock: %s", bad_flag ? bad_flag->message
                                             : "export needs a checkpoint and --out, as in: oarlock export "
                                               "out/checkpoints/step-100 --out model");
        return STATUS_BAD_INPUT;
    }
    olk_trainer_set(front->trainer, "checkpoint", checkpoint);
    olk_trainer_set(front->trainer, "out", out);
    return place.rank == 0 ? front_run(front, olk_trainer_export) : STATUS_DONE;
}

exit_status export_command(world place, int count, const char **words) {
    trainer_front front;
    front_open(&front);
    char *checkpoint = NULL, *out = NULL;
    const option own[] = {
        {"checkpoint", "DIR", "a checkpoint, or a run's --out for its newest; it needs no flag",
         .path = &checkpoint, .takes_bare_word = true, .trainer.name = "checkpoint"},
        {"out", "DIR", "the Hugging Face folder to write", .path = &out, .trainer.name = "out"},
    };
    const command_line line = {.usage = "oarlock export CHECKPOINT --out DIR",
                               .action = OLK_ACTION_EXPORT,
                               .own = own,
                               .own_count = COUNT_OF(own),
                               .is_short = true};
    exit_status status = STATUS_DONE;
    if (front_parse(&front, line, count, words))
        status = export(&front, place, checkpoint, out);
    free(checkpoint);
    free(out);
    front_close(&front);
    return status;
}
