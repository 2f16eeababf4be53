/* A file that a run appends to, and whose troubles never cost the run. What the disk does not take waits in
 * memory, up to a limit, and is written when it does. Trouble and loss are warned of. All take NULL. */
#ifndef OLK_TRAIN_METRICS_LOG_FILE_H
#define OLK_TRAIN_METRICS_LOG_FILE_H

#include <stddef.h>

/* How long a disk is waited for, where there is no later chance. */
#define DISK_PATIENCE_SECONDS 2

typedef struct log_file log_file;

typedef enum log_kind {
    LOG_OF_LINES, /* it is never left with half of a line */
    LOG_OF_BYTES
} log_kind;

/* The caller closes it. NULL, with a warning, if memory has run out.  */
log_file *log_file_open(const char *name, log_kind kind);

/* A record is kept whole or lost whole. NULL `bytes` count as a lost one. */
void log_file_add(log_file *log, const void *bytes, size_t size);

/* These try to write what is waiting, and the second to get it on disk too. */
void log_file_flush(log_file *log);
void log_file_sync(log_file *log);

/* It waits this long at most for a disk that is failing. */
void log_file_close(log_file *log, double seconds);

#endif
