/* What a run says about its files of text, records or tokens. All of this is local. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_DATA_SUMMARY_H
#define OLK_TRAIN_LANGUAGE_MODEL_DATA_SUMMARY_H

#include "train/run.h"

/* The summary's lines about the training data, the validation data and the chat format. */
void data_summary_log(const train_run *run);

/* Says which files and tokens the run does not read, and what reading the rest has changed. */
void data_summary_warn(const train_run *run);

/* Says what reading the data of the option or file `name` changed, masked, dropped and left unused. */
void data_summary_warn_of_reading(const char *name, const olk_dataset_info *info);

#endif
