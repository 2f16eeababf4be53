/* How much work attention's kernels are given, as the PTX interpreter counts it. */
#include <stdlib.h>
#include <string.h>

#include "tests/ops/cuda/attention_check.h"
#include "tests/sim/probe.h"

static const olk_sim_probe *probe;

static olk_sim_record record_of(olk_result (*start)(problem), problem p) {
    probe->start();
    check_done(&cuda, start(p));
    wait_for_cuda();
    return probe->stop();
}

static void a_small_grid_of_keys_has_a_block_for_each_query_head(void **state) {
    (void)state;
    problem grouped = {"grouped", SIZES(1, 1, 2000, 7, 1), .head_dim = 32, .window = 2};
    problem ungrouped = grouped;
    ungrouped.kv_heads = grouped.heads;
    assert_true(record_of(start_backward, grouped).blocks >= record_of(start_backward, ungrouped).blocks);
}

/* Each split has scratch of its own, for a bf16 gradient of the key and of the value. */
static int64_t splits_for(int64_t batch_size, int64_t tokens, int64_t heads, int64_t kv_heads,
                          int64_t head_dim) {
    olk_attention_backward_args args = {.forward = {OLK_BF16,
                                                    SIZES(batch_size, tokens, tokens, heads, kv_heads),
                                                    .head_dim = head_dim, .scale = 1}};
    int64_t bytes = (int64_t)cuda.kernels->attention_backward_scratch(&cuda.device, &args) -
                    batch_size * tokens * heads * 8;
    return bytes == 0 ? 1 : bytes / (batch_size * tokens * kv_heads * head_dim * 4);
}

static void groups_are_split_no_further_than_fills_a_gpu(void **state) {
    (void)state;
    assert_int_equal(splits_for(16, 1024, 14, 2, 64), 7);  /* Qwen2.5-0.5B */
    assert_int_equal(splits_for(16, 1024, 12, 2, 128), 2); /* Qwen2.5-1.5B */
    assert_int_equal(splits_for(1, 8192, 32, 8, 128), 1);  /* Llama 3.1 8B */
    assert_int_equal(splits_for(1, 8192, 4, 1, 128), 4);   /* the same on 8 tensor-parallel ranks */
}

static void a_block_reads_few_ids_of_other_documents(void **state) {
    (void)state;
    problem p = {"short documents in a long row", SIZES(1, 16, 32768, 1, 1), .head_dim = 32,
                 .documents = PACKED, .run = 40};
    check(p);
    assert_in_range(record_of(start_forward, p).loaded_bytes, 1, p.keys * sizeof(int32_t) / 4);
}

/* A block whose window reaches one token past its own loads one more tile. */
static int64_t tile_bytes(olk_result (*start)(problem), problem p) {
    problem wider = p;
    p.window = 1;
    wider.window = 2;
    return record_of(start, wider).loaded_bytes - record_of(start, p).loaded_bytes;
}

static bool gpu_is(const char *name) {
    const char *gpu = getenv("OARLOCK_SIM_GPU");
    return gpu && strcmp(gpu, name) == 0;
}

/* With full-size tiles, two blocks just fail to fit 99 KiB of shared memory. */
static void small_head_dims_gain_from_small_tiles_only_in_99_kib(void **state) {
    (void)state;
    const int tile = gpu_is("ada") ? 32 : 64, two_heads = 2 * 64 * sizeof(uint16_t);
    assert_int_equal(tile_bytes(start_forward, (problem){"keys", SIZES(1, 1, 129, 1, 1), .head_dim = 64}),
                     tile * two_heads);
}

/* Two blocks fit an H100 with either tile, and one fits a GPU with 99 KiB. */
static void large_head_dims_gain_from_small_tiles_only_on_an_a100(void **state) {
    (void)state;
    int tile = gpu_is("ampere") ? 32 : 64;
    const int two_heads = 2 * 128 * sizeof(uint16_t), offsets = 2 * sizeof(float);
    assert_int_equal(tile_bytes(start_forward, (problem){"keys", SIZES(1, 1, 129, 1, 1), .head_dim = 128}),
                     tile * two_heads);
    assert_int_equal(
        tile_bytes(start_backward, (problem){"queries", SIZES(1, 128, 128, 1, 1), .head_dim = 128}),
        tile * (two_heads + offsets));
}

/* A token costs three words: its id, its neighbour's, and its log-sum-exp. */
static void a_pass_on_cudnn_reads_the_ids_once(void **state) {
    (void)state;
    skip_without_cudnn();
    problem p = {"packed", SIZES(4, 256, 256, 1, 1), .head_dim = 32, .documents = PACKED, .run = 200};
    check_paths(p, "cudnn", "cudnn");
    assert_in_range(record_of(start_forward, p).loaded_bytes, 1, p.batch_size * p.keys * 4 * sizeof(int32_t));
}

int main(void) {
    probe = plugin_symbol(OLK_SIM_PROBE);
    use_path("mma");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_grid_of_keys_has_a_block_for_each_query_head),
        cmocka_unit_test(groups_are_split_no_further_than_fills_a_gpu),
        cmocka_unit_test(a_block_reads_few_ids_of_other_documents),
        cmocka_unit_test(small_head_dims_gain_from_small_tiles_only_in_99_kib),
        cmocka_unit_test(large_head_dims_gain_from_small_tiles_only_on_an_a100),
        cmocka_unit_test(a_pass_on_cudnn_reads_the_ids_once),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
