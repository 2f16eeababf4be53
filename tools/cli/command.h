/* The subcommands of `oarlock`, and how they end. */
#ifndef OLK_TOOLS_CLI_COMMAND_H
#define OLK_TOOLS_CLI_COMMAND_H

#include "runtime/core/arithmetic.h"

typedef enum exit_status {
    STATUS_DONE = 0,
    STATUS_JOB_FAILED = 1,
    STATUS_BAD_INPUT = 2,
    STATUS_NO_VERDICT = 3,    /* `topo --check` found no fault, but could not check everything */
    STATUS_STOPPED_EARLY = 75 /* with a checkpoint */
} exit_status;

/* Where this process stands among those that were launched. */
typedef struct world {
    int rank;
    int ranks;
} world;

/* Every rank runs the subcommand, and gets the same status. words[0] is the subcommand's name. */
exit_status train_command(world place, int count, const char **words);
exit_status plan_command(world place, int count, const char **words);
exit_status eval_command(world place, int count, const char **words);
exit_status generate_command(world place, int count, const char **words);
exit_status tokenize_command(world place, int count, const char **words);
exit_status verify_command(world place, int count, const char **words);
exit_status bench_command(world place, int count, const char **words);
exit_status topo_command(world place, int count, const char **words);
exit_status report_command(world place, int count, const char **words); /* rank 0 alone works */
exit_status export_command(world place, int count,
                           const char **words); /* but rank 0 alone works, and may fail */

#endif
