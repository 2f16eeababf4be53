/* The main loop that the three mma kernels share. It decides which tokens a block owns, which tiles of other
 * tokens it must visit, and which pairs are masked. It double-buffers those tiles in shared memory with
 * cp.async. */
#ifndef OLK_OPS_CUDA_ATTENTION_MMA_MAINLOOP_CUH
#define OLK_OPS_CUDA_ATTENTION_MMA_MAINLOOP_CUH

#include "ops/cuda/attention_mma_tiles.cuh"
#include "ops/cuda/attention_paths.h"
#include "ops/cuda/reduce.cuh"

constexpr float LOG2_E = 1.442695041f, LN_2 = 0.6931471806f;

/* A token of a head. */
struct token_coord {
    int sequence, head, token;
};

/* The sizes of one side of attention: the queries or the keys. */
struct token_side {
    int tokens, heads, head_dim;
    int first_position; /* the position of token 0 among the keys */

    __device__ bf16_span span(olk_heads array, token_coord from) const {
        auto stride = (unsigned)array.token_stride;
        auto *head = static_cast<uint16_t *>(array.data) + from.sequence * array.batch_stride +
                     (unsigned)(from.head * head_dim);
        return {head + (size_t)(unsigned)from.token * stride, stride, tokens - from.token, head_dim};
    }

    __device__ bf16_span span(const void *dense, token_coord from) const {
        int64_t token_stride = heads * head_dim;
        return span({const_cast<void *>(dense), tokens * token_stride, token_stride}, from);
    }

    /* Returns a token's index in an array of [batch_size, heads, tokens]. */
    __device__ unsigned index(token_coord place) const {
        return (place.sequence * heads + place.head) * tokens + place.token;
    }
};

/* A launch's sizes, and the order in which its blocks take their tiles. */
struct mainloop_params {
    token_side own, other;
    int window; /* never 0 */
    int group;  /* the number of query heads for each KV head */
    bool documents_are_runs;
    int blocks, blocks_per_head, heads_per_section;

    /* Returns the tile that this block owns. Tiles with the most work should start first, so that the launch
     * ends evenly. A head's tiles should also run together, so that the head stays in the L2 cache. Heads
     * therefore go in sections that fit in L2, and each section runs from its longest tiles to its
     * shortest. */
    __device__ token_coord block_tile(int block_tokens, bool last_is_longest) const {
        int from_end = blocks - 1 - (int)blockIdx.x, blocks_per_section = heads_per_section * blocks_per_head;
        int first_head = from_end / blocks_per_section * heads_per_section;
        int heads = min(heads_per_section, blocks / blocks_per_head - first_head);
        int head = first_head + from_end % blocks_per_section % heads,
            rank = from_end % blocks_per_section / heads;
        return {head / own.heads, head % own.heads,
                (last_is_longest ? rank : blocks_per_head - 1 - rank) * block_tokens};
    }
};

/* Each KV head counts as `key_splits` heads, which divide its group of query heads among them. */
template <class Tiling, bool owns_queries>
static mainloop_params make_mainloop_params(const olk_attention_args &args, int key_splits = 1) {
    constexpr int64_t SECTION_BYTES = 16 << 20;
    token_side queries = {(int)args.queries, (int)args.heads, (int)args.head_dim,
                          (int)(args.keys - args.queries)};
    token_side keys = {(int)args.keys, (int)args.kv_heads * key_splits, (int)args.head_dim, 0};
    mainloop_params params = {};
    params.own = owns_queries ? queries : keys;
    params.other = owns_queries ? keys : queries;
    params.window = (int)(args.window == 0 || args.window > args.keys ? args.keys : args.window);
    params.group = queries.heads / keys.heads;
    params.documents_are_runs = args.document_count > 0;
    params.blocks_per_head = (int)olk_divide_up(params.own.tokens, Tiling::BLOCK_TOKENS);
    params.blocks = (int)args.batch_size * params.own.heads * params.blocks_per_head;
    int64_t other_head_bytes = 2 * args.head_dim * params.other.tokens * (int64_t)sizeof(uint16_t);
    params.heads_per_section =
        (int)olk_clamp(SECTION_BYTES / other_head_bytes * params.own.heads / params.other.heads, 1,
                       args.batch_size * params.own.heads);
    return params;
}

