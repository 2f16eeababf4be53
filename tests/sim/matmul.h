// The arithmetic behind cublasLtMatmul. Matrices are column-major.
#pragma once

#include <cstddef>
#include <cstdint>
#include <library_types.h>

namespace sim {

struct Layout {
    cudaDataType type; // CUDA_R_32F or CUDA_R_16BF
    uint64_t rows, columns;
    int64_t leading;
    int32_t batch = 1;
    int64_t batch_offset = 0; // in elements

    size_t element_bytes() const {
        return type == CUDA_R_32F ? 4 : 2;
    }
    size_t bytes() const {
        return ((batch - 1) * batch_offset + (columns - 1) * leading + rows) * element_bytes();
    }
};

struct Matrix {
    const void *data;
    Layout layout; // as stored
    bool transposed;

    uint64_t rows() const {
        return transposed ? layout.columns : layout.rows;
    }
    uint64_t columns() const {
        return transposed ? layout.rows : layout.columns;
    }
};

// d = alpha a b + beta c + bias, where bias is null or a column in d's type, for each of a batch.
struct Matmul {
    Matrix a, b, c, d;
    float alpha, beta;
    const void *bias;
    bool round_partial_sums; // to d's type, halfway through the sum, as split-K may
};

void multiply(const Matmul &matmul);

} // namespace sim
