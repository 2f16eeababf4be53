/* A step's memory: meta predicts it, it is steady, and the micro-batch sets it. */
#include "tests/scheduler/suites.h"

static olk_memory_info memory_of(const tiny_trainer *trainer) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(trainer->job, &memory), OLK_OK);
    return memory;
}

static void check_meta_against_cpu(tiny_options options, int threads) {
    olk_job_options job_options = layout_job_options(tested_layout);
    job_options.device = OLK_DEVICE_CPU;
    job_options.threads = threads;
    job_options.logits_chunk_bytes = 4096;
    tiny_trainer *real = tiny_create(options, &job_options);
    job_options.device = OLK_DEVICE_META;
    job_options.meta_rank = olk_job_rank(real->job, OLK_AXIS_WORLD);
    job_options.meta_ranks = olk_job_ranks(real->job, OLK_AXIS_WORLD);
    tiny_trainer *meta = tiny_create(options, &job_options);

    /* Each needs more than the one before, on some rank, and none divides evenly. */
    const tiny_batch batches[] = {{.samples = 1}, {.samples = 7, .micro_batch = 2}, {.samples = 13}};
    for (int step = 0; step < COUNT_OF(batches); step++) {
        olk_step_info info = tiny_step(real, batches[step]);
        tiny_step(meta, batches[step]);
        olk_memory_info memory = memory_of(real);
        assert_true(memory.peak > memory.in_use ||
                    olk_job_rank(real->job, OLK_AXIS_DATA) >= batches[step].samples);
        assert_int_equal(memory_of(meta).peak, memory.peak);
        assert_int_equal(memory_of(meta).in_use, memory.in_use);
        olk_all_reduce_host(real->job, &memory.peak, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MAX);
        assert_int_equal(info.peak_bytes, memory.peak);
    }
    tiny_destroy(meta);
    tiny_destroy(real);
}

static void meta_has_the_peak_of_cpu(void **state) {
    (void)state;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++) {
        check_meta_against_cpu((tiny_options){dtype, .dropout = 0.1, .tied = true}, 1);
        check_meta_against_cpu(
            (tiny_options){dtype, .plain_loop = allows_plain_loop(), .frozen = "llama.key"}, 2);
    }
}

static void steady_step_allocates_nothing(void **state) {
    (void)state;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++) {
        tiny_trainer *trainer = tiny_create((tiny_options){dtype, .dropout = 0.1, .tied = true}, NULL);
        olk_memory_info after[4];
        for (int step = 0; step < COUNT_OF(after); step++) {
            tiny_step(trainer, (tiny_batch){step, .samples = 5, .micro_batch = 2});
            after[step] = memory_of(trainer);
        }
        assert_true(after[1].device_allocations > 0);
        assert_int_equal(after[3].device_allocations, after[1].device_allocations);
        assert_int_equal(after[3].in_use, after[0].in_use);
        assert_int_equal(after[3].peak, after[1].peak);
        tiny_destroy(trainer);
    }
}

static void peak_follows_the_micro_batch_and_not_the_batch(void **state) {
    (void)state;
    tiny_trainer *trainer = tiny_create((tiny_options){.tied = true}, NULL);
    int samples = 2 * olk_job_ranks(trainer->job, OLK_AXIS_DATA);
    int64_t peak = tiny_step(trainer, (tiny_batch){.samples = samples, .micro_batch = 1}).peak_bytes;
    tiny_evaluate(trainer, (tiny_batch){.samples = 10 * samples, .micro_batch = 1}, NULL);
    assert_int_equal(tiny_step(trainer, (tiny_batch){.samples = 10 * samples, .micro_batch = 1}).peak_bytes,
                     peak);
    assert_true(tiny_step(trainer, (tiny_batch){.samples = 4 * samples}).peak_bytes > peak);
    tiny_destroy(trainer);
}

static void frozen_parameter_has_no_state(void **state) {
    (void)state;
    int64_t bytes[2];
    for (int frozen = 0; frozen < 2; frozen++) {
        tiny_trainer *trainer =
            tiny_create((tiny_options){OLK_BF16, .frozen = frozen ? "gpt2.qkv" : NULL}, NULL);
        tiny_step(trainer, (tiny_batch){.samples = 1});
        bytes[frozen] = memory_of(trainer).in_use;
        tiny_destroy(trainer);
    }
    /* A master weight, a gradient and two moments. */
    assert_int_equal(bytes[0] - bytes[1], 4 * sizeof(float) * 3 * TINY_WIDTH * TINY_WIDTH);
}

int test_step_memory(void) {
    ADD_IN_LAYOUTS(meta_has_the_peak_of_cpu, "any", "dp3 zero1, dp3 zero2, dp3 zero3 recompute, tp3, pp3");
    ADD_IN_LAYOUTS(steady_step_allocates_nothing, "any",
                   "dp2 zero1, dp2 zero3, tp2, dp2 pp2 zero2 recompute");
    ADD_IN_LAYOUTS(peak_follows_the_micro_batch_and_not_the_batch, "any", "dp2 zero2, dp2 zero3, tp2");
    ADD_IN_LAYOUTS(frozen_parameter_has_no_state, "any", "");
    return run_added_tests("a step's memory");
}