/* Starts an asynchronous copy of one value for each token of a tile, of which `count` exist. */
template <int TILE, class T>
static __device__ void start_load(T (&tile)[TILE], const T *from, int count) {
    int token = (int)threadIdx.x;
    if (token < TILE)
        start_copy<sizeof(T)>(&tile[token], from + token, token < count);
}

/* What a block that owns queries needs of a tile of keys. */
template <class Tiling>
struct key_stage {
    other_tile<Tiling> key, value;
    int32_t documents[Tiling::TILE];

    __device__ void start_load(const olk_attention_args &args, const token_side &keys, token_coord from) {
        key.template start_load<Tiling::THREADS>(keys.span(args.key, from));
        value.template start_load<Tiling::THREADS>(keys.span(args.value, from));
    }
};

struct int_min_of {
    static __device__ int combine(int a, int b) {
        return min(a, b);
    }
};

struct int_max_of {
    static __device__ int combine(int a, int b) {
        return max(a, b);
    }
};

/* Bounds on some tokens' document ids. Because ids need not rise, an id within the bounds may belong to none
 * of the tokens. */
struct id_range {
    int low, high;

    __device__ bool holds(int id) const {
        return low <= id && id <= high;
    }
    __device__ id_range across_warp() const {
        return {__reduce_min_sync(FULL_WARP, low), __reduce_max_sync(FULL_WARP, high)};
    }
};

/* Returns how many steps in one `direction`, up to `most`, stay within the run of ids that `from` is in. No
 * id beyond the run may equal the run's id. The warp does a 32-way search, in which three rounds cover 32,768
 * tokens. */
static inline __device__ int reach_of_run(const int32_t *from, int direction, int most) {
    int id = *from, reach = 0;
    while (reach < most) {
        int stride = (most - reach + WARP - 1) / WARP, tried = min(reach + (lane_index() + 1) * stride, most);
        reach = __reduce_max_sync(FULL_WARP, from[direction * tried] == id ? tried : reach);
        most = min(most, reach + stride - 1);
    }
    return reach;
}

/* One block's loop over the other tokens. A Stage holds one tile of them, and the next tile is loaded while
 * the warps work on the current one. */
template <class Tiling, bool owns_queries, class Stage, class Source>
class mainloop {
    static_assert(Tiling::WARP_TOKENS <= WARP && Tiling::TILE <= Tiling::THREADS);

  public:
    /* The first of this warp's tokens among the block's. The shuffle tells nvcc that the value is uniform
     * across the warp. */
    const int warp_first = __shfl_sync(FULL_WARP, (int)(threadIdx.x / WARP), 0) * Tiling::WARP_TOKENS;

    /* Starts to load the first tile, from `from`. */
    __device__ mainloop(const mainloop_params &sizes, token_coord block_tile, const int32_t *all_documents,
                        Stage *two_stages, const Source &from)
        : params(sizes), own(block_tile), documents(all_documents), stages(two_stages), source(from) {
        int position = params.own.first_position + own.token - params.other.first_position;
        first = max(owns_queries ? position - params.window + 1 : position, 0);
        end = min(position + Tiling::BLOCK_TOKENS + (owns_queries ? 0 : params.window - 1),
                  params.other.tokens);
        if (documents) {
            if (threadIdx.x < Tiling::BLOCK_TOKENS)
                own_ids()[threadIdx.x] = own_document((int)threadIdx.x);
            if (params.documents_are_runs)
                stop_at_end_of_run(position);
            else
                leave_out_other_documents();
        }
        if (owns_queries) /* aligns the steps with the causal diagonal */
            first -= first % Tiling::TILE;
        if (first < end)
            start_load(stages[0], first_tile());
    }

    /* Waits for the first tile, and for whatever else the block has started to load. */
    __device__ void wait() const {
        wait_for_copies();
        __syncthreads();
    }

