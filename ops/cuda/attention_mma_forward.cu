/* The forward pass of attention on tensor cores. Scores are scaled by log2(e), so that each exponential is
 * one exp2 instruction. */
#include <float.h>

#include "ops/cuda/attention_mma_mainloop.cuh"

/* The online softmax of a warp's queries, and their unnormalised outputs. */
template <class Tiling>
struct online_softmax {
    static constexpr int ROWS = head_sums<Tiling>::ROWS;
    /* An unnormalised probability is 2 ^ (score - base). Since any base gives the same softmax, the base need
     * not be the exact running maximum. It moves only when a score is this far above it, and most steps
     * therefore rescale nothing. */
    static constexpr float HEADROOM = 8;

    float bases[ROWS], sums[ROWS] = {}; /* `sums` has only this lane's keys */
    head_sums<Tiling> out;

    /* The bases start finite, so that a query whose keys have all been masked so far gets probabilities of 0
     * and not NaN. */
    __device__ online_softmax() {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            bases[i] = -FLT_MAX;
    }

    /* Turns a step's dot products into unnormalised probabilities. */
    __device__ void exponentiate(pair_sums<Tiling> &dots, float scale) {
        float row_maxes[ROWS] = {};
        dots.each([&](float dot, int i, int j) { row_maxes[i] = j == 0 ? dot : fmaxf(row_maxes[i], dot); });
        bool outgrown = false;
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            row_maxes[i] *= scale;
            outgrown |= row_maxes[i] > bases[i] + HEADROOM;
        }
        if (__ballot_sync(FULL_WARP, outgrown) != 0)
            raise_bases(row_maxes);
        dots.each([&](float &dot, int i, int) {
            dot = quick_exp2(dot * scale - bases[i]);
            sums[i] += dot;
        });
    }

    /* Each query raises its base by itself, so that not even its rounding depends on tokens that are masked
     * for it. */
    __device__ void raise_bases(const float (&row_maxes)[ROWS]) {
        float rescales[ROWS];
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            float row_max = across_lanes<max_of, 4>(row_maxes[i]);
            float base = row_max > bases[i] + HEADROOM ? row_max : bases[i];
            rescales[i] = quick_exp2(bases[i] - base);
            bases[i] = base;
            sums[i] *= rescales[i];
        }
        out.each([&](float &sum, int i, int) { sum *= rescales[i]; });
    }

    /* Normalises the outputs, and writes the log-sum-exp of the first `count` queries. */
    __device__ void finish(float *lse, int count) {
        float inverse_sums[ROWS];
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            float sum = across_lanes<sum_of, 4>(sums[i]);
            inverse_sums[i] = __fdividef(1, sum);
            if (out.column(0) == 0 && out.row(i) < count)
                lse[out.row(i)] = bases[i] * LN_2 + __logf(sum);
        }
        out.each([&](float &sum, int i, int) { sum *= inverse_sums[i]; });
    }
};

template <class Tiling>
struct forward_memory {
    own_tile<Tiling> query;
    key_stage<Tiling> stages[2];
    /* Where the results go. These would spill if they were kept in registers throughout the main loop. */
    bf16_span out;
    float *lse;
};

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    mma_attention_kernel(mainloop_params params, olk_attention_args args) {
    auto &memory = *dynamic_shared<forward_memory<Tiling>>();
    token_coord own = params.block_tile(Tiling::BLOCK_TOKENS, /*last_is_longest=*/true);
    memory.query.template start_load<Tiling::THREADS>(params.own.span(args.query, own));
    mainloop_over_keys<Tiling> keys(params, own, args.documents, memory.stages, args);
    if (threadIdx.x == 0) {
        memory.out = params.own.span(args.out, own);
        memory.lse = args.lse + params.own.index(own);
    }
    keys.wait();

    own_tokens<Tiling> query(memory.query, keys.warp_first);
    online_softmax<Tiling> softmax;
    keys.run([&](key_stage<Tiling> &stage, int step, auto apply_mask) {
        pair_sums<Tiling> probs;
        query.add_dots(probs, stage.key, step);
        apply_mask(probs);
        softmax.exponentiate(probs, args.scale * LOG2_E);
        softmax.out.add_weighted(probs, stage.value, step);
    });
    softmax.finish(memory.lse + keys.warp_first, memory.out.count - keys.warp_first);
    softmax.out.store(memory.out, memory.query, keys.warp_first);
}

template <class Tiling>
static olk_result attend(olk_device *device, const olk_attention_args &args) {
    return launch_mainloop<mma_attention_kernel<Tiling>, Tiling, forward_memory<Tiling>>(
        device, make_mainloop_params<Tiling, OWNS_QUERIES>(args), args);
}

template <class Usual, class Lean>
static olk_result attend_with_either(olk_device *device, const olk_attention_args &args) {
    if (gains_occupancy<Lean, Usual, forward_memory>(device))
        return attend<Lean>(device, args);
    return attend<Usual>(device, args);
}

olk_result attend_by_mma(olk_device *device, const olk_attention_args &args) {
    if (args.head_dim <= 64)
        return attend_with_either<mma_tiling<64, 4, 2, 64, 64, IN_REGISTERS, 2>,
                                  mma_tiling<64, 4, 2, 32, 32, IN_REGISTERS, 2>>(device, args);
    return attend_with_either<mma_tiling<128, 4, 2, 64, 32, IN_SHARED, 2>,
                              mma_tiling<128, 4, 2, 32, 32, IN_SHARED, 2>>(device, args);
}
