/* Tracking which file calls this process's threads are in, so that a watchdog can tell a slow disk from a
 * hung rank. olk_io_begin and olk_io_end mark a call, and io_wrappers.c puts them around all of Oarlock's
 * own. */
#ifndef OLK_RUNTIME_FS_IO_WATCH_H
#define OLK_RUNTIME_FS_IO_WATCH_H

#include "oarlock/error.h"

/* One watcher's view, on its own clock. It starts as zeros. */
typedef struct olk_io_watch {
    uint64_t finished; /* calls so far */
    uint64_t oldest;   /* the stamp of the open call that has been silent longest; 0 if none is open */
    double finished_at, oldest_since;
} olk_io_watch;

void olk_io_watch_update(olk_io_watch *watch, double now);

/* Whether a call is open, or one has finished in the last `seconds`. */
bool olk_io_watch_is_active(const olk_io_watch *watch, double now, double seconds);

/* Fills `error` and returns true if a call has been silent for `limit` seconds. A process that is `alone`
 * keeps no other rank waiting, and may therefore wait for a pipe or a terminal for ever. */
bool olk_io_watch_is_stuck(const olk_io_watch *watch, double now, double limit, bool alone, olk_error *error);

/* Restarts the limit of the calling thread's open calls, which are long but advancing. */
void olk_io_renew(void);

/* While this is set, the calling thread's finished calls do not count as progress. It is for periodic calls,
 * which would go on in a job that has hung. */
void olk_io_set_routine(bool routine);

#endif