    /* Calls work(stage, step, apply_mask) for each step in which this warp may have an unmasked pair. `step`
     * is the step's first token in the stage, and apply_mask(pairs) sets the masked pairs to -infinity. */
    template <class Work>
    __device__ void run(Work work) const {
        if (first >= end)
            return;
        token_coord tile = first_tile();
        NO_UNROLL
        for (int current = 0;; current ^= 1) {
            token_coord next = {tile.sequence, tile.head, tile.token + Tiling::TILE};
            bool is_last = false;
            if (next.token >= end) {
                next = {tile.sequence, tile.head + 1, first};
                is_last = owns_queries || next.head % params.group == 0;
            }
            if (!is_last)
                start_load(stages[current ^ 1], next);
            NO_UNROLL
            for (int step = 0; step < Tiling::TILE; step += Tiling::STEP)
                take_step(stages[current], tile.token, step, work);
            if (is_last)
                return;
            tile = next;
            wait();
        }
    }

  private:
    __device__ token_coord first_tile() const {
        return {own.sequence, owns_queries ? own.head / params.group : own.head * params.group, first};
    }

    __device__ const int32_t *documents_of(const token_side &side) const {
        return documents +
               (unsigned)(own.sequence * (side.first_position + side.tokens) + side.first_position);
    }

    /* The document ids of the block's tokens. They are in shared memory because a register for them would
     * spill. */
    static __device__ int32_t *own_ids() {
        __shared__ int32_t ids[Tiling::BLOCK_TOKENS];
        return ids;
    }

    /* Returns the document of one of the block's tokens. Tokens past the end count as the last one. */
    __device__ int own_document(int token) const {
        return documents_of(params.own)[min(own.token + token, params.own.tokens - 1)];
    }

    __device__ id_range block_documents() const {
        id_range ids = {INT32_MAX, INT32_MIN};
        UNROLL
        for (int done = 0; done < Tiling::BLOCK_TOKENS; done += WARP) {
            int id = own_document(done + lane_index());
            ids = {min(ids.low, id), max(ids.high, id)};
        }
        return ids.across_warp();
    }

    /* Shortens the loop to the far end of the block's outermost document. `position` is the position of the
     * block's first token among the other tokens. */
    __device__ void stop_at_end_of_run(int position) {
        const int32_t *ids = documents_of(params.other);
        if (owns_queries) {
            first = position - reach_of_run(ids + position, -1, position - first);
        } else {
            int last = min(position + Tiling::BLOCK_TOKENS, params.other.tokens) - 1;
            if (first < end)
                end = last + 1 + reach_of_run(ids + last, 1, end - 1 - last);
        }
    }

    /* If ids may recur, all of them must be read to find the farthest token that may share a document with
     * the block. */
    __device__ void leave_out_other_documents() {
        id_range block_ids = block_documents();
        const int32_t *ids = documents_of(params.other);
        int farthest = owns_queries ? end : first;
        for (int token = first + (int)threadIdx.x; token < end; token += Tiling::THREADS)
            if (block_ids.holds(ids[token]))
                farthest = owns_queries ? min(farthest, token) : max(farthest, token + 1);
        if (owns_queries)
            first = across_block<int_min_of>(farthest);
        else
            end = across_block<int_max_of>(farthest);
    }

    __device__ void start_load(Stage &stage, token_coord tile) const {
        stage.start_load(source, params.other, tile);
        if (documents)
            ::start_load(stage.documents, documents_of(params.other) + tile.token,
                         params.other.tokens - tile.token);
    }

