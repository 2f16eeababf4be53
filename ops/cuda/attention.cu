/* The plain attention kernels (see attention_paths.h), which take any dtype, head dim and strides, and
 * compute in f32 without tensor cores.
 *
 * They follow FlashAttention-2 (Dao, 2023). A block keeps one tile of tokens in shared memory and loops over
 * the tiles that it interacts with. The scores never reach global memory. The backward pass computes the
 * scores twice, once in a kernel for dQ and once in a kernel for dK and dV, and therefore needs no
 * atomics. */
#include <float.h>

#include "ops/cuda/attention_mma.cuh"
#include "ops/cuda/attention_paths.h"
#include "ops/cuda/attention_tiles.cuh"

/* The position of a tile of queries or keys. */
struct tile_coord {
    int64_t sequence, head, first;
};

template <class Tiling>
static __host__ __device__ int64_t tile_count(const olk_attention_args &args, int64_t heads, int64_t tokens) {
    return args.batch_size * heads * olk_divide_up(tokens, Tiling::TOKENS);
}

template <class Tiling>
static __device__ tile_coord nth_tile(int64_t index, int64_t heads, int64_t tokens) {
    int64_t tiles = olk_divide_up(tokens, Tiling::TOKENS);
    return {index / tiles / heads, index / tiles % heads, index % tiles * Tiling::TOKENS};
}

static __device__ token_span query_span(const olk_attention_args &args, olk_heads heads, tile_coord queries) {
    return {args, heads, queries.sequence, queries.head, queries.first, args.queries};
}

static __device__ token_span query_span(const olk_attention_args &args, const void *dense,
                                        tile_coord queries) {
    int64_t stride = args.heads * args.head_dim;
    return query_span(args, olk_heads{const_cast<void *>(dense), args.queries * stride, stride}, queries);
}

static __device__ token_span key_span(const olk_attention_args &args, olk_heads heads, tile_coord keys) {
    return {args, heads, keys.sequence, keys.head, keys.first, args.keys};
}

/* Returns a query's index in `lse`. */
static __device__ int64_t statistic_index(const olk_attention_args &args, tile_coord queries, int token) {
    return (queries.sequence * args.heads + queries.head) * args.queries + queries.first + token;
}

/* Returns the first tile of keys that a tile of queries may attend to. */
static __device__ tile_coord first_keys(const olk_attention_args &args, tile_coord queries) {
    int64_t position = args.keys - args.queries + queries.first;
    int64_t first = args.window == 0 || args.window > position ? 0 : position - args.window + 1;
    return {queries.sequence, queries.head / (args.heads / args.kv_heads), first};
}

template <class Tiling>
static __device__ int64_t end_of_keys(const olk_attention_args &args, tile_coord queries) {
    return olk_clamp(args.keys - args.queries + queries.first + Tiling::TOKENS, 0, args.keys);
}

static __device__ bool attends_to(const olk_attention_args &args, int64_t sequence, int64_t query,
                                  int64_t key) {
    int64_t position = args.keys - args.queries + query;
    if (query >= args.queries || key > position || (args.window != 0 && position - key >= args.window))
        return false;
    return !args.documents ||
           args.documents[sequence * args.keys + key] == args.documents[sequence * args.keys + position];
}

/* A bit for each of a thread's (query, key) pairs, which is set if the pair is not masked. */
template <class Tiling, bool owns_queries>
struct pair_mask {
    unsigned bits = 0;

    __device__ pair_mask(const olk_attention_args &args, tile_coord queries, tile_coord keys) {
        /* Most tiles have no masked pair, which testing their two far corners proves. */
        constexpr int LAST = Tiling::TOKENS - 1;
        if (!args.documents && attends_to(args, queries.sequence, queries.first, keys.first + LAST) &&
            attends_to(args, queries.sequence, queries.first + LAST, keys.first)) {
            bits = ~0u;
            return;
        }
        NO_UNROLL
        for (int pair = 0; pair < Tiling::PER_THREAD * Tiling::PER_THREAD; pair++) {
            int own = Tiling::own_token(pair / Tiling::PER_THREAD),
                other = Tiling::other_token(pair % Tiling::PER_THREAD);
            bool visible = attends_to(args, queries.sequence, queries.first + (owns_queries ? own : other),
                                      keys.first + (owns_queries ? other : own));
            bits |= (unsigned)visible << pair;
        }
    }

    __device__ bool visible(int i, int j) const {
        return (bits >> (i * Tiling::PER_THREAD + j) & 1) != 0;
    }

