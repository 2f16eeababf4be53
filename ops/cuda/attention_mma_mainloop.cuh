/* A block's way through attention: which tokens it owns, which others it must visit, and which pairs are
 * masked. */
#ifndef OLK_OPS_CUDA_ATTENTION_MMA_MAINLOOP_CUH
#define OLK_OPS_CUDA_ATTENTION_MMA_MAINLOOP_CUH

#include "ops/cuda/attention_mma_tiles.cuh"
#include "ops/cuda/attention_paths.h"
#include "ops/cuda/reduce.cuh"

constexpr float LOG2_E = 1.442695041f, LN_2 = 0.6931471806f;

/* A token of a head. */
struct token_place {
    int row, head, token;
};

/* The queries or the keys. */
struct token_side {
    int tokens, heads, width;
    int first_position; /* where token 0 stands among the keys */

    __device__ bf16_span span(olk_heads array, token_place from) const {
        auto stride = (unsigned)array.token_stride;
        auto *head =
            static_cast<uint16_t *>(array.data) + from.row * array.row_stride + (unsigned)(from.head * width);
        return {head + (size_t)(unsigned)from.token * stride, stride, tokens - from.token, width};
    }

    __device__ bf16_span span(const void *dense, token_place from) const {
        int64_t token_stride = heads * width;
        return span({const_cast<void *>(dense), tokens * token_stride, token_stride}, from);
    }

    /* In an array of [rows, heads, tokens]. */
    __device__ unsigned index(token_place place) const {
        return (place.row * heads + place.head) * tokens + place.token;
    }
};

/* A launch's sizes, and the order of its pieces of work. A piece is what one block owns. */
struct sweep_plan {
    token_side own, other;
    int window; /* never 0 */
    int group;  /* the heads of queries that share one of keys */
    bool documents_are_runs;
    int pieces, pieces_of_head, heads_of_section;

    /* Long pieces should go first, so that the launch ends evenly, and a head's should run together, so that
     * it stays in the L2 cache. So heads go in sections that fit there, and each runs from long to short. */
    __device__ token_place piece(int tokens_of_piece, bool last_is_longest) const {
        int from_end = pieces - 1 - (int)blockIdx.x, pieces_of_section = heads_of_section * pieces_of_head;
        int first_head = from_end / pieces_of_section * heads_of_section;
        int heads = min(heads_of_section, pieces / pieces_of_head - first_head);
        int head = first_head + from_end % pieces_of_section % heads,
            rank = from_end % pieces_of_section / heads;
        return {head / own.heads, head % own.heads,
                (last_is_longest ? rank : pieces_of_head - 1 - rank) * tokens_of_piece};
    }
};

/* Each head of keys counts as `key_splits` heads, which share out its group. */
template <class Tiling, bool owns_queries>
static sweep_plan plan_sweep(const olk_attention_args &args, int key_splits = 1) {
    constexpr int64_t SECTION_BYTES = 16 << 20;
    token_side queries = {(int)args.queries, (int)args.heads, (int)args.width,
                          (int)(args.keys - args.queries)};
    token_side keys = {(int)args.keys, (int)args.kv_heads * key_splits, (int)args.width, 0};
    sweep_plan plan = {};
    plan.own = owns_queries ? queries : keys;
    plan.other = owns_queries ? keys : queries;
    plan.window = (int)(args.window == 0 || args.window > args.keys ? args.keys : args.window);
    plan.group = queries.heads / keys.heads;
    plan.documents_are_runs = args.document_count > 0;
    plan.pieces_of_head = (int)divide_up(plan.own.tokens, Tiling::BLOCK_TOKENS);
    plan.pieces = (int)args.rows * plan.own.heads * plan.pieces_of_head;
    int64_t other_head_bytes = 2 * args.width * plan.other.tokens * (int64_t)sizeof(uint16_t);
    plan.heads_of_section = (int)olk_clamp(
        SECTION_BYTES / other_head_bytes * plan.own.heads / plan.other.heads, 1, args.rows * plan.own.heads);
    return plan;
}

/* The block starts to copy a value for each token of a tile, of which `count` exist. */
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

    __device__ void start_load(const olk_attention_args &args, const token_side &keys, token_place from) {
        key.template start_load<Tiling::THREADS>(keys.span(args.key, from));
        value.template start_load<Tiling::THREADS>(keys.span(args.value, from));
    }
};

struct lowest_of {
    static __device__ int combine(int a, int b) {
        return min(a, b);
    }
};

struct highest_of {
    static __device__ int combine(int a, int b) {
        return max(a, b);
    }
};

/* Bounds on some tokens' document ids. Ids need not rise, so one within the bounds may belong to none. */
struct id_range {
    int low, high;

    __device__ bool holds(int id) const {
        return low <= id && id <= high;
    }
    __device__ id_range across_warp() const {
        return {__reduce_min_sync(WHOLE_WARP, low), __reduce_max_sync(WHOLE_WARP, high)};
    }
};

