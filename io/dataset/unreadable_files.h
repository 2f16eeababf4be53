/* Listing all of a dataset's files that cannot be read, so that a folder of many files can be fixed in one
 * attempt. */
#ifndef OLK_IO_DATASET_UNREADABLE_FILES_H
#define OLK_IO_DATASET_UNREADABLE_FILES_H

#include "oarlock/dataset.h"

/* If `error` is about a file's content, this adds the other files that would be refused, judging each by its
 * start, and a pattern that avoids them. It returns the error's kind, and is not collective. */
olk_status olk_list_unreadable_files(const olk_dataset_options *options, const char *const *paths, int count,
                                     olk_error *error);

#endif
