/* Sums the columns of a matrix in a fixed order and without atomics. Blocks sum bands of rows into scratch,
 * and a second launch sums the bands. */
#ifndef OLK_OPS_CUDA_COLUMN_SUM_CUH
#define OLK_OPS_CUDA_COLUMN_SUM_CUH

#include "ops/cuda/grid.cuh"

struct row_bands {
    int64_t rows, columns, height, count;

    row_bands(int64_t all_rows, int64_t all_columns, int64_t min_height, int64_t max_bands)
        : rows(all_rows), columns(all_columns),
          height(olk_clamp(olk_divide_up(all_rows, max_bands), min_height, INT64_MAX)),
          count(olk_divide_up(all_rows, height)) {}

    __device__ int64_t end_of(int64_t band) const {
        return olk_clamp((band + 1) * height, 0, rows);
    }
};

/* Adds `band_sums`, which has a row for each band, to `sums`. */
olk_result olk_cuda_add_band_sums(olk_device *device, float *sums, const float *band_sums, row_bands bands);

#endif
