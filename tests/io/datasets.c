#include "tests/io/datasets.h"

olk_dataset *must_open_dataset(const char *const *paths, int count, olk_dataset_options options) {
    olk_error error;
    olk_dataset *dataset = olk_dataset_open(paths, count, &options, &error);
    if (!dataset)
        fail_msg("%s", error.message);
    return dataset;
}

olk_dataset_info info_of(const olk_dataset *dataset) {
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    assert_int_equal(olk_dataset_describe(dataset, &info), OLK_OK);
    return info;
}
