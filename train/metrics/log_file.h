/* A file that a run appends to, and whose troubles never cost the run. What the disk does not take waits in
 * memory, up to a limit, and is written when it does. Trouble and loss are warned of. All take NULL. */
#ifndef OLK_TOOLS_CLI_TRAIN_LOG_FILE_H
#define OLK_TOOLS_CLI_TRAIN_LOG_FILE_H

#include <stdbool.h>
#include <stddef.h>

/* How long a disk is waited for, where there is no later chance. */
#define DISK_PATIENCE_SECONDS 2

typedef struct log_file log_file;

/* The caller closes it. NULL, with a warning, if memory has run out. A file that `has_lines` is never left
 * with half of one. */
log_file *log_file_open(const char *name, bool has_lines);

/* A record is kept whole or lost whole. NULL `bytes` count as a lost one. */
void log_file_add(log_file *log, const void *bytes, size_t size);

/* These try to write what is waiting, and the second to get it on disk too. */
void log_file_flush(log_file *log);
void log_file_sync(log_file *log);

/* If it is `patient`, it waits a moment for a disk that is failing. */
void log_file_close(log_file *log, bool patient);

#endif
