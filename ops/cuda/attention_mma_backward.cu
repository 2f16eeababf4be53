/* The backward pass of attention on tensor cores. Each kernel recomputes the probabilities from the
 * log-sum-exp, and from them d_scores = probs * (d_probs - d_out . out). The scale is applied once, to the
 * final sums. */
#include "ops/cuda/attention_mma_mainloop.cuh"
#include "ops/cuda/reduce.cuh"

/* The arguments, and the scratch that the dQ kernel fills for the dK and dV kernel. */
struct backward_arrays : olk_attention_backward_args {
    query_offsets *offsets;
    int key_splits;
};

/* Turns a step's dot products into probabilities. offsets(i, j) returns the offsets of a pair's query. */
template <class Tiling, class Offsets>
static __device__ void exponentiate(pair_sums<Tiling> &dots, float scale, Offsets offsets) {
    dots.each(
        [&](float &dot, int i, int j) { dot = quick_exp2(dot * (scale * LOG2_E) + offsets(i, j).score); });
}

/* Turns the gradients of a step's probabilities into the gradients of its scores. */
template <class Tiling, class Offsets>
static __device__ void differentiate(pair_sums<Tiling> &gradients, pair_sums<Tiling> &probs,
                                     Offsets offsets) {
    gradients.each([&](float &gradient, int i, int j) {
        gradient = probs.at(i, j) * (gradient + offsets(i, j).d_prob);
    });
}

/* Four neighbouring lanes compute one query's offsets. Past the end they read the last query or vector again,
 * which needs no branch and lets all of the loads be in flight at once. */
template <int HEAD_DIM>
static __device__ query_offsets find_offsets(const backward_arrays &args, const token_side &queries,
                                             token_coord query) {
    using Vec = vector_access<uint16_t, BF16_VECTOR>;
    query.token = min(query.token, queries.tokens - 1);
    bf16_span out = queries.span(args.forward.out, query), d_out = queries.span(args.d_out, query);
    float lse = args.forward.lse[queries.index(query)], dot = 0;
    UNROLL
    for (int done = 0; done < HEAD_DIM / BF16_VECTOR; done += 4) {
        int wanted = done + lane_index() % 4, place = min(wanted, queries.head_dim / BF16_VECTOR - 1);
        Vec::values a = Vec::load(out.at(0, place), 0), b = Vec::load(d_out.at(0, place), 0);
        float part = 0;
        UNROLL
        for (int k = 0; k < BF16_VECTOR; k++)
            part += a[k] * b[k];
        dot += place == wanted ? part : 0;
    }
    return {-lse * LOG2_E, -across_lanes<sum_of, 4>(dot)};
}

template <class Tiling>
struct query_gradient_memory {
    own_tile<Tiling> query, d_out;
    key_stage<Tiling> stages[2];
    bf16_span d_query; /* kept here to save registers */
};

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    mma_query_gradient_kernel(mainloop_params params, backward_arrays args) {
    constexpr int ROWS = head_sums<Tiling>::ROWS;
    auto &memory = *dynamic_shared<query_gradient_memory<Tiling>>();
    const olk_attention_args &forward = args.forward;
    token_coord own = params.block_tile(Tiling::BLOCK_TOKENS, /*last_is_longest=*/true);
    memory.query.template start_load<Tiling::THREADS>(params.own.span(forward.query, own));
    memory.d_out.template start_load<Tiling::THREADS>(params.own.span(args.d_out, own));
    mainloop_over_keys<Tiling> keys(params, own, forward.documents, memory.stages, forward);
    head_sums<Tiling> d_query;
    query_offsets offsets[ROWS];
    int first = own.token + keys.warp_first;
    UNROLL
    for (int i = 0; i < ROWS; i++)
        offsets[i] = find_offsets<Tiling::HEAD_DIM>(args, params.own,
                                                    {own.sequence, own.head, first + d_query.row(i)});
    UNROLL
    for (int i = 0; i < ROWS; i++)
        if (d_query.column(0) == 0 && first + d_query.row(i) < params.own.tokens)
            args.offsets[params.own.index({own.sequence, own.head, first + d_query.row(i)})] = offsets[i];
    if (threadIdx.x == 0)
        memory.d_query = params.own.span(args.d_query, own);
    keys.wait();

    own_tokens<Tiling> query(memory.query, keys.warp_first), d_out(memory.d_out, keys.warp_first);
    keys.run([&](key_stage<Tiling> &stage, int step, auto apply_mask) {
        pair_sums<Tiling> probs, d_scores;
        query.add_dots(probs, stage.key, step);
        apply_mask(probs);
        auto of_pair = [&](int i, int) { return offsets[i]; };
        exponentiate<Tiling>(probs, forward.scale, of_pair);
        d_out.add_dots(d_scores, stage.value, step);
        differentiate<Tiling>(d_scores, probs, of_pair);
        d_query.add_weighted(d_scores, stage.key, step);
    });
    d_query.each([&](float &sum, int, int) { sum *= forward.scale; });
    d_query.store(memory.d_query, memory.query, keys.warp_first);
}

