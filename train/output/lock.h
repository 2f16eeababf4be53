/* Creating a run's output folder, and keeping a second job out of it. */
#ifndef OLK_TOOLS_CLI_TRAIN_LOCK_H
#define OLK_TOOLS_CLI_TRAIN_LOCK_H

#include "util/clock.h"
#include "util/files.h"
#include "util/run_files.h"

olk_status make_folders(const char *folder, olk_error *error);
olk_status lock_folder(const char *folder, bool create, olk_job *job, int *descriptor, olk_error *error);

#endif
