/* All that is particular to language models: the providers for Hugging Face folders and for files of text or
 * tokens, and two actions. Either provider works without the other. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_LANGUAGE_MODEL_H
#define OLK_TRAIN_LANGUAGE_MODEL_LANGUAGE_MODEL_H

#include "train/language_model/files/patterns.h"
#include "train/language_model/text_format.h"
#include "train/run.h"

/* What the two providers have opened. The half of a provider that is not in use stays zeroed. */
typedef struct language_inputs {
    olk_lm_source *source;
    olk_lm_info info;
    olk_lm *built; /* the model that was made last */

    text_format text;
    reading_progress reading;
    file_search data_search, val_search;
    olk_dataset *data;
    olk_dataset *val_data; /* NULL without validation files */
    bool is_migrated;      /* the run began under a version that read less: see migration.h */
    bool keeps_old_data;   /* and it still reads as that did, since a new run would refuse its files */

    olk_dataset_info tokenized; /* what action_tokenize has read */
} language_inputs;

extern const model_provider language_model_provider;
extern const data_provider token_data_provider;

void language_inputs_close(language_inputs *inputs);

/* Whether the run's model will have learned to read text as bytes. */
bool trains_on_bytes(const train_run *run);

/* They work as those of actions/actions.h do. */
olk_run_outcome action_export(train_run *run);
olk_run_outcome action_tokenize(train_run *run);

#endif