/* How many steps in one `direction`, up to `most`, stay within the run of ids that `from` is in. No id beyond
 * the run may equal it. A warp looks in 32 places at once, so three turns cover 32,768 tokens. */
static inline __device__ int reach_of_run(const int32_t *from, int direction, int most) {
    int id = *from, reach = 0;
    while (reach < most) {
        int stride = (most - reach + WARP - 1) / WARP, tried = min(reach + (lane_index() + 1) * stride, most);
        reach = __reduce_max_sync(WHOLE_WARP, from[direction * tried] == id ? tried : reach);
        most = min(most, reach + stride - 1);
    }
    return reach;
}

/* One piece of work. A Stage holds a tile of other tokens; while warps work on one, the next is loaded. */
template <class Tiling, bool owns_queries, class Stage, class Source>
class sweep {
    static_assert(Tiling::WARP_TOKENS <= WARP && Tiling::TILE <= Tiling::THREADS);

  public:
    /* The first of this warp's tokens, among the block's. The shuffle tells nvcc that lanes agree. */
    const int warp_first = __shfl_sync(WHOLE_WARP, (int)(threadIdx.x / WARP), 0) * Tiling::WARP_TOKENS;

    /* Starts to load the first tile, from `from`. */
    __device__ sweep(const sweep_plan &sizes, token_place piece, const int32_t *all_documents,
                     Stage *two_stages, const Source &from)
        : plan(sizes), own(piece), documents(all_documents), stages(two_stages), source(from) {
        int position = plan.own.first_position + own.token - plan.other.first_position;
        first = max(owns_queries ? position - plan.window + 1 : position, 0);
        end = min(position + Tiling::BLOCK_TOKENS + (owns_queries ? 0 : plan.window - 1), plan.other.tokens);
        if (documents) {
            if (threadIdx.x < Tiling::BLOCK_TOKENS)
                own_ids()[threadIdx.x] = own_document((int)threadIdx.x);
            if (plan.documents_are_runs)
                stop_at_end_of_run(position);
            else
                leave_out_other_documents();
        }
        if (owns_queries) /* so that steps meet the diagonal squarely */
            first -= first % Tiling::TILE;
        if (first < end)
            start_load(stages[0], first_tile());
    }

    /* After this the first tile is there, and so is whatever else the block has started to load. */
    __device__ void wait() const {
        wait_for_copies();
        __syncthreads();
    }

    /* Calls work(stage, step, hide) for each step in which this warp may have a pair that is not masked.
     * `step` is its first token in the stage, and hide(pairs) sets those that are masked to -infinity. */
    template <class Work>
    __device__ void run(Work work) const {
        if (first >= end)
            return;
        token_place tile = first_tile();
        NO_UNROLL
        for (int turn = 0;; turn ^= 1) {
            token_place next = {tile.row, tile.head, tile.token + Tiling::TILE};
            bool is_last = false;
            if (next.token >= end) {
                next = {tile.row, tile.head + 1, first};
                is_last = owns_queries || next.head % plan.group == 0;
            }
            if (!is_last)
                start_load(stages[turn ^ 1], next);
            NO_UNROLL
            for (int step = 0; step < Tiling::TILE; step += Tiling::STEP)
                take_step(stages[turn], tile.token, step, work);
            if (is_last)
                return;
            tile = next;
            wait();
        }
    }

  private:
    __device__ token_place first_tile() const {
        return {own.row, owns_queries ? own.head / plan.group : own.head * plan.group, first};
    }

    __device__ const int32_t *documents_of(const token_side &side) const {
        return documents + (unsigned)(own.row * (side.first_position + side.tokens) + side.first_position);
    }

    /* The documents of the block's tokens. In a register, a lane's would spill. */
    static __device__ int32_t *own_ids() {
        __shared__ int32_t ids[Tiling::BLOCK_TOKENS];
        return ids;
    }

