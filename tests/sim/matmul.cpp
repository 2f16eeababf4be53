#include "tests/sim/matmul.h"

#include <algorithm>
#include <vector>

#include "runtime/scalar.h"

namespace sim {
namespace {

float load(const void *array, cudaDataType type, size_t i) {
    return type == CUDA_R_32F ? static_cast<const float *>(array)[i]
                              : olk_from_bf16(static_cast<const uint16_t *>(array)[i]);
}

void store(void *array, cudaDataType type, size_t i, float value) {
    if (type == CUDA_R_32F)
        static_cast<float *>(array)[i] = value;
    else
        static_cast<uint16_t *>(array)[i] = olk_to_bf16(value);
}

// A dense f32 copy, transposed if need be.
std::vector<float> pack(const Matrix &matrix) {
    size_t rows = matrix.rows(), columns = matrix.columns(), leading = matrix.layout.leading;
    size_t row_stride = matrix.transposed ? leading : 1, column_stride = matrix.transposed ? 1 : leading;
    std::vector<float> packed(rows * columns);
    for (size_t j = 0; j < columns; j++)
        for (size_t i = 0; i < rows; i++)
            packed[j * rows + i] = load(matrix.data, matrix.layout.type, i * row_stride + j * column_stride);
    return packed;
}

// Touches only the packed copies, and sanitizers would keep it from being vectorised.
__attribute__((no_sanitize("address", "undefined"), noinline)) void
add_columns(float *__restrict sums, const float *a, const float *b, size_t rows, size_t first, size_t end) {
    for (size_t k = first; k < end; k++)
        for (size_t i = 0; i < rows; i++)
            sums[i] += a[k * rows + i] * b[k];
}

void multiply_one(const Matmul &matmul) {
    const Layout &d = matmul.d.layout;
    size_t depth = matmul.a.columns();
    std::vector<float> a = pack(matmul.a), b = pack(matmul.b), sums(d.rows);
    for (size_t j = 0; j < d.columns; j++) {
        std::fill(sums.begin(), sums.end(), 0);
        add_columns(sums.data(), a.data(), &b[j * depth], d.rows, 0, depth / 2);
        if (matmul.round_partial_sums && d.type == CUDA_R_16BF)
            for (float &sum : sums)
                sum = olk_from_bf16(olk_to_bf16(sum));
        add_columns(sums.data(), a.data(), &b[j * depth], d.rows, depth / 2, depth);

        for (size_t i = 0; i < d.rows; i++) {
            float value = matmul.alpha * sums[i];
            if (matmul.beta != 0)
                value += matmul.beta * load(matmul.c.data, d.type, j * matmul.c.layout.leading + i);
            if (matmul.bias)
                value += load(matmul.bias, d.type, i);
            store(const_cast<void *>(matmul.d.data), d.type, j * d.leading + i, value);
        }
    }
}

} // namespace

void multiply(const Matmul &matmul) {
    for (int32_t i = 0; i < matmul.d.layout.batch; i++) {
        Matmul one = matmul;
        for (Matrix *matrix : {&one.a, &one.b, &one.c, &one.d})
            if (matrix->data)
                matrix->data = static_cast<const char *>(matrix->data) +
                               i * matrix->layout.batch_offset * matrix->layout.element_bytes();
        multiply_one(one);
    }
}

} // namespace sim
