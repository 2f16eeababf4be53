// A blocked GEMM on the host, which computes the simulator's matmuls.
#include "tests/sim/matmul.h"

#include <algorithm>
#include <vector>

#include "runtime/tensor/scalar.h"
#include "tests/sim/limits.h"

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

// A tile of sums stays in registers, and a block's operands stay in the caches. Each sum is still taken in
// the order of k and without FMA. Its bits therefore depend neither on these sizes nor on the processor.
constexpr size_t lanes = 8, tile_rows = 2 * lanes, tile_columns = 6, block_side = 768, block_depth = 256;

struct Range {
    size_t first, count;
};

// A's rows or B's columns, each of which runs along k.
struct Lines {
    const Matrix &matrix;
    bool dense_along_k;

    // In f32, in panels of `side` lines that are interleaved. Lines past the last are zeros.
    template <size_t side>
    void pack(std::vector<float> &panels, Range lines, Range depth) const {
        size_t leading = matrix.layout.leading;
        size_t line_step = dense_along_k ? leading : 1, k_step = dense_along_k ? 1 : leading;
        panels.assign(round_up(lines.count, side) * depth.count, 0);
        for (size_t first = 0; first < lines.count; first += side) {
            size_t start = (lines.first + first) * line_step + depth.first * k_step;
            size_t count = std::min(side, lines.count - first);
            float *panel = &panels[first * depth.count];
            for (size_t k = 0; k < depth.count; k++)
                for (size_t i = 0; i < count; i++)
                    panel[k * side + i] =
                        load(matrix.data, matrix.layout.type, start + i * line_step + k * k_step);
        }
    }
};

// It touches only the packed copies, and sanitizers would keep the sums out of registers.
#define UNCHECKED no_sanitize("address", "undefined", "thread")

__attribute__((UNCHECKED, always_inline)) inline void add_tile(float *sums, size_t sums_step, const float *a,
                                                               const float *b, size_t depth) {
    using Vector = float __attribute__((vector_size(lanes * sizeof(float)), aligned(sizeof(float))));
    Vector upper[tile_columns], lower[tile_columns];
    for (size_t j = 0; j < tile_columns; j++) {
        upper[j] = *reinterpret_cast<const Vector *>(sums + j * sums_step);
        lower[j] = *reinterpret_cast<const Vector *>(sums + j * sums_step + lanes);
    }
    for (size_t k = 0; k < depth; k++, a += tile_rows, b += tile_columns) {
        for (size_t j = 0; j < tile_columns; j++) {
            upper[j] += *reinterpret_cast<const Vector *>(a) * b[j];
            lower[j] += *reinterpret_cast<const Vector *>(a + lanes) * b[j];
        }
    }
    for (size_t j = 0; j < tile_columns; j++) {
        *reinterpret_cast<Vector *>(sums + j * sums_step) = upper[j];
        *reinterpret_cast<Vector *>(sums + j * sums_step + lanes) = lower[j];
    }
}

__attribute__((UNCHECKED, noinline, target("avx2"))) void
add_tile_with_avx2(float *sums, size_t sums_step, const float *a, const float *b, size_t depth) {
    add_tile(sums, sums_step, a, b, depth);
}

__attribute__((UNCHECKED, noinline)) void add_tile_with_sse2(float *sums, size_t sums_step, const float *a,
                                                             const float *b, size_t depth) {
    add_tile(sums, sums_step, a, b, depth);
}

// Part of D, as sums of products.
class Block {
  public:
    Block(const Matmul &full, Range own_rows, Range own_columns)
        : matmul(full), rows(own_rows), columns(own_columns), sums_step(round_up(rows.count, tile_rows)),
          sums(sums_step * round_up(columns.count, tile_columns)) {}

    void add_products(size_t first_k, size_t end_k) {
        auto add = __builtin_cpu_supports("avx2") ? add_tile_with_avx2 : add_tile_with_sse2;
        for (size_t k = first_k; k < end_k; k += block_depth) {
            Range depth = {k, std::min(block_depth, end_k - k)};
            Lines{matmul.a, matmul.a.transposed}.pack<tile_rows>(a, rows, depth);
            Lines{matmul.b, !matmul.b.transposed}.pack<tile_columns>(b, columns, depth);
            for (size_t i = 0; i < rows.count; i += tile_rows)
                for (size_t j = 0; j < columns.count; j += tile_columns)
                    add(&sums[j * sums_step + i], sums_step, &a[i * depth.count], &b[j * depth.count],
                        depth.count);
        }
    }

    void round_to_bf16() {
        for (float &sum : sums)
            sum = olk_from_bf16(olk_to_bf16(sum));
    }

    void store_results() const {
        const Layout &d = matmul.d.layout;
        for (size_t j = columns.first; j < columns.first + columns.count; j++) {
            for (size_t i = rows.first; i < rows.first + rows.count; i++) {
                float value = matmul.alpha * sums[(j - columns.first) * sums_step + (i - rows.first)];
                if (matmul.beta != 0)
                    value += matmul.beta * load(matmul.c.data, d.type, j * matmul.c.layout.leading + i);
                if (matmul.bias)
                    value += load(matmul.bias, d.type, i);
                store(const_cast<void *>(matmul.d.data), d.type, j * d.leading + i, value);
            }
        }
    }

  private:
    const Matmul &matmul;
    Range rows, columns;
    size_t sums_step;
    std::vector<float> sums, a, b;
};

void multiply_one(const Matmul &matmul) {
    const Layout &d = matmul.d.layout;
    size_t depth = matmul.a.columns();
    for (size_t j = 0; j < d.columns; j += block_side) {
        for (size_t i = 0; i < d.rows; i += block_side) {
            Block block(matmul, {i, std::min(block_side, d.rows - i)},
                        {j, std::min(block_side, d.columns - j)});
            block.add_products(0, depth / 2);
            if (matmul.round_partial_sums && d.type == CUDA_R_16BF)
                block.round_to_bf16();
            block.add_products(depth / 2, depth);
            block.store_results();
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
