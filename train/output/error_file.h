/* error.json: the error that ended a run. */
#ifndef OLK_TRAIN_OUTPUT_ERROR_FILE_H
#define OLK_TRAIN_OUTPUT_ERROR_FILE_H

#include "oarlock.h"

/* It fails with the code EEXIST rather than replace a file that another rank has written. Local. */
olk_status error_file_write(const char *path, const olk_error *failure, olk_error *error);

#endif
