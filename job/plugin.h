/* Loads the cuda back end, which is a plug-in, and finds out whether this rank has a GPU for it. */
#ifndef OLK_JOB_PLUGIN_H
#define OLK_JOB_PLUGIN_H

#include "ops/kernels/backend.h"
#include "runtime/core/call.h"

/* Returns the back end whether or not there is a GPU, or NULL with `error`. */
const olk_backend *olk_load_plugin(olk_error *error);

/* Returns the back end if this rank sees a GPU, and sets `gpus` to how many it sees. Otherwise it returns
 * NULL, and says why in `absence`. A GPU that is present but unusable is also the job's error. */
const olk_backend *olk_find_gpus(const olk_call *call, int *gpus, olk_error *absence);

#endif
