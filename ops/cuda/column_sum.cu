#include "ops/cuda/column_sum.cuh"

size_t olk_cuda_column_sum_scratch(const olk_device *, const olk_column_sum_args *args) {
    return row_bands(args->rows, args->columns).scratch_bytes();
}

olk_result olk_cuda_column_sum(olk_device *device, const olk_column_sum_args *args, void *scratch) {
    return with_packet(args->dtype, {args->sums, args->input}, {args->columns}, [&](auto chosen) {
        using Packet = decltype(chosen);
        return sum_columns<Packet>(device, args->sums, matrix_terms<Packet>{args->input},
                                   row_bands(args->rows, args->columns), scratch);
    });
}
