/* What the tests of datasets share. Both functions fail the test, showing the error, unless all is well. */
#ifndef OLK_TESTS_IO_DATASETS_H
#define OLK_TESTS_IO_DATASETS_H

#include "tests/support/support.h"

olk_dataset *must_open_dataset(const char *const *paths, int count, olk_dataset_options options);
olk_dataset_info info_of(const olk_dataset *dataset);

#endif
