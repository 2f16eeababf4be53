/* Tests the choice of attention's path, on a simulator with injected faults. A path that fails its self-test
 * must cause a fallback, and the results must stay right. */
#include <stdlib.h>
#include <string.h>

#include "tests/ops/cuda/attention_check.h"
#include "tests/sim/probe.h"

static const olk_sim_probe *probe;

static const problem for_cudnn = {"for cuDNN", SIZES(1, 128, 128, 1, 1), .head_dim = 32};
static const problem for_mma = {"for mma", SIZES(1, 30, 30, 1, 1), .head_dim = 32};
static const problem packed = {"packed", SIZES(2, 60, 60, 2, 1), .head_dim = 32, .documents = PACKED,
                               .run = 50};

static void inject_fault(const char *fault) {
    setenv("OARLOCK_SIM_WRONG", fault, 1);
}

static void inject_fault_in_mma(void) {
    inject_fault("mma");
}

static void inject_fault_in_cudnn(void) {
    inject_fault("cudnn");
}

static int start_afresh(void **state) {
    (void)state;
    inject_fault("");
    use_path("auto");
    unsetenv("OARLOCK_CUDNN");
    simulate_gpu("hopper");
    return 0;
}

static void need_cudnn(void) {
    skip_without_cudnn();
    use_path("auto");
}

static void expect_one_warning(const char *text) {
    assert_int_equal(cuda.device.warning_count, 1);
    if (!strstr(cuda.device.warnings[0], text))
        fail_msg("\"%s\" lacks \"%s\"", cuda.device.warnings[0], text);
}

static bool runs_cudnn(problem p) {
    probe->fail_call("cudnnBackendExecute", 1);
    bool failed = start_forward(p) == OLK_FAILED;
    probe->fail_call(NULL, 0);
    return failed;
}

static void expect_to_need_an_idle_device(problem p) {
    cuda.device.idle = false;
    probe->start();
    assert_int_equal(start_forward(p), OLK_PENDING);
    assert_int_equal(probe->stop().log_length, 0);
    cuda.device.idle = true;
}

static void expect_one_self_test(problem p) {
    expect_to_need_an_idle_device(p);
    check(p);
    cuda.device.idle = false;
    p.sharpness = 2;
    check(p);
    probe->start();
    check_done(&cuda, start_forward(p));
    olk_sim_record steady = probe->stop();
    assert_int_equal(steady.launches, 1);
    assert_int_equal(steady.allocations + steady.host_waits + cuda.device.warning_count, 0);
}

static void mma_is_self_tested_once_for_each_kind_of_shape(void **state) {
    (void)state;
    expect_one_self_test(for_mma);
    check_done(&cuda, start_forward((problem){"longer", SIZES(2, 9, 50, 2, 1), .head_dim = 32}));
    expect_to_need_an_idle_device((problem){"wider", SIZES(1, 30, 30, 1, 1), .head_dim = 128});
    expect_to_need_an_idle_device((problem){"a window", SIZES(1, 30, 30, 1, 1), .head_dim = 32, .window = 9});
    expect_to_need_an_idle_device(
        (problem){"ids", SIZES(1, 30, 30, 1, 1), .head_dim = 32, .documents = RISING});
}

static void cudnn_is_self_tested_once_for_each_shape(void **state) {
    (void)state;
    need_cudnn();
    expect_one_self_test(for_cudnn);
    assert_true(runs_cudnn(for_cudnn));
    problem strided = for_cudnn;
    strided.padding = 8;
    expect_to_need_an_idle_device(strided);
    expect_one_self_test((problem){"slices", SIZES(2, 128, 128, 2, 1), .head_dim = 32, .joined = true});
}

static bool cudnn_does_backward(problem p) {
    probe->fail_call("cudnnBackendExecute", 1);
    bool failed = start_backward(p) == OLK_FAILED;
    probe->fail_call(NULL, 0);
    return failed;
}

/* This goes from one document per sequence to one per token or two, which passes through two of cuDNN's
 * buckets and then on to mma. */
static void no_count_of_documents_waits_after_the_first(void **state) {
    (void)state;
    need_cudnn();
    problem p = {"changing", SIZES(17, 100, 100, 1, 1), .head_dim = 32, .documents = PACKED,
                 .run = INT32_MAX};
    expect_to_need_an_idle_device(p);
    check(p);
    cuda.device.idle = false;
    static const int longest[] = {1000, 90, 40, 10, 2};
    for (int i = 0; i < COUNT_OF(longest); i++) {
        p.run = longest[i];
        check(p);
        assert_int_equal(runs_cudnn(p), p.run > 10);
        assert_int_equal(cudnn_does_backward(p), p.run > 10);
        probe->start();
        check_done(&cuda, start_forward(p));
        check_done(&cuda, start_backward(p));
        olk_sim_record steady = probe->stop();
        assert_int_equal(steady.allocations + steady.host_waits + cuda.device.warning_count, 0);
    }
    p.queries = p.keys = 90;
    p.run = 90;
    p.batch_size = 18;
    check(p);
    assert_true(runs_cudnn(p) && cudnn_does_backward(p));
}

