/* A row as people can read it. */
#ifndef OLK_TOOLS_DATA_PREVIEW_H
#define OLK_TOOLS_DATA_PREVIEW_H

#include "tools/train/plan.h"

/* Prints the run's first row, with its targets marked. Local. */
olk_status preview_print(const train_plan *plan, olk_error *error);

#endif