    /* Returns whether the block can skip this tile. This is also the barrier after which the previous tile's
     * shared memory is free. */
    __device__ bool masks_everything() const {
        return __syncthreads_or(bits != 0) == 0;
    }
};

template <class Tiling>
struct forward_tiles {
    typename Tiling::token_tile query, key, value;
    typename Tiling::prob_tile exchange;
};

/* The online softmax of a thread's queries: their running maxima, their running sums and their unnormalised
 * outputs. `sums` covers only this thread's keys. */
template <class Tiling>
struct online_softmax {
    typename Tiling::per_token row_maxes, sums = {};
    typename Tiling::results out = {};

    /* The maxima start finite, so that a query whose keys have all been masked so far gets probabilities of 0
     * and not NaN. */
    __device__ online_softmax() {
        UNROLL
        for (int i = 0; i < Tiling::PER_THREAD; i++)
            row_maxes[i] = -FLT_MAX;
    }

    /* Turns a tile's dot products into unnormalised probabilities, and rescales the earlier results to the
     * new maximum. */
    __device__ void exponentiate(typename Tiling::per_pair &dots, pair_mask<Tiling, OWNS_QUERIES> mask,
                                 float scale) {
        UNROLL
        for (int i = 0; i < Tiling::PER_THREAD; i++) {
            float row_max = row_maxes[i];
            UNROLL
            for (int j = 0; j < Tiling::PER_THREAD; j++) {
                dots[i][j] = mask.visible(i, j) ? dots[i][j] * scale : -INFINITY;
                row_max = fmaxf(row_max, dots[i][j]);
            }
            row_max = across_lanes<max_of, Tiling::SIDE>(row_max);
            float rescale = olk_quick_exp(row_maxes[i] - row_max);
            row_maxes[i] = row_max;
            sums[i] *= rescale;
            Tiling::scale_token(out, i, rescale);
            UNROLL
            for (int j = 0; j < Tiling::PER_THREAD; j++) {
                dots[i][j] = olk_quick_exp(dots[i][j] - row_max);
                sums[i] += dots[i][j];
            }
        }
    }

    __device__ void finish(const olk_attention_args &args, tile_coord queries) {
        UNROLL
        for (int i = 0; i < Tiling::PER_THREAD; i++) {
            float sum = across_lanes<sum_of, Tiling::SIDE>(sums[i]);
            Tiling::scale_token(out, i, 1 / sum);
            if (Tiling::other_token(0) == 0 && queries.first + Tiling::own_token(i) < args.queries)
                args.lse[statistic_index(args, queries, Tiling::own_token(i))] = row_maxes[i] + logf(sum);
        }
    }
};

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, 1) attention_kernel(olk_attention_args args) {
    auto &tiles = *dynamic_shared<forward_tiles<Tiling>>();
    /* Because late queries attend to the most keys, they start first. */
    for (int64_t n = tile_count<Tiling>(args, args.heads, args.queries) - 1 - blockIdx.x; n >= 0;
         n -= gridDim.x) {
        tile_coord queries = nth_tile<Tiling>(n, args.heads, args.queries);
        Tiling::load(tiles.query, query_span(args, args.query, queries));
        online_softmax<Tiling> softmax;

        int64_t end = end_of_keys<Tiling>(args, queries);
        for (tile_coord keys = first_keys(args, queries); keys.first < end; keys.first += Tiling::TOKENS) {
            pair_mask<Tiling, OWNS_QUERIES> mask(args, queries, keys);
            if (mask.masks_everything())
                continue;
            token_span values = key_span(args, args.value, keys);
            Tiling::load(tiles.key, key_span(args, args.key, keys));
            Tiling::load(tiles.value, values);
            __syncthreads();

            typename Tiling::per_pair probs = {};
            Tiling::add_dots(probs, tiles.query, tiles.key, values.head_dim);
            softmax.exponentiate(probs, mask, args.scale);
            Tiling::add_weighted(softmax.out, probs, tiles.exchange, tiles.value, values);
        }
        softmax.finish(args, queries);
        Tiling::store(query_span(args, args.out, queries), softmax.out, tiles.query);
    }
}

static olk_result attend(olk_device *device, const olk_attention_args *args) {
    return with_tiling(args->head_dim, [&](auto chosen) {
        using Tiling = decltype(chosen);
        grid_shape shape = {tile_count<Tiling>(*args, args->heads, args->queries), Tiling::THREADS};
        return run<attention_kernel<Tiling>, sizeof(forward_tiles<Tiling>)>(device, shape, *args);
    });
}

