/* Sums down the columns of a matrix of terms, in a fixed order and without atomics: threads sum bands of rows
 * into scratch, and a second kernel sums the bands. */
#ifndef OLK_OPS_CUDA_COLUMN_SUM_CUH
#define OLK_OPS_CUDA_COLUMN_SUM_CUH

#include "ops/cuda/packet.cuh"

struct row_bands {
    static constexpr int64_t MIN_HEIGHT = 32, MAX_COUNT = 256;
    int64_t rows, columns, height, count;

    row_bands(int64_t all_rows, int64_t all_columns)
        : rows(all_rows), columns(all_columns),
          height(olk_clamp(divide_up(all_rows, MAX_COUNT), MIN_HEIGHT, INT64_MAX)),
          count(divide_up(all_rows, height)) {}

    size_t scratch_bytes() const {
        return count == 1 ? 0 : (size_t)(count * columns) * sizeof(float);
    }
};

template <class Packet>
struct matrix_terms {
    const void *matrix;

    __device__ typename Packet::values operator()(int64_t, int64_t index) const {
        return Packet::load(matrix, index);
    }
};

/* With one band, adds to `sums`. With more, sets a row of `sums` for each. */
template <class Packet, class Terms>
static __global__ void sum_bands_kernel(float *sums, Terms terms, row_bands bands) {
    for (int64_t i = Packet::grid_first(); i < bands.count * bands.columns; i += Packet::grid_step()) {
        int64_t first = i / bands.columns * bands.height, column = i % bands.columns;
        int64_t end = olk_clamp(first + bands.height, 0, bands.rows);
        typename Packet::values total = {};
        for (int64_t row = first; row < end; row++) {
            auto term = terms(row, row * bands.columns + column);
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                total[k] += term[k];
        }
        if (bands.count == 1)
            Packet::f32::add_to(sums, i, total);
        else
            Packet::f32::store(sums, i, total);
    }
}

/* Adds the columns of terms(row, row * columns + column) to `sums`, which must be aligned for the packet. */
template <class Packet, class Terms>
static olk_result sum_columns(olk_device *device, float *sums, Terms terms, row_bands bands, void *scratch) {
    float *partial = bands.count == 1 ? sums : static_cast<float *>(scratch);
    grid_shape shape = thread_each(bands.count * bands.columns / Packet::size);
    OLK_CUDA_TRY((run<sum_bands_kernel<Packet, Terms>>(device, shape, partial, terms, bands)));
    if (bands.count == 1)
        return OLK_DONE;

    using Column = packet<float, 1>;
    bands.rows = bands.height = bands.count;
    bands.count = 1;
    /* Named apart, since gcc 12 fails to instantiate it as a template argument here. */
    constexpr auto sum_partials = &sum_bands_kernel<Column, matrix_terms<Column>>;
    return run<sum_partials>(device, thread_each(bands.columns), sums, matrix_terms<Column>{partial}, bands);
}

#endif
