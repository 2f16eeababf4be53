/* A plan's --data and --val-data. */
#ifndef OLK_TOOLS_CLI_TRAIN_INPUTS_H
#define OLK_TOOLS_CLI_TRAIN_INPUTS_H

#include "tools/cli/train/lock.h"
#include "tools/cli/train/plan.h"

/* Replaces the words of those options by the files that they name. Local. */
olk_status inputs_find(train_plan *plan, olk_job *meeting, olk_error *error);

/* Opens them, once the model is open. Collective, as plan_open is. */
olk_status inputs_open(train_plan *plan, olk_job *meeting, olk_error *error);

/* The two steps of opening either. The options may point to `cache_in_out`. The second is collective, and
 * sets `data` to a dataset or NULL, which the caller closes even after a failure. */
olk_dataset_options inputs_dataset_options(const train_plan *plan, olk_job *meeting, olk_path *cache_in_out);
olk_status inputs_open_files(olk_dataset **data, const path_list *files, const olk_dataset_options *options,
                             olk_error *error);

/* Says which files and tokens the run does not read. Local. */
void inputs_print_unread(const train_plan *plan);

/* The chat format, if any of the data is in it; or else all zero. Local. */
olk_chat_info inputs_chat(const train_plan *plan);

#endif
