/* Writing the files that describe a model: its config, and those of its tokenizer and for generation. */
#ifndef OLK_MODELS_HF_DESCRIPTION_H
#define OLK_MODELS_HF_DESCRIPTION_H

#include "models/hf/source.h"

typedef struct olk_lm_description {
    const olk_lm_source *source;
    bool trained_on_bytes;
    const char *dtype; /* of the weights beside it, as torch names it; NULL leaves the config's */
    olk_progress progress;
} olk_lm_description;

/* Creates and syncs the files in a folder that has none of them. */
olk_status olk_lm_description_write(const olk_lm_description *description, const char *folder,
                                    olk_error *error);

/* Returns a copy of the config without the keys that only say how it was stored, or NULL if memory has run
 * out. The caller releases it. */
json_t *olk_lm_essential_config(const olk_lm_source *source);

#endif
