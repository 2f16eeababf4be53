/* Which files of --data are not those that a checkpoint's run read. */
#ifndef OLK_TOOLS_CLI_TRAIN_DATA_CHANGES_H
#define OLK_TOOLS_CLI_TRAIN_DATA_CHANGES_H

#include "tools/cli/train/plan.h"
#include "util/values.h"

/* Adds a short hash of each file to a checkpoint's state. Returns false if memory has run out. */
bool data_changes_record(json_t *state, const train_plan *plan);

/* Adds lines, as position_refuse takes them, for data that differs from that of the checkpoint in `folder`.
 */
void data_changes_describe(long_text *to, const json_t *state, const char *folder, const train_plan *plan);

#endif
