/* Writing a model in a staging folder, the stage, and moving it to its target once it is complete. */
#ifndef OLK_MODELS_EXPORT_STAGING_H
#define OLK_MODELS_EXPORT_STAGING_H

#include "models/export/ownership.h"

typedef struct olk_staging {
    const char *given;           /* the folder, as the caller named it */
    const olk_lm_source *source; /* of the new model */
    const char *kept_name;       /* as for olk_lm_save_keeping, or NULL */
    bool keeps_weights; /* with no kept_name: intact weights go to previous-N; set until the commit */

    /* The caller sets the members above, and zeroes those below. */
    olk_path target; /* where its links lead */
    bool is_link;
    olk_path fresh; /* where to write */
    olk_model_files found;
    int lock;
} olk_staging;

/* Checks the target, and makes the folder to write in, in place of one that an interrupted export left. After
 * a success the caller commits or discards. */
olk_status olk_staging_begin(olk_staging *staging, olk_error *error);

/* Moves the model to the target. If it is complete and cannot go there, the message says where it is. */
olk_status olk_staging_commit(olk_staging *staging, olk_error *error);

/* Removes what was written. */
void olk_staging_discard(olk_staging *staging);

#endif