template <class Tiling>
struct backward_tiles {
    typename Tiling::token_tile query, key, value, d_out;
    typename Tiling::prob_tile exchange;
    float lse[Tiling::TOKENS], deltas[Tiling::TOKENS]; /* for each query; delta = d_out . out */
};

/* The recomputed probabilities of a thread's pairs, and the gradients of their dot products q.k. */
template <class Tiling, bool owns_queries>
struct pair_gradients {
    typename Tiling::per_pair probs = {}, d_dots = {};

    __device__ pair_gradients(const olk_attention_args &args, const backward_tiles<Tiling> &tiles,
                              pair_mask<Tiling, owns_queries> mask) {
        int head_dim = (int)args.head_dim;
        Tiling::add_dots(probs, owns_queries ? tiles.query : tiles.key,
                         owns_queries ? tiles.key : tiles.query, head_dim);
        Tiling::add_dots(d_dots, owns_queries ? tiles.d_out : tiles.value,
                         owns_queries ? tiles.value : tiles.d_out, head_dim);
        UNROLL
        for (int i = 0; i < Tiling::PER_THREAD; i++) {
            UNROLL
            for (int j = 0; j < Tiling::PER_THREAD; j++) {
                int query = owns_queries ? Tiling::own_token(i) : Tiling::other_token(j);
                float prob = olk_quick_exp(probs[i][j] * args.scale - tiles.lse[query]);
                probs[i][j] = mask.visible(i, j) ? prob : 0;
                d_dots[i][j] =
                    mask.visible(i, j) ? prob * (d_dots[i][j] - tiles.deltas[query]) * args.scale : 0;
            }
        }
    }
};

/* Copies one number for each query of a tile, from an array that has the shape of `lse`. */
template <class Tiling>
static __device__ void load_statistics(float *tile, const float *array, const olk_attention_args &args,
                                       tile_coord queries) {
    int token = (int)threadIdx.x;
    if (token < Tiling::TOKENS)
        tile[token] = queries.first + token < args.queries ? array[statistic_index(args, queries, token)] : 0;
}

template <class Tiling>
static __device__ void load_queries(backward_tiles<Tiling> &tiles,
                                    const olk_attention_backward_args &backward, tile_coord queries) {
    const olk_attention_args &args = backward.forward;
    Tiling::load(tiles.query, query_span(args, args.query, queries));
    Tiling::load(tiles.d_out, query_span(args, backward.d_out, queries));
    load_statistics<Tiling>(tiles.lse, args.lse, args, queries);
}

template <class Tiling>
static __device__ void load_keys(backward_tiles<Tiling> &tiles, const olk_attention_args &args,
                                 tile_coord keys) {
    Tiling::load(tiles.key, key_span(args, args.key, keys));
    Tiling::load(tiles.value, key_span(args, args.value, keys));
}

/* Computes the tile's deltas, and saves them for the dK and dV kernel. The output is loaded into the tile for
 * values, which is still free. */
template <class Tiling>
static __device__ void find_deltas(backward_tiles<Tiling> &tiles, const olk_attention_args &args,
                                   tile_coord queries, float *deltas) {
    Tiling::load(tiles.value, query_span(args, args.out, queries));
    __syncthreads();
    NO_UNROLL
    for (int i = 0; i < Tiling::PER_THREAD; i++) {
        float delta = Tiling::token_dot(tiles.d_out, tiles.value, i, (int)args.head_dim);
        int token = Tiling::own_token(i);
        if (Tiling::other_token(0) != 0)
            continue;
        tiles.deltas[token] = delta;
        if (queries.first + token < args.queries)
            deltas[statistic_index(args, queries, token)] = delta;
    }
}

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, 1)
    query_gradient_kernel(olk_attention_backward_args backward, float *deltas) {
    const olk_attention_args &args = backward.forward;
    auto &tiles = *dynamic_shared<backward_tiles<Tiling>>();
    for (int64_t n = tile_count<Tiling>(args, args.heads, args.queries) - 1 - blockIdx.x; n >= 0;
         n -= gridDim.x) {
        tile_coord queries = nth_tile<Tiling>(n, args.heads, args.queries);
        load_queries(tiles, backward, queries);
        find_deltas(tiles, args, queries, deltas);
        typename Tiling::results d_query = {};

        int64_t end = end_of_keys<Tiling>(args, queries);
        for (tile_coord keys = first_keys(args, queries); keys.first < end; keys.first += Tiling::TOKENS) {
            pair_mask<Tiling, OWNS_QUERIES> mask(args, queries, keys);
            if (mask.masks_everything())
                continue;
            load_keys(tiles, args, keys);
            __syncthreads();
            pair_gradients<Tiling, OWNS_QUERIES> pairs(args, tiles, mask);
            Tiling::add_weighted(d_query, pairs.d_dots, tiles.exchange, tiles.key,
                                 key_span(args, args.key, keys));
        }
        Tiling::store(query_span(args, backward.d_query, queries), d_query, tiles.query);
    }
}

