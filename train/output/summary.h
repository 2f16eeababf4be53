/* What a run prints before its first step. All are local. */
#ifndef OLK_TOOLS_CLI_TRAIN_SUMMARY_H
#define OLK_TOOLS_CLI_TRAIN_SUMMARY_H

#include "tools/cli/train/session.h"

/* The model, the data and the recipe. */
void summary_print_plan(const train_plan *plan);

/* The one rank that `verify` compares with. */
void summary_print_reference(const train_plan *plan);

/* The machine, the layout and all warnings. A dry run's session has only a job. */
void summary_print_session(const train_plan *plan, const train_session *session);

#endif
