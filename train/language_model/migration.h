/* Going on with a run that began before every token was read. That version left out what a stream had after
 * its whole sequences, gave ** no meaning, read a file as often as it was named, validation data too, kept
 * line ends, and ignored the keys beside a record's form. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_MIGRATION_H
#define OLK_TRAIN_LANGUAGE_MODEL_MIGRATION_H

#include "train/run.h"

/* The "data_version" among a run's settings, which stays that of its start. */
enum {
    FIRST_DATA_VERSION = 1,
    DATA_VERSION = 2
};

/* Sets run->lm->is_migrated if the output folder has such a run. Unless `batch` is given, that run's is kept,
 * since the default follows the count of sequences. Local. */
void migration_recall(train_run *run);

/* These two are for a migrated run whose files a new run would refuse. They replace the run's files, and
 * then its datasets, by those of that version. The first is local, and the second collective. */
olk_status migration_keep_files(train_run *run, olk_error *error);
olk_status migration_keep_data(train_run *run, olk_job *preflight, olk_error *error);

/* Rewrites a checkpoint's state of that version in terms of the run's data. It leaves any other as it is,
 * and one of other data too. Collective, and the caller raises a failure. */
olk_status migration_update_state(json_t *state, train_run *run, olk_job *job, olk_error *error);

#endif