/* What a block that owns keys needs of a tile of queries. Those past the end are zeros, and add nothing. */
template <class Tiling>
struct query_stage {
    other_tile<Tiling> query, d_out;
    query_offsets offsets[Tiling::TILE];
    int32_t documents[Tiling::TILE];

    __device__ void start_load(const backward_arrays &args, const token_side &queries, token_coord from) {
        query.template start_load<Tiling::THREADS>(queries.span(args.forward.query, from));
        d_out.template start_load<Tiling::THREADS>(queries.span(args.d_out, from));
        ::start_load(offsets, args.offsets + queries.index(from), queries.tokens - from.token);
    }
};

template <class Tiling>
struct key_gradient_memory {
    own_tile<Tiling> key, value;
    query_stage<Tiling> stages[2];
    bf16_span d_key, d_value; /* kept here to save registers */
};

/* Computes dK and dV. Under GQA the main loop also covers the query heads that share the block's KV head, or
 * one split of them. */
template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    mma_key_gradient_kernel(mainloop_params params, backward_arrays args) {
    auto &memory = *dynamic_shared<key_gradient_memory<Tiling>>();
    const olk_attention_args &forward = args.forward;
    token_coord own = params.block_tile(Tiling::BLOCK_TOKENS, /*last_is_longest=*/false);
    token_coord shared = {own.sequence, own.head / args.key_splits, own.token};
    memory.key.template start_load<Tiling::THREADS>(params.own.span(forward.key, shared));
    memory.value.template start_load<Tiling::THREADS>(params.own.span(forward.value, shared));
    mainloop<Tiling, OWNS_KEYS, query_stage<Tiling>, backward_arrays> queries(params, own, forward.documents,
                                                                              memory.stages, args);
    if (threadIdx.x == 0) {
        memory.d_key = params.own.span(args.d_key, own);
        memory.d_value = params.own.span(args.d_value, own);
    }
    queries.wait();

    own_tokens<Tiling> key(memory.key, queries.warp_first), value(memory.value, queries.warp_first);
    head_sums<Tiling> d_key, d_value;
    queries.run([&](query_stage<Tiling> &stage, int step, auto apply_mask) {
        pair_sums<Tiling> probs, d_scores;
        key.add_dots(probs, stage.query, step);
        apply_mask(probs);
        auto of_pair = [&](int, int j) { return stage.offsets[step + probs.column(j)]; };
        exponentiate<Tiling>(probs, forward.scale, of_pair);
        d_value.add_weighted(probs, stage.d_out, step);
        value.add_dots(d_scores, stage.d_out, step);
        differentiate<Tiling>(d_scores, probs, of_pair);
        d_key.add_weighted(d_scores, stage.query, step);
    });
    d_key.each([&](float &sum, int, int) { sum *= forward.scale; });
    d_key.store(memory.d_key, memory.key, queries.warp_first);
    d_value.store(memory.d_value, memory.value, queries.warp_first);
}

/* Adds up the splits of dK and dV in a fixed order. `splits` holds all of dK and then all of dV, each as
 * [batch_size, keys, kv_heads, key_splits, head_dim]. */
static __global__ void sum_key_splits_kernel(backward_arrays args, const uint16_t *splits) {
    using Vec = vector_access<uint16_t, BF16_VECTOR>;
    const olk_attention_args &sizes = args.forward;
    auto head_dim = (unsigned)sizes.head_dim, of_token = (unsigned)sizes.kv_heads * head_dim,
         keys = (unsigned)sizes.keys;
    unsigned count = (unsigned)sizes.batch_size * keys * of_token;
    for (auto i = (unsigned)Vec::grid_first(); i < 2 * count; i += (unsigned)Vec::grid_step()) {
        Vec::values sum = {};
        for (int split = 0; split < args.key_splits; split++)
            sum += Vec::load(splits, (i / head_dim * args.key_splits + split) * head_dim + i % head_dim);
        olk_heads gradient = i < count ? args.d_key : args.d_value;
        unsigned token = i % count / of_token;
        Vec::store(gradient.data,
                   token / keys * gradient.batch_stride + token % keys * gradient.token_stride + i % of_token,
                   sum);
    }
}

template <class Tiling>
static olk_result find_query_gradient(olk_device *device, const backward_arrays &args) {
    return launch_mainloop<mma_query_gradient_kernel<Tiling>, Tiling, query_gradient_memory<Tiling>>(
        device, make_mainloop_params<Tiling, OWNS_QUERIES>(args.forward), args);
}