static void the_gpu_and_the_version_decide_what_cudnn_gets(void **state) {
    (void)state;
    static const struct {
        const char *gpu, *fault;
        int run;
        bool joined, deterministic, forward, backward;
    } cases[] = {{"hopper", "", 10, .joined = true, .forward = true, .backward = true},
                 {"hopper", "", 50, .deterministic = true, .forward = true},
                 {"hopper", "older", .run = 50},
                 {"ampere", "", 50, .joined = true, .forward = true, .backward = true},
                 {"ampere", "", 10, .forward = true},
                 {"ada", "", 50, .joined = true, .forward = true, .backward = true},
                 {"blackwell", "", .run = 50},
                 {"blackwell", "", 50, .joined = true}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        simulate_gpu(cases[i].gpu);
        need_cudnn();
        inject_fault(cases[i].fault);
        cuda.device.deterministic = cases[i].deterministic;
        problem p = packed;
        p.run = cases[i].run;
        p.joined = cases[i].joined;
        check(p);
        assert_int_equal(runs_cudnn(p), cases[i].forward);
        assert_int_equal(cudnn_does_backward(p), cases[i].backward);
        assert_int_equal(cuda.device.warning_count, 0);
    }
}

static void a_forced_cudnn_says_once_why_it_is_not_used(void **state) {
    (void)state;
    const problem wide = {"wide", SIZES(1, 128, 128, 1, 1), .head_dim = 136};
    const struct {
        const char *gpu, *fault;
        problem p;
        const char *reason;
    } cases[] = {{"hopper", "older", packed, "packed sequences need cuDNN 9.18.1"},
                 {"blackwell", "", packed, "packed sequences on compute capability 12"},
                 {"blackwell", "", for_cudnn, "deterministic backward pass after Hopper"},
                 {"ampere", "", wide, "head dims over 128 only on Hopper"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        simulate_gpu(cases[i].gpu);
        cuda.device.deterministic = true;
        skip_without_cudnn();
        inject_fault(cases[i].fault);
        check(cases[i].p);
        expect_one_warning(cases[i].reason);
    }
}

static void inject_fault_in_ragged(void) {
    inject_fault("ragged");
}

static void a_wrong_ragged_cudnn_causes_a_fallback(void **state) {
    (void)state;
    need_cudnn();
    inject_fault_in_ragged();
    check(packed);
    expect_one_warning(
        "cuDNN's ragged attention differs from the plain kernels in the output, on [2, 60, 2, 32]");
    assert_false(runs_cudnn(packed));

    static const char *const gpus[] = {"hopper", "ampere"};
    for (int i = 0; i < COUNT_OF(gpus); i++) {
        start_afresh(NULL);
        simulate_gpu(gpus[i]);
        problem late = packed;
        late.between_passes = inject_fault_in_ragged;
        check(late);
        expect_one_warning("'s gradient, on [2, 60, 2, 32]");
    }
}

static void a_wrong_mma_causes_a_fallback(void **state) {
    (void)state;
    inject_fault_in_mma();
    check(for_mma);
    expect_one_warning("mma attention kernels differ from the plain ones in the output");

    start_afresh(NULL);
    problem late = for_mma;
    late.between_passes = inject_fault_in_mma;
    check(late);
    expect_one_warning("in the query's gradient");
}

static void a_wrong_cudnn_causes_a_fallback(void **state) {
    (void)state;
    need_cudnn();
    inject_fault_in_cudnn();
    check_done(&cuda, start_forward(for_cudnn));
    expect_one_warning("cuDNN's attention differs from the plain kernels in the output, on [1, 128, 1, 32]");
    assert_false(runs_cudnn(for_cudnn));

    start_afresh(NULL);
    problem late = for_cudnn;
    late.between_passes = inject_fault_in_cudnn;
    check(late);
    expect_one_warning("'s gradient, on [1, 128, 1, 32]");
    assert_false(runs_cudnn(for_cudnn));
}

/* If cuDNN is forced, there is an error instead of a fallback. */
static void expect_fallback_from_cudnn(const char *reason) {
    use_path("cudnn");
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_int_equal(start_forward(for_cudnn), OLK_FAILED);
        assert_non_null(strstr(cuda.device.error.text, reason));
    }
    use_path("auto");
    check_done(&cuda, start_forward(for_cudnn));
    expect_one_warning(reason);
    cuda.device.idle = false;
    assert_false(runs_cudnn(for_cudnn));
    start_afresh(NULL);
}

