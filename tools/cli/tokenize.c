/* `oarlock tokenize`: flags around olk_trainer_tokenize. */
#include "tools/cli/common/trainer_front.h"

exit_status tokenize_command(world place, int count, const char **words) {
    (void)place;
    trainer_front front;
    front_open(&front);
    const option own[] = {
        {"model", "DIR", "a folder that has a tokenizer.json, or that file",
         .trainer = {.of = front.trainer, .name = "model"}},
        {"data", "FILE", "text in UTF-8; no special tokens are added to it",
         .trainer = {.of = front.trainer, .name = "data", .is_list = true}},
        {"out", "FILE.npy", "for the ids; all ranks must see its folder",
         .trainer = {.of = front.trainer, .name = "out"}},
    };
    const command_line line = {
        .usage = "[mpirun -np RANKS] oarlock tokenize --model DIR --data FILE --out FILE.npy",
        .action = OLK_ACTION_TOKENIZE,
        .own = own,
        .own_count = COUNT_OF(own),
        .is_short = true};
    exit_status status = STATUS_DONE;
    if (front_parse(&front, line, count, words))
        status = front_run(&front, olk_trainer_tokenize);
    front_close(&front);
    return status;
}