template <class Tiling>
static olk_result find_key_gradients(olk_device *device, const backward_arrays &args) {
    return launch_mainloop<mma_key_gradient_kernel<Tiling>, Tiling, key_gradient_memory<Tiling>>(
        device, make_mainloop_params<Tiling, OWNS_KEYS>(args.forward, args.key_splits), args);
}

using narrow_key_tiling = mma_tiling<64, 4, 2, 64, 32, IN_SHARED, 2>;
using wide_key_tiling = mma_tiling<128, 4, 1, 64, 32, IN_SHARED, 2>;

template <class Usual, class Lean>
static olk_result find_query_gradient_with_either(olk_device *device, const backward_arrays &args) {
    if (gains_occupancy<Lean, Usual, query_gradient_memory>(device))
        return find_query_gradient<Lean>(device, args);
    return find_query_gradient<Usual>(device, args);
}

static olk_result find_wide_key_gradients(olk_device *device, const backward_arrays &args) {
    using lean = mma_tiling<128, 4, 1, 32, 32, IN_SHARED, 2>;
    if (gains_occupancy<lean, wide_key_tiling, key_gradient_memory>(device))
        return find_key_gradients<lean>(device, args);
    return find_key_gradients<wide_key_tiling>(device, args);
}

static olk_result find_gradients(olk_device *device, const backward_arrays &args) {
    if (args.forward.head_dim <= 64) {
        using usual = mma_tiling<64, 4, 2, 64, 32, IN_REGISTERS, 2>;
        using lean = mma_tiling<64, 4, 2, 32, 32, IN_REGISTERS, 2>;
        OLK_CUDA_TRY((find_query_gradient_with_either<usual, lean>(device, args)));
        return find_key_gradients<narrow_key_tiling>(device, args);
    }
    using usual = mma_tiling<128, 4, 2, 32, 32, IN_SHARED, 2>;
    using lean = mma_tiling<128, 8, 1, 32, 32, IN_REGISTERS, 1>;
    OLK_CUDA_TRY((find_query_gradient_with_either<usual, lean>(device, args)));
    return find_wide_key_gradients(device, args);
}

static int64_t key_elements(const olk_attention_args &args) {
    return args.batch_size * args.keys * args.kv_heads * args.head_dim;
}

/* Returns into how many splits to divide each group of query heads, as split-K does for a GEMM. Because under
 * the causal mask a head's first block has twice the average work, a launch ends evenly only if it has about
 * four blocks for each that an H100 runs at once. The count is not taken from the actual GPU, so that the
 * scratch and the bits depend only on the sizes. */
int olk_mma_key_splits(const olk_attention_args *args) {
    constexpr int64_t ENOUGH_BLOCKS = 1024;
    if (!sizes_suit_mma(*args))
        return 1;
    int block_tokens = args->head_dim <= 64 ? narrow_key_tiling::BLOCK_TOKENS : wide_key_tiling::BLOCK_TOKENS;
    int64_t blocks = args->batch_size * args->kv_heads * olk_divide_up(args->keys, block_tokens);
    int group = (int)(args->heads / args->kv_heads), splits = 1;
    while (splits < group && (blocks * splits < ENOUGH_BLOCKS || group % splits != 0))
        splits++;
    /* The summing kernel indexes with an int. */
    return key_elements(*args) * splits <= INT32_MAX / 2 ? splits : 1;
}

static size_t offsets_bytes(const olk_attention_args &args) {
    return olk_divide_up(args.batch_size * args.heads * args.queries, 2) * 2 *
           sizeof(query_offsets); /* in whole vectors */
}

size_t mma_backward_scratch(const olk_attention_args &args, int key_splits) {
    return offsets_bytes(args) +
           (key_splits > 1 ? 2 * key_elements(args) * key_splits * sizeof(uint16_t) : 0);
}

olk_result attend_backward_by_mma(olk_device *device, const olk_attention_backward_args &args, int key_splits,
                                  void *scratch) {
    const olk_attention_args &sizes = args.forward;
    backward_arrays unsplit = {args, static_cast<query_offsets *>(scratch), key_splits};
    if (key_splits == 1)
        return find_gradients(device, unsplit);
    auto *splits = reinterpret_cast<uint16_t *>(static_cast<char *>(scratch) + offsets_bytes(sizes));
    int64_t stride = sizes.kv_heads * key_splits * sizes.head_dim;
    backward_arrays split = unsplit;
    split.d_key = {splits, sizes.keys * stride, stride};
    split.d_value = {splits + key_elements(sizes) * key_splits, sizes.keys * stride, stride};
    OLK_CUDA_TRY(find_gradients(device, split));
    return run<sum_key_splits_kernel>(device, thread_each(2 * key_elements(sizes) / BF16_VECTOR), unsplit,
                                      splits);
}
