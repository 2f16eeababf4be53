/* What the fuzz targets of data files share. */
#ifndef OLK_TESTS_FUZZ_DATA_H
#define OLK_TESTS_FUZZ_DATA_H

#include "oarlock/dataset.h"
#include "tests/fuzz/harness.h"

/* Options for short sequences, with the toy tokenizer and a chat format chosen by `variant`. */
olk_dataset_options fuzz_data_options(unsigned variant);

/* Opens a file, and requires a refusal with a message, or sequences that agree with the dataset's counts. */
void fuzz_read_dataset(const char *path, olk_dataset_options options);

#endif
