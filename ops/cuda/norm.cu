/* The forward CUDA kernel for RMSNorm and LayerNorm. A group of threads takes one row and keeps it in
 * registers, so that global memory is read once, with all loads in flight together. The part of a very long
 * row that does not fit is read again, from the cache. */
#include "ops/cuda/row_group.cuh"
#include "ops/kernels/indexing.h"

constexpr int MAX_THREADS = 256, HELD_VECTORS = 4;

/* A thread's share of a row of the input, or of its sum with the addend. */
template <class Vec>
class row_share {
  public:
    /* A row past the last has no columns. */
    __device__ row_share(const olk_norm_args &args, const row_group &group, int64_t row)
        : source(args.addend ? args.sum : args.input),
          start(olk_offset_in_runs(args.input_runs, row * args.hidden_size)),
          hidden_size(row < args.rows ? args.hidden_size : 0), first(group.member * Vec::size),
          step(group.threads * Vec::size) {
        each_held([&](int k, int column) { held[k] = Vec::load_packed(args.input, start + column); });
        if (args.addend)
            add(args);
    }

    /* Calls visit(column, values) for each of the thread's vectors. */
    template <class Visit>
    __device__ void each(Visit visit) const {
        each_held([&](int k, int column) { visit(column, Vec::unpack(held[k])); });
        each_beyond([&](int64_t column) { visit(column, Vec::load(source, start + column)); });
    }

  private:
    typename Vec::stored held[HELD_VECTORS] = {};
    const void *source;
    int64_t start, hidden_size;
    int first, step;

    template <class Visit>
    __device__ void each_held(Visit visit) const {
        UNROLL
        for (int k = 0; k < HELD_VECTORS; k++)
            if (first + k * step < hidden_size)
                visit(k, first + k * step);
    }

    template <class Visit>
    __device__ void each_beyond(Visit visit) const {
        NO_UNROLL
        for (int64_t column = first + HELD_VECTORS * step; column < hidden_size; column += step)
            visit(column);
    }

    /* The fused residual addition. It needs no barrier, because the thread later reads only the vectors that
     * it stores here. */
    __device__ void add(const olk_norm_args &args) {
        typename Vec::stored addends[HELD_VECTORS] = {};
        each_held([&](int k, int column) { addends[k] = Vec::load_packed(args.addend, start + column); });
        each_held([&](int k, int column) {
            auto sum = Vec::unpack(held[k]);
            sum += Vec::unpack(addends[k]);
            held[k] = Vec::pack(sum);
            Vec::store_packed(args.sum, start + column, held[k]);
        });
        each_beyond([&](int64_t column) {
            auto sum = Vec::load(args.input, start + column);
            sum += Vec::load(args.addend, start + column);
            Vec::store(args.sum, start + column, sum);
        });
    }
};

/* Returns the sum over a row of (x - centre), or of its square. */
template <bool squared, class Vec>
static __device__ float row_moment(row_group &group, const row_share<Vec> &share, float centre) {
    float total = 0;
    share.each([&](int64_t, auto x) {
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            total += squared ? (x[k] - centre) * (x[k] - centre) : x[k] - centre;
    });
    return group.sum<1>({total})[0];
}

template <class Vec>
static __global__ void __launch_bounds__(MAX_THREADS, 3)
    norm_kernel(olk_norm_args args, row_group_shape shape) {
    row_group group(shape);
    group.each(args.rows, [&](int64_t row) {
        row_share<Vec> share(args, group, row);
        float mean =
            args.means ? row_moment</*squared=*/false>(group, share, 0) / (float)args.hidden_size : 0;
        float rstd = 1 / sqrtf(row_moment</*squared=*/true>(group, share, mean) / (float)args.hidden_size +
                               args.epsilon);
        if (group.member == 0 && row < args.rows) {
            args.rstds[row] = rstd;
            if (args.means)
                args.means[row] = mean;
        }
        share.each([&](int64_t column, auto x) {
            auto weight = Vec::load(args.weight, column);
            auto bias = args.bias ? Vec::load(args.bias, column) : typename Vec::values{};
            UNROLL
            for (int k = 0; k < Vec::size; k++)
                x[k] = (x[k] - mean) * rstd * weight[k] + bias[k];
            Vec::store(args.out, row * args.hidden_size + column, x);
        });
    });
}

olk_result olk_cuda_norm(olk_device *device, const olk_norm_args *args, void *) {
    pointer_list arrays = {args->out, args->input, args->weight, args->bias, args->addend, args->sum};
    return with_widest_vector(
        args->dtype, arrays, {args->hidden_size, args->input_runs.gap}, [&](auto chosen) {
            row_group_shape shape(olk_divide_up(args->hidden_size / chosen.size, HELD_VECTORS), MAX_THREADS);
            return run<norm_kernel<decltype(chosen)>>(device, shape.grid(args->rows), *args, shape);
        });
}