/* Returns the index after the last query that may attend to a tile of keys. */
template <class Tiling>
static __device__ int64_t end_of_queries(const olk_attention_args &args, tile_coord keys) {
    if (args.window == 0 || args.window >= args.keys)
        return args.queries;
    return olk_clamp(keys.first + Tiling::TOKENS - 1 + args.window - (args.keys - args.queries), 0,
                     args.queries);
}

/* Under GQA a block also loops over all the query heads that share its KV head. */
template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, 1)
    key_gradient_kernel(olk_attention_backward_args backward, const float *deltas) {
    const olk_attention_args &args = backward.forward;
    auto &tiles = *dynamic_shared<backward_tiles<Tiling>>();
    int64_t group = args.heads / args.kv_heads;
    for (int64_t n = blockIdx.x; n < tile_count<Tiling>(args, args.kv_heads, args.keys); n += gridDim.x) {
        tile_coord keys = nth_tile<Tiling>(n, args.kv_heads, args.keys);
        load_keys(tiles, args, keys);
        typename Tiling::results d_key = {}, d_value = {};

        int64_t first = olk_clamp(keys.first - (args.keys - args.queries), 0, args.queries);
        int64_t end = end_of_queries<Tiling>(args, keys);
        for (int64_t head = keys.head * group; head < (keys.head + 1) * group; head++) {
            for (tile_coord queries = {keys.sequence, head, first}; queries.first < end;
                 queries.first += Tiling::TOKENS) {
                pair_mask<Tiling, OWNS_KEYS> mask(args, queries, keys);
                if (mask.masks_everything())
                    continue;
                load_queries(tiles, backward, queries);
                load_statistics<Tiling>(tiles.deltas, deltas, args, queries);
                __syncthreads();
                pair_gradients<Tiling, OWNS_KEYS> pairs(args, tiles, mask);
                token_span span = query_span(args, args.query, queries);
                Tiling::add_weighted(d_value, pairs.probs, tiles.exchange, tiles.d_out, span);
                Tiling::add_weighted(d_key, pairs.d_dots, tiles.exchange, tiles.query, span);
            }
        }
        Tiling::store(key_span(args, backward.d_key, keys), d_key, tiles.key);
        Tiling::store(key_span(args, backward.d_value, keys), d_value, tiles.value);
    }
}

static olk_result attend_backward(olk_device *device, const olk_attention_backward_args *args,
                                  float *deltas) {
    const olk_attention_args &forward = args->forward;
    return with_tiling(forward.head_dim, [&](auto chosen) {
        using Tiling = decltype(chosen);
        constexpr size_t shared_bytes = sizeof(backward_tiles<Tiling>);
        static_assert(shared_bytes <= 99 * 1024, "see with_tiling");
        grid_shape by_queries = {tile_count<Tiling>(forward, forward.heads, forward.queries),
                                 Tiling::THREADS};
        grid_shape by_keys = {tile_count<Tiling>(forward, forward.kv_heads, forward.keys), Tiling::THREADS};
        OLK_CUDA_TRY((run<query_gradient_kernel<Tiling>, shared_bytes>(device, by_queries, *args, deltas)));
        return run<key_gradient_kernel<Tiling>, shared_bytes>(device, by_keys, *args, deltas);
    });
}

olk_result olk_attend_by_plain(olk_device *device, const olk_attention_pass *pass, void *scratch) {
    if (pass->backward)
        return attend_backward(device, &pass->args, static_cast<float *>(scratch));
    return attend(device, &pass->args.forward);
}

bool olk_mma_takes(const olk_attention_pass *pass) {
    return pass->backward ? suits_mma(pass->args) : suits_mma(pass->args.forward);
}

olk_result olk_attend_by_mma(olk_device *device, const olk_attention_pass *pass, void *scratch) {
    if (pass->backward)
        return attend_backward_by_mma(device, pass->args, pass->key_splits, scratch);
    return attend_by_mma(device, pass->args.forward);
}

size_t olk_own_attention_scratch(const olk_attention_pass *pass) {
    const olk_attention_args &args = pass->args.forward;
    if (!pass->backward)
        return 0;
    return sizes_suit_mma(args) ? mma_backward_scratch(args, pass->key_splits)
                                : (size_t)(args.batch_size * args.heads * args.queries) * sizeof(float);
}
