/* The parts of the provider for the files of `data` and `val_data` that its neighbours use. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_TOKEN_DATA_H
#define OLK_TRAIN_LANGUAGE_MODEL_TOKEN_DATA_H

#include "runtime/fs/path.h"
#include "train/run.h"

/* The two steps of opening either. The options may point to `cache_in_out`. The second is collective, and
 * sets `data` to a dataset or NULL, which the caller closes even after a failure. */
olk_dataset_options token_data_options(const train_run *run, olk_job *preflight, olk_path *cache_in_out);
olk_status token_data_open_files(const train_run *run, olk_dataset **data, const path_list *files,
                                 const olk_dataset_options *options, olk_error *error);

/* The chat format, if any of the data is in it; or else all zero. Local. */
olk_chat_info token_data_chat(const train_run *run);

#endif