    template <class Work>
    __device__ void take_step(Stage &stage, int tile_first, int step, Work work) const {
        /* The distance from key to query: for the step's first pair, and then its smallest and largest in the
         * step. */
        int lead = params.own.first_position + own.token + warp_first - params.other.first_position -
                   tile_first - step;
        int distance = owns_queries ? lead : -lead;
        int min_distance = distance - (owns_queries ? Tiling::STEP : Tiling::WARP_TOKENS) + 1;
        int max_distance = distance + (owns_queries ? Tiling::WARP_TOKENS : Tiling::STEP) - 1;
        if (max_distance < 0 || min_distance >= params.window || tile_first + step >= end ||
            own.token + warp_first >= params.own.tokens)
            return;
        bool crosses_mask_edge = min_distance < 0 || max_distance >= params.window, mixed = false;
        const int32_t *ids = stage.documents + step;
        if (documents) {
            int lane_id = own_ids()[warp_first + lane_index() % Tiling::WARP_TOKENS];
            id_range warp_ids = id_range{lane_id, lane_id}.across_warp();
            bool any_shared = false, any_foreign = warp_ids.low != warp_ids.high;
            UNROLL
            for (int done = 0; done < Tiling::STEP; done += WARP) {
                bool shared = warp_ids.holds(ids[(done + lane_index()) % Tiling::STEP]);
                any_shared |= shared;
                any_foreign |= !shared;
            }
            if (__ballot_sync(FULL_WARP, any_shared) == 0)
                return;
            mixed = __ballot_sync(FULL_WARP, any_foreign) != 0;
        }
        work(stage, step, [&](pair_sums<Tiling> &pairs) {
            if (crosses_mask_edge)
                mask_by_distance(pairs, distance);
            if (mixed)
                mask_by_document(pairs, ids);
        });
    }

    __device__ void mask_by_distance(pair_sums<Tiling> &pairs, int first_distance) const {
        pairs.each([&](float &pair, int i, int j) {
            int lead = pairs.row(i) - pairs.column(j);
            /* As unsigned, a negative distance is past any window. */
            if ((unsigned)(first_distance + (owns_queries ? lead : -lead)) >= (unsigned)params.window)
                pair = -INFINITY;
        });
    }

    __device__ void mask_by_document(pair_sums<Tiling> &pairs, const int32_t *ids) const {
        int of_row[pair_sums<Tiling>::ROWS];
        UNROLL
        for (int i = 0; i < pair_sums<Tiling>::ROWS; i++)
            of_row[i] = own_ids()[warp_first + pairs.row(i)];
        pairs.each([&](float &pair, int i, int j) {
            if (of_row[i] != ids[pairs.column(j)])
                pair = -INFINITY;
        });
    }

    const mainloop_params &params;
    token_coord own;
    const int32_t *documents;
    Stage *stages;
    const Source &source;
    int first, end; /* of the other tokens */
};

template <class Tiling>
using mainloop_over_keys = mainloop<Tiling, OWNS_QUERIES, key_stage<Tiling>, olk_attention_args>;

/* A multiprocessor holds as many blocks as fit in its shared memory, up to the number that __launch_bounds__
 * budgets registers for. */
template <class Tiling, template <class> class Memory>
static size_t resident_threads(const olk_device *device) {
    constexpr size_t RESERVED_AND_STATIC = 1024 + 640;
    size_t fitting = olk_cuda_gpu(device)->shared_bytes_per_multiprocessor /
                     (sizeof(Memory<Tiling>) + RESERVED_AND_STATIC);
    return std::min<size_t>(fitting, Tiling::BLOCKS) * Tiling::THREADS;
}

/* A lean tiling uses less shared memory, but does less work between barriers or for each load. It pays only
 * if it raises the occupancy. */
template <class Lean, class Usual, template <class> class Memory>
static bool gains_occupancy(const olk_device *device) {
    return resident_threads<Lean, Memory>(device) > resident_threads<Usual, Memory>(device);
}

/* Launches a kernel whose first parameter is a mainloop_params, and whose shared memory is a Memory. Unlike
 * `run`, this does not cap the grid, because tiles differ in length and a grid-stride loop would cost
 * registers. */
template <auto kernel, class Tiling, class Memory, class... Arguments>
static olk_result launch_mainloop(olk_device *device, const mainloop_params &params, Arguments... arguments) {
    static_assert(sizeof(Memory) <= 98 * 1024, "with the static part, what sm_86 gives a block is 99 KiB");
    size_t shared_bytes = kernel_registration<kernel, sizeof(Memory)>::entry.function.shared_bytes;
    cudaError_t code = launch(kernel, dim3((unsigned)params.blocks), dim3(Tiling::THREADS), shared_bytes,
                              olk_cuda_stream(device, OLK_STREAM_COMPUTE), params, arguments...);
    return olk_cuda_check(device, OLK_STAGE_LAUNCH, "cudaLaunchKernel", code);
}

#endif
