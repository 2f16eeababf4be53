/* Making a folder's entries outlast a power cut. */
#ifndef OLK_RUNTIME_FOLDER_H
#define OLK_RUNTIME_FOLDER_H

#include "oarlock/error.h"

olk_status olk_folder_sync(const char *path, olk_error *error);

#endif