static void an_unusable_cudnn_causes_a_fallback(void **state) {
    (void)state;
    need_cudnn();
    static const char *const faults[][2] = {
        {"engines", "no engine"}, {"workspace", "1099511627776 bytes of workspace"}, {"version", "is 9.1.0"}};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        inject_fault(faults[i][0]);
        expect_fallback_from_cudnn(faults[i][1]);
    }
    setenv("OARLOCK_CUDNN", "/nowhere/libcudnn_graph.so.9", 1);
    expect_fallback_from_cudnn("cannot load cuDNN: /nowhere");
}

static void failed_calls_in_a_first_use_leak_nothing(void **state) {
    (void)state;
    need_cudnn();
    static const struct {
        const char *function;
        int number;
    } calls[] = {{"cudnnCreate", 1},
                 {"cudnnSetStream", 1},
                 {"cudnnBackendCreateDescriptor", 20},
                 {"cudnnBackendFinalize", 30},
                 {"cudnnBackendGetAttribute", 1},
                 {"cudnnBackendExecute", 1},
                 {"cudaMalloc", 3}};
    int64_t before = probe->live_resources();
    for (int i = 0; i < COUNT_OF(calls); i++) {
        probe->fail_call(calls[i].function, calls[i].number);
        check_done(&cuda, start_forward(for_cudnn));
        expect_one_warning(calls[i].function);
        reopen_kernels();
        assert_int_equal(probe->live_resources(), before);
    }
}

static size_t backward_scratch(int64_t tokens, bool deterministic) {
    olk_heads heads = {.batch_stride = tokens * 8 * 64, .token_stride = 8 * 64};
    olk_attention_backward_args args = {.forward = {.dtype = OLK_BF16,
                                                    .query = heads,
                                                    .key = heads,
                                                    .value = heads,
                                                    SIZES(1, tokens, tokens, 8, 8),
                                                    .head_dim = 64,
                                                    .scale = 1},
                                        .d_query = heads,
                                        .d_key = heads,
                                        .d_value = heads};
    return cuda.kernels->attention_backward_scratch(&(olk_device){.deterministic = deterministic}, &args);
}

static void scratch_is_linear_and_needs_no_open_device(void **state) {
    (void)state;
    for (int deterministic = 0; deterministic < 2; deterministic++)
        assert_true(backward_scratch(10240, deterministic) <= 10 * backward_scratch(1024, deterministic));
    use_path("mma");
    assert_int_equal(backward_scratch(1024, false), 1024 * 8 * 2 * sizeof(float));
}

static void an_unknown_path_is_refused(void **state) {
    (void)state;
    use_path("flash");
    cuda.kernels->close(&cuda.device);
    assert_int_equal(cuda.kernels->open(&cuda.device), OLK_FAILED);
    assert_string_equal(cuda.device.error.text,
                        "OARLOCK_ATTENTION is \"flash\", but must be auto, cudnn, mma or plain");
}

int main(void) {
    probe = plugin_symbol(OLK_SIM_PROBE);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(mma_is_self_tested_once_for_each_kind_of_shape, start_afresh),
        cmocka_unit_test_setup(cudnn_is_self_tested_once_for_each_shape, start_afresh),
        cmocka_unit_test_setup(no_count_of_documents_waits_after_the_first, start_afresh),
        cmocka_unit_test_setup(the_gpu_and_the_version_decide_what_cudnn_gets, start_afresh),
        cmocka_unit_test_setup(a_forced_cudnn_says_once_why_it_is_not_used, start_afresh),
        cmocka_unit_test_setup(a_wrong_ragged_cudnn_causes_a_fallback, start_afresh),
        cmocka_unit_test_setup(a_wrong_mma_causes_a_fallback, start_afresh),
        cmocka_unit_test_setup(a_wrong_cudnn_causes_a_fallback, start_afresh),
        cmocka_unit_test_setup(an_unusable_cudnn_causes_a_fallback, start_afresh),
        cmocka_unit_test_setup(failed_calls_in_a_first_use_leak_nothing, start_afresh),
        cmocka_unit_test_setup(scratch_is_linear_and_needs_no_open_device, start_afresh),
        cmocka_unit_test_setup(an_unknown_path_is_refused, start_afresh),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