    /* Of one of the block's tokens. Those past the end count as the last. */
    __device__ int own_document(int token) const {
        return documents_of(plan.own)[min(own.token + token, plan.own.tokens - 1)];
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

    /* Moves the far end of the sweep to that of the block's outermost document. `position` is where the
     * block's first token stands among the others. */
    __device__ void stop_at_end_of_run(int position) {
        const int32_t *ids = documents_of(plan.other);
        if (owns_queries) {
            first = position - reach_of_run(ids + position, -1, position - first);
        } else {
            int last = min(position + Tiling::BLOCK_TOKENS, plan.other.tokens) - 1;
            if (first < end)
                end = last + 1 + reach_of_run(ids + last, 1, end - 1 - last);
        }
    }

    /* Where ids may recur, all must be read to find the farthest token that may share one with the block. */
    __device__ void leave_out_other_documents() {
        id_range block_ids = block_documents();
        const int32_t *ids = documents_of(plan.other);
        int farthest = owns_queries ? end : first;
        for (int token = first + (int)threadIdx.x; token < end; token += Tiling::THREADS)
            if (block_ids.holds(ids[token]))
                farthest = owns_queries ? min(farthest, token) : max(farthest, token + 1);
        if (owns_queries)
            first = across_block<lowest_of>(farthest);
        else
            end = across_block<highest_of>(farthest);
    }

    __device__ void start_load(Stage &stage, token_place tile) const {
        stage.start_load(source, plan.other, tile);
        if (documents)
            ::start_load(stage.documents, documents_of(plan.other) + tile.token,
                         plan.other.tokens - tile.token);
    }

    template <class Work>
    __device__ void take_step(Stage &stage, int tile_first, int step, Work work) const {
        /* How far the query is past the key, in the step's first pair, and at the least and the most. */
        int lead =
            plan.own.first_position + own.token + warp_first - plan.other.first_position - tile_first - step;
        int distance = owns_queries ? lead : -lead;
        int least = distance - (owns_queries ? Tiling::STEP : Tiling::WARP_TOKENS) + 1;
        int most = distance + (owns_queries ? Tiling::WARP_TOKENS : Tiling::STEP) - 1;
        if (most < 0 || least >= plan.window || tile_first + step >= end ||
            own.token + warp_first >= plan.own.tokens)
            return;
        bool cut = least < 0 || most >= plan.window, mixed = false;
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
            if (__ballot_sync(WHOLE_WARP, any_shared) == 0)
                return;
            mixed = __ballot_sync(WHOLE_WARP, any_foreign) != 0;
        }
        work(stage, step, [&](pair_sums<Tiling> &pairs) {
            if (cut)
                hide_by_distance(pairs, distance);
            if (mixed)
                hide_by_document(pairs, ids);
        });
    }

    __device__ void hide_by_distance(pair_sums<Tiling> &pairs, int first_distance) const {
        pairs.each([&](float &pair, int i, int j) {
            int lead = pairs.row(i) - pairs.column(j);
            /* As unsigned, a negative distance is past any window. */
            if ((unsigned)(first_distance + (owns_queries ? lead : -lead)) >= (unsigned)plan.window)
                pair = -INFINITY;
        });
    }

    __device__ void hide_by_document(pair_sums<Tiling> &pairs, const int32_t *ids) const {
        int of_row[pair_sums<Tiling>::ROWS];
        UNROLL
        for (int i = 0; i < pair_sums<Tiling>::ROWS; i++)
            of_row[i] = own_ids()[warp_first + pairs.row(i)];
        pairs.each([&](float &pair, int i, int j) {
            if (of_row[i] != ids[pairs.column(j)])
                pair = -INFINITY;
        });
    }

    const sweep_plan &plan;
    token_place own;
    const int32_t *documents;
    Stage *stages;
    const Source &source;
    int first, end; /* of the other tokens */
};

template <class Tiling>
using sweep_over_keys = sweep<Tiling, true, key_stage<Tiling>, olk_attention_args>;

/* A multiprocessor holds the blocks that fit its shared memory, up to those that registers are rationed for.
 */
template <class Tiling, template <class> class Memory>
static size_t resident_threads(const olk_device *device) {
    constexpr size_t RESERVED_AND_STATIC = 1024 + 640;
    size_t fitting =
        olk_attention_state(device)->shared_bytes / (sizeof(Memory<Tiling>) + RESERVED_AND_STATIC);
    return std::min<size_t>(fitting, Tiling::BLOCKS) * Tiling::THREADS;
}

/* A lean tiling does less work between barriers, or for each load, so it pays only if more warps then fit. */
template <class Lean, class Usual, template <class> class Memory>
static bool gains_occupancy(const olk_device *device) {
    return resident_threads<Lean, Memory>(device) > resident_threads<Usual, Memory>(device);
}

/* Launches a kernel, whose first parameter is its plan and whose shared memory is a Memory. Unlike `run`,
 * this does not cap the grid: pieces differ in length, and a loop over them would cost registers. */
template <auto kernel, class Tiling, class Memory, class... Arguments>
static olk_result run_sweeps(olk_device *device, const sweep_plan &plan, Arguments... arguments) {
    static_assert(sizeof(Memory) <= 98 * 1024, "with the static part, what sm_86 gives a block is 99 KiB");
    size_t shared_bytes = listing<kernel, sizeof(Memory)>::entry.function.shared_bytes;
    cudaError_t code = launch(kernel, dim3((unsigned)plan.pieces), dim3(Tiling::THREADS), shared_bytes,
                              olk_cuda_stream(device, OLK_STREAM_COMPUTE), plan, arguments...);
    return olk_cuda_check(device, OLK_STAGE_LAUNCH, "cudaLaunchKernel", code);
}

#endif
