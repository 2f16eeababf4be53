/* All the files of a dataset that cannot be read, so that a tree of many takes one attempt to mend. */
#ifndef OLK_IO_DATASET_UNREADABLE_FILES_H
#define OLK_IO_DATASET_UNREADABLE_FILES_H

#include "oarlock/dataset.h"

/* If `error` is about a file's content, adds to it the files that are refused too, judging each by its start,
 * and a pattern that avoids them. Returns the error's kind. Local. */
olk_status olk_list_refused_files(const olk_dataset_options *options, const char *const *paths, int count,
                                  olk_error *error);

#endif
