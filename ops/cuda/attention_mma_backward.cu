/* The backward pass of attention on tensor cores. Each kernel finds the weights again, and from them
 * d_scores = weights * (d_weights - d_out . out). The scale is applied once, to the sums. */
#include "ops/cuda/attention_mma_sweep.cuh"
#include "ops/cuda/reduce.cuh"

/* The arguments, and the scratch that the queries' kernel fills for the keys'. */
struct backward_arrays : olk_attention_backward_args {
    query_offsets *offsets;
};

/* Sets a step's weights, given as dot products, and the gradients of its scores. offsets(i, j) is of a pair's
 * query, and `own` and `others` are the values and the output's gradient, in either order. */
template <class Tiling, class Offsets>
static __device__ void differentiate(pair_sums<Tiling> &weights, pair_sums<Tiling> &d_scores, float scale,
                                     Offsets offsets, own_tokens<Tiling> &own, other_tile<Tiling> &others,
                                     int step) {
    own.add_dots(d_scores, others, step);
    weights.each([&](float &weight, int i, int j) {
        weight = quick_exp2(weight * (scale * LOG2_E) + offsets(i, j).score);
        d_scores.at(i, j) = weight * (d_scores.at(i, j) + offsets(i, j).d_weight);
    });
}

/* Four neighbouring lanes find a query's offsets. Reading the last query or packet again, in place of those
 * past the end, needs no branch and so lets all the loads be in flight at once. */
template <int WIDTH>
static __device__ query_offsets find_offsets(const backward_arrays &args, const token_side &queries,
                                             token_place query) {
    using Packet = packet<uint16_t, BF16_PACKET>;
    query.token = min(query.token, queries.tokens - 1);
    bf16_span out = queries.span(args.forward.out, query), d_out = queries.span(args.d_out, query);
    float log_sum = args.forward.log_sums[queries.index(query)], dot = 0;
    UNROLL
    for (int done = 0; done < WIDTH / BF16_PACKET; done += 4) {
        int wanted = done + lane_index() % 4, place = min(wanted, queries.width / BF16_PACKET - 1);
        Packet::values a = Packet::load(out.at(0, place), 0), b = Packet::load(d_out.at(0, place), 0);
        float part = 0;
        UNROLL
        for (int k = 0; k < BF16_PACKET; k++)
            part += a[k] * b[k];
        dot += place == wanted ? part : 0;
    }
    return {-log_sum * LOG2_E, -across_lanes<sum_of, 4>(dot)};
}

