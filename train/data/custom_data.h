/* The data provider for an olk_batch_source: samples that the caller reads. */
#ifndef OLK_TRAIN_DATA_CUSTOM_DATA_H
#define OLK_TRAIN_DATA_CUSTOM_DATA_H

#include "train/run.h"

extern const data_provider custom_data_provider;

/* Refuses a source that cannot be read from. */
olk_status custom_data_check(const olk_batch_source *source, olk_error *error);

/* Fills run->data and run->val_data at once, so that the model can look at their fields as it opens. */
void custom_data_attach(train_run *run);

/* Whether the caller has given training data of either kind. */
bool data_is_given(const train_run *run);

#endif
