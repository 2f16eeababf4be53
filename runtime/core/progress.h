/* Long-running work that takes an olk_progress calls this, so that no timeout takes it for a hang. */
#ifndef OLK_RUNTIME_CORE_PROGRESS_H
#define OLK_RUNTIME_CORE_PROGRESS_H

#include "oarlock/base.h"
#include "runtime/fs/io_watch.h"

static inline void olk_progress_report(olk_progress progress) {
    olk_io_renew();
    if (progress.report)
        progress.report(progress.context);
}

#endif
