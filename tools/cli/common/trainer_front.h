/* What the subcommands that are users of olk_trainer share: flags from its table of options, and printing
 * what it says. */
#ifndef OLK_TOOLS_CLI_COMMON_TRAINER_FRONT_H
#define OLK_TOOLS_CLI_COMMON_TRAINER_FRONT_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/cli/command.h"
#include "tools/cli/common/option_parser.h"
#include "tools/cli/common/progress.h"

typedef struct trainer_front {
    olk_trainer *trainer;
    bool as_json; /* the action's details are printed in place of its result lines */
    progress_display progress;
} trainer_front;

/* Creates the trainer, whose events it prints. `front` must stay where it is until it is closed. */
void front_open(trainer_front *front);
void front_close(trainer_front *front);

/* The row of --json. */
option front_json_option(trainer_front *front);

typedef struct command_line {
    const char *usage;
    olk_action action; /* whose options become flags */
    const option *own; /* the subcommand's own rows, which come first */
    int own_count;
    bool is_short; /* the help has too few flags to need headings */
} command_line;

/* Reads the words into the trainer's options. Returns false if it has printed the help instead. A bad word
 * does not stop this rank here: it fails the action, on all ranks together. */
bool front_parse(trainer_front *front, command_line line, int count, const char **words);

/* Runs an action, prints its details if they were asked for, and returns the exit status. */
exit_status front_run(trainer_front *front, olk_status (*action)(olk_trainer *trainer));

/* The last action's exit status, and its details, which the caller releases and which may be NULL. */
exit_status front_status(const trainer_front *front);
json_t *front_details(const trainer_front *front);

#endif
