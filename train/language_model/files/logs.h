/* Oarlock's logs and traces, which lie wherever the user has sent them. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_FILES_LOGS_H
#define OLK_TRAIN_LANGUAGE_MODEL_FILES_LOGS_H

#include <stdbool.h>

/* Whether the file takes this command's output, or holds an earlier one's. */
bool is_log(const char *name);

#endif
