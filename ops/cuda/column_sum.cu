#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/vector_access.cuh"

constexpr int MAX_WARPS = 16, MAX_THREADS = MAX_WARPS * WARP, LEAST_ROWS_A_WARP = 8;

/* This warp's share of a band's rows. It asks for several before it adds any, to keep the memory busy. */
template <class Packet>
static __device__ typename Packet::values sum_rows(const void *matrix, const row_bands &bands, int64_t band,
                                                   int64_t column) {
    constexpr int AT_ONCE = Packet::size == 1 ? 8 : 4;
    int64_t step = blockDim.x / WARP * bands.columns, end = bands.end_of(band) * bands.columns;
    int64_t i = (band * bands.height + threadIdx.x / WARP) * bands.columns + column;
    typename Packet::values total = {};
    NO_UNROLL
    for (; i + (AT_ONCE - 1) * step < end; i += AT_ONCE * step) {
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            total += Packet::load(matrix, i + k * step);
    }
    NO_UNROLL
    for (; i < end; i += step)
        total += Packet::load(matrix, i);
    return total;
}

/* A block takes a strip of a band, a packet to a lane. With one band it adds to `sums`, and with more it sets
 * the band's row of `sums`. */
template <class Packet>
static __global__ void __launch_bounds__(MAX_THREADS, 2)
    sum_bands_kernel(float *sums, const void *matrix, row_bands bands, int64_t strips) {
    __shared__ typename Packet::values of_thread[MAX_THREADS];
    for (int64_t piece = blockIdx.x; piece < bands.count * strips; piece += gridDim.x) {
        int64_t band = piece / strips, column = (piece % strips * WARP + lane_index()) * Packet::size;
        if (column < bands.columns)
            of_thread[threadIdx.x] = sum_rows<Packet>(matrix, bands, band, column);
        __syncthreads();
        if (column < bands.columns && threadIdx.x < WARP) {
            typename Packet::values total = {};
            for (unsigned thread = threadIdx.x; thread < blockDim.x; thread += WARP)
                total += of_thread[thread];
            if (bands.count == 1)
                Packet::f32::add_to(sums, column, total);
            else
                Packet::f32::store(sums, band * bands.columns + column, total);
        }
        __syncthreads();
    }
}

template <class Packet>
static olk_result sum_bands(olk_device *device, float *sums, const void *matrix, row_bands bands) {
    int64_t strips = divide_up(bands.columns, WARP * Packet::size);
    int warps = (int)olk_clamp(bands.rows / LEAST_ROWS_A_WARP, 1, MAX_WARPS);
    return run<sum_bands_kernel<Packet>>(device, {bands.count * strips, warps * WARP}, sums, matrix, bands,
                                         strips);
}

olk_result olk_cuda_add_band_sums(olk_device *device, float *sums, const float *band_sums, row_bands bands) {
    return sum_bands<packet<float, 1>>(device, sums, band_sums, row_bands(bands.count, bands.columns, 1, 1));
}

static row_bands bands_of(const olk_column_sum_args *args) {
    constexpr int MAX_BANDS = 256, LEAST_HEIGHT = MAX_WARPS * LEAST_ROWS_A_WARP;
    return {args->rows, args->columns, LEAST_HEIGHT, MAX_BANDS};
}

size_t olk_cuda_column_sum_scratch(const olk_device *, const olk_column_sum_args *args) {
    row_bands bands = bands_of(args);
    return bands.count == 1 ? 0 : (size_t)(bands.count * bands.columns) * sizeof(float);
}

olk_result olk_cuda_column_sum(olk_device *device, const olk_column_sum_args *args, void *scratch) {
    row_bands bands = bands_of(args);
    float *band_sums = bands.count == 1 ? args->sums : static_cast<float *>(scratch);
    OLK_CUDA_TRY(with_packet(args->dtype, {band_sums, args->input}, {args->columns}, [&](auto chosen) {
        return sum_bands<decltype(chosen)>(device, band_sums, args->input, bands);
    }));
    return bands.count == 1 ? OLK_DONE : olk_cuda_add_band_sums(device, args->sums, band_sums, bands);
}