template <class Tiling>
struct query_gradient_memory {
    own_tile<Tiling> query, d_out;
    key_stage<Tiling> stages[2];
    bf16_span d_query; /* kept here to save registers */
};

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    mma_query_gradient_kernel(sweep_plan plan, backward_arrays args) {
    constexpr int ROWS = head_sums<Tiling>::ROWS;
    auto &memory = *dynamic_shared<query_gradient_memory<Tiling>>();
    const olk_attention_args &forward = args.forward;
    token_place own = plan.piece(Tiling::BLOCK_TOKENS, true);
    memory.query.template start_load<Tiling::THREADS>(plan.own.span(forward.query, own));
    memory.d_out.template start_load<Tiling::THREADS>(plan.own.span(args.d_out, own));
    sweep_over_keys<Tiling> keys(plan, own, forward.documents, memory.stages, forward);
    head_sums<Tiling> d_query;
    query_offsets offsets[ROWS];
    int first = own.token + keys.warp_first;
    UNROLL
    for (int i = 0; i < ROWS; i++)
        offsets[i] = find_offsets<Tiling::WIDTH>(args, plan.own, {own.row, own.head, first + d_query.row(i)});
    UNROLL
    for (int i = 0; i < ROWS; i++)
        if (d_query.column(0) == 0 && first + d_query.row(i) < plan.own.tokens)
            args.offsets[plan.own.index({own.row, own.head, first + d_query.row(i)})] = offsets[i];
    if (threadIdx.x == 0)
        memory.d_query = plan.own.span(args.d_query, own);
    keys.wait();

    own_tokens<Tiling> query(memory.query, keys.warp_first), d_out(memory.d_out, keys.warp_first);
    keys.run([&](key_stage<Tiling> &stage, int step, auto hide) {
        pair_sums<Tiling> weights, d_scores;
        query.add_dots(weights, stage.key, step);
        hide(weights);
        auto of_pair = [&](int i, int) { return offsets[i]; };
        differentiate<Tiling>(weights, d_scores, forward.scale, of_pair, d_out, stage.value, step);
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

    __device__ void start_load(const backward_arrays &args, const token_side &queries, token_place from) {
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

/* The sweep goes over all the heads of queries that share the block's keys. */
template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    mma_key_gradient_kernel(sweep_plan plan, backward_arrays args) {
    auto &memory = *dynamic_shared<key_gradient_memory<Tiling>>();
    const olk_attention_args &forward = args.forward;
    token_place own = plan.piece(Tiling::BLOCK_TOKENS, false);
    memory.key.template start_load<Tiling::THREADS>(plan.own.span(forward.key, own));
    memory.value.template start_load<Tiling::THREADS>(plan.own.span(forward.value, own));
    sweep<Tiling, false, query_stage<Tiling>, backward_arrays> queries(plan, own, forward.documents,
                                                                       memory.stages, args);
    if (threadIdx.x == 0) {
        memory.d_key = plan.own.span(args.d_key, own);
        memory.d_value = plan.own.span(args.d_value, own);
    }
    queries.wait();

    own_tokens<Tiling> key(memory.key, queries.warp_first), value(memory.value, queries.warp_first);
    head_sums<Tiling> d_key, d_value;
    queries.run([&](query_stage<Tiling> &stage, int step, auto hide) {
        pair_sums<Tiling> weights, d_scores;
        key.add_dots(weights, stage.query, step);
        hide(weights);
        auto of_pair = [&](int, int j) { return stage.offsets[step + weights.column(j)]; };
        differentiate<Tiling>(weights, d_scores, forward.scale, of_pair, value, stage.d_out, step);
        d_value.add_weighted(weights, stage.d_out, step);
        d_key.add_weighted(d_scores, stage.query, step);
    });
    d_key.each([&](float &sum, int, int) { sum *= forward.scale; });
    d_key.store(memory.d_key, memory.key, queries.warp_first);
    d_value.store(memory.d_value, memory.value, queries.warp_first);
}

template <class Tiling>
static olk_result find_query_gradient(olk_device *device, const backward_arrays &args) {
    return run_sweeps<mma_query_gradient_kernel<Tiling>, Tiling, query_gradient_memory<Tiling>>(
        device, plan_sweep<Tiling, true>(args.forward), args);
}

template <class Tiling>
static olk_result find_key_gradients(olk_device *device, const backward_arrays &args) {
    return run_sweeps<mma_key_gradient_kernel<Tiling>, Tiling, key_gradient_memory<Tiling>>(
        device, plan_sweep<Tiling, false>(args.forward), args);
}

olk_result attend_backward_by_mma(olk_device *device, const olk_attention_backward_args &args,
                                  query_offsets *offsets) {
    backward_arrays arrays = {args, offsets};
    if (args.forward.width <= 64) {
        OLK_CUDA_TRY((find_query_gradient<mma_tiling<64, 4, 2, 64, 32, true, 2>>(device, arrays)));
        return find_key_gradients<mma_tiling<64, 4, 2, 64, 32, false, 2>>(device, arrays);
    }
    OLK_CUDA_TRY((find_query_gradient<mma_tiling<128, 4, 2, 32, 32, false, 2>>(device, arrays)));
    return find_key_gradients<mma_tiling<128, 4, 1, 64, 32, false, 2>>(device, arrays);
}
