/* The CUDA kernel for column sums, which are the gradients of biases and of norm weights. See
 * column_sum.cuh. */
#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/vector_access.cuh"

constexpr int MAX_WARPS = 16, MAX_THREADS = MAX_WARPS * WARP, MIN_ROWS_PER_WARP = 8;

/* Sums this warp's share of a band's rows. It issues several loads before it adds any, to hide the memory
 * latency. */
template <class Vec>
static __device__ typename Vec::values sum_rows(const void *matrix, const row_bands &bands, int64_t band,
                                                int64_t column) {
    constexpr int AT_ONCE = Vec::size == 1 ? 8 : 4;
    int64_t step = blockDim.x / WARP * bands.columns, end = bands.end_of(band) * bands.columns;
    int64_t i = (band * bands.height + threadIdx.x / WARP) * bands.columns + column;
    typename Vec::values total = {};
    NO_UNROLL
    for (; i + (AT_ONCE - 1) * step < end; i += AT_ONCE * step) {
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            total += Vec::load(matrix, i + k * step);
    }
    NO_UNROLL
    for (; i < end; i += step)
        total += Vec::load(matrix, i);
    return total;
}

/* A block sums one strip of columns in one band, with one vector for each lane. If there is one band, the
 * block adds to `sums`. Otherwise it sets that band's row of `sums`. */
template <class Vec>
static __global__ void __launch_bounds__(MAX_THREADS, 2)
    sum_bands_kernel(float *sums, const void *matrix, row_bands bands, int64_t strips) {
    __shared__ typename Vec::values of_thread[MAX_THREADS];
    for (int64_t tile = blockIdx.x; tile < bands.count * strips; tile += gridDim.x) {
        int64_t band = tile / strips, column = (tile % strips * WARP + lane_index()) * Vec::size;
        if (column < bands.columns)
            of_thread[threadIdx.x] = sum_rows<Vec>(matrix, bands, band, column);
        __syncthreads();
        if (column < bands.columns && threadIdx.x < WARP) {
            typename Vec::values total = {};
            for (unsigned thread = threadIdx.x; thread < blockDim.x; thread += WARP)
                total += of_thread[thread];
            if (bands.count == 1)
                Vec::f32::add_to(sums, column, total);
            else
                Vec::f32::store(sums, band * bands.columns + column, total);
        }
        __syncthreads();
    }
}

template <class Vec>
static olk_result sum_bands(olk_device *device, float *sums, const void *matrix, row_bands bands) {
    int64_t strips = olk_divide_up(bands.columns, WARP * Vec::size);
    int warps = (int)olk_clamp(bands.rows / MIN_ROWS_PER_WARP, 1, MAX_WARPS);
    return run<sum_bands_kernel<Vec>>(device, {bands.count * strips, warps * WARP}, sums, matrix, bands,
                                      strips);
}

olk_result olk_cuda_add_band_sums(olk_device *device, float *sums, const float *band_sums, row_bands bands) {
    return sum_bands<vector_access<float, 1>>(device, sums, band_sums,
                                              row_bands(bands.count, bands.columns, 1, 1));
}

static row_bands bands_of(const olk_column_sum_args *args) {
    constexpr int MAX_BANDS = 256, MIN_HEIGHT = MAX_WARPS * MIN_ROWS_PER_WARP;
    return {args->rows, args->columns, MIN_HEIGHT, MAX_BANDS};
}

size_t olk_cuda_column_sum_scratch(const olk_device *, const olk_column_sum_args *args) {
    row_bands bands = bands_of(args);
    return bands.count == 1 ? 0 : (size_t)(bands.count * bands.columns) * sizeof(float);
}

olk_result olk_cuda_column_sum(olk_device *device, const olk_column_sum_args *args, void *scratch) {
    row_bands bands = bands_of(args);
    float *band_sums = bands.count == 1 ? args->sums : static_cast<float *>(scratch);
    OLK_CUDA_TRY(with_widest_vector(args->dtype, {band_sums, args->input}, {args->columns}, [&](auto chosen) {
        return sum_bands<decltype(chosen)>(device, band_sums, args->input, bands);
    }));
    return bands.count == 1 ? OLK_DONE : olk_cuda_add_band_sums(device, args->sums, band_sums, bands);
}
