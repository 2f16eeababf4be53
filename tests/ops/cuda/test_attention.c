/* Tests each path of bf16 attention on cuda. The path is forced, so that none can hide behind a fallback. The
 * argument "large" adds cases that would take the simulator minutes. */
#include <string.h>

#include "tests/ops/cuda/attention_check.h"

static void masks_hold_at_ragged_lengths(void **state) {
    (void)state;
    static const problem problems[] = {
        {"one query", SIZES(2, 1, 131, 2, 1)},
        {"whole tiles", SIZES(1, 256, 256, 1, 1)},
        {"a token over", SIZES(1, 129, 129, 1, 1), .narrower = 32},
        {"grouped and strided", SIZES(2, 37, 70, 4, 2), .narrower = 24, .padding = 8},
        {"slices of one array", SIZES(2, 40, 40, 4, 2), .joined = true},
        {"a window of 2", SIZES(1, 140, 141, 1, 1), .window = 2},
        {"a window that leaves keys unseen", SIZES(1, 150, 421, 2, 1), .window = 98},
        {"a window past the start", SIZES(1, 40, 50, 1, 1), .window = INT32_MAX},
        {"short documents", SIZES(2, 135, 150, 1, 1), .documents = RISING, .run = 20},
        {"long documents", SIZES(1, 400, 433, 1, 1), .narrower = 8, .documents = RISING, .run = 200},
        {"short packed documents", SIZES(2, 135, 150, 1, 1), .documents = PACKED, .run = 20},
        {"packed, after many keys", SIZES(1, 140, 1500, 1, 1), .documents = PACKED, .run = 1400},
        {"packed, in a window", SIZES(1, 400, 433, 1, 1), .window = 150, .documents = PACKED, .run = 300},
        {"ids that recur, in a window", SIZES(1, 290, 300, 2, 1), .window = 200, .documents = RECURRING,
         .run = 90},
        {"peaks that keep rising", SIZES(1, 70, 200, 1, 1), .sharpness = 12},
    };
    check_head_dims(problems, COUNT_OF(problems));
}

/* Windows, and counts of keys before the first query, that mask one pair of some step or all but one. */
static void a_single_pair_decides_what_a_step_needs(void **state) {
    (void)state;
    static const problem problems[] = {
        {"one pair past the window", SIZES(1, 200, 200, 1, 1), .window = 127},
        {"one pair inside the window", SIZES(1, 200, 200, 1, 1), .window = 66},
        {"one pair in the future", SIZES(1, 70, 70 + 62, 1, 1)},
        {"one pair in the past", SIZES(1, 70, 70 + 1, 1, 1)},
    };
    check_head_dims(problems, COUNT_OF(problems));
}

static void what_tensor_cores_do_not_take_is_still_right(void **state) {
    (void)state;
    static const problem problems[] = {
        {"a negative scale", SIZES(2, 5, 9, 2, 1), .head_dim = 64, .sharpness = -12},
        {"odd strides", SIZES(2, 5, 9, 2, 1), .head_dim = 64, .padding = 4},
        {"narrow slices", SIZES(2, 5, 9, 2, 1), .head_dim = 16, .joined = true},
        {"an odd head dim", SIZES(2, 5, 9, 2, 2), .head_dim = 60},
    };
    for (int i = 0; i < COUNT_OF(problems); i++)
        check_paths(problems[i], "plain", "plain");
    for (int a = 0; a < ARRAYS; a++) {
        problem shifted = {array_names[a], SIZES(2, 5, 9, 2, 1), .head_dim = 64, .shift = 4, .shifted = a};
        check_paths(shifted, a == D_OUT || a > OUT ? "mma" : "plain", "plain");
    }
}

static void every_run_gives_the_same_bits(void **state) {
    (void)state;
    check_repeats((problem){"repeated", SIZES(1, 140, 140, 2, 1), .head_dim = 64});
}

/* With enough blocks, each takes all the query heads of a group. Smaller problems split their groups. */
static void a_block_can_sum_a_whole_group(void **state) {
    (void)state;
    check_paths((problem){"whole groups", SIZES(256, 1, 129, 4, 2), .head_dim = 32, .window = 2}, "mma",
                "mma");
}

static void large_problems(void **state) {
    (void)state;
    static const problem problems[] = {
        {"long", SIZES(1, 3001, 3001, 2, 1)},
        {"more blocks than run at once", SIZES(3, 517, 600, 12, 4), .padding = 16},
        {"heads in several sections", SIZES(1, 3, 4201, 8, 8)},
        {"a long window", SIZES(2, 1500, 2100, 4, 2), .narrower = 16, .window = 513, .sharpness = 4},
        {"packed documents", SIZES(2, 2048, 2048, 4, 1), .documents = PACKED, .run = 900},
        {"half groups", SIZES(256, 2, 2, 8, 2), .joined = true},
        {"ids that recur", SIZES(2, 1999, 2048, 2, 2), .documents = RECURRING, .run = 300},
    };
    check_head_dims(problems, COUNT_OF(problems));
    check_repeats((problem){"repeated", SIZES(2, 1024, 1024, 12, 4), .head_dim = 128});
}

static void check_on_cudnn(problem p) {
    use_path("cudnn");
    check_paths(p, "cudnn", "cudnn");
}

static void cudnn_takes_groups_strides_and_windows(void **state) {
    (void)state;
    skip_without_cudnn();
    check_on_cudnn((problem){"grouped and strided", SIZES(2, 128, 128, 4, 2), .head_dim = 40, .padding = 8});
    check_on_cudnn(
        (problem){"slices of one array", SIZES(2, 128, 128, 2, 1), .head_dim = 32, .joined = true});
    check_on_cudnn(
        (problem){"a window", SIZES(1, 256, 256, 1, 1), .head_dim = 32, .window = 70, .sharpness = 3});
}

static void cudnn_can_be_deterministic(void **state) {
    const problem *p = *state;
    skip_without_cudnn();
    cuda.device.deterministic = true;
    check_on_cudnn(*p);
    check_repeats(*p);
}

/* None has more than four documents to a sequence, which is all that Ampere's backward pass takes. */
static void cudnn_takes_packed_documents(void **state) {
    (void)state;
    skip_without_cudnn();
    static const problem problems[] = {
        {"grouped", SIZES(2, 150, 150, 4, 2), .head_dim = 32, .run = 120},
        {"slices of one array", SIZES(3, 70, 70, 4, 2), .head_dim = 48, .run = 60, .joined = true},
        {"slices with no groups", SIZES(2, 70, 70, 2, 2), .head_dim = 32, .run = 60, .joined = true},
        {"one document", SIZES(1, 40, 40, 1, 1), .head_dim = 32, .run = INT32_MAX},
        {"one or two tokens", SIZES(5, 3, 3, 2, 1), .head_dim = 32, .run = 2},
        {"a window", SIZES(1, 300, 300, 1, 1), .head_dim = 32, .window = 40, .run = 250},
        {"more than the smallest batch", SIZES(21, 100, 100, 1, 1), .head_dim = 32, .run = 90},
    };
    for (int i = 0; i < COUNT_OF(problems); i++) {
        problem p = problems[i];
        p.documents = PACKED;
        check_on_cudnn(p);
    }
}

static void what_cudnn_does_not_take_is_still_right(void **state) {
    (void)state;
    skip_without_cudnn();
    static const problem problems[] = {
        {"ids that recur", SIZES(1, 128, 128, 1, 1), .head_dim = 32, .documents = RECURRING, .run = 20},
        {"gaps between rows", SIZES(2, 40, 40, 1, 1), .head_dim = 32, .documents = PACKED, .padding = 8},
        {"many documents", SIZES(1, 128, 128, 1, 1), .head_dim = 32, .documents = PACKED, .run = 3},
    };
    for (int i = 0; i < COUNT_OF(problems); i++)
        check_paths(problems[i], "mma", "mma");
    cuda.device.deterministic = true;
    problem repeated = {"deterministic", SIZES(1, 128, 128, 2, 1), .head_dim = 32, .documents = PACKED};
    check_paths(repeated, "cudnn", "mma");
    check_repeats(repeated);
}

static const char *backward_path;

static void use_backward_path(void) {
    use_path(backward_path);
}

/* The first pair shows that cuDNN takes the problem, and leaves its execution plans for the others. */
static void any_path_can_follow_any_other(void **state) {
    static const char *const paths[] = {"cudnn", "mma", "plain"};
    problem p = *(const problem *)*state;
    skip_without_cudnn();
    check_on_cudnn(p);
    p.between_passes = use_backward_path;
    for (int i = 1; i < 9; i++) {
        use_path(paths[i / 3]);
        backward_path = paths[i % 3];
        check(p);
    }
}

/* Where cuDNN cannot run, mma must pass its self-test before the case is skipped. */
static void cudnn_passes_its_self_test(void **state) {
    const problem *p = *state;
    use_path("auto");
    if (takes_paths(*p, "cudnn", "cudnn"))
        return;
    skip_without_cudnn();
    check_on_cudnn(*p);
    fail_msg("%s goes to cuDNN only if that is forced", p->name);
}

static void mma_passes_its_self_test(void **state) {
    use_path("auto");
    check_paths(*(const problem *)*state, "mma", "mma");
}

/* Here too, the packed ones have at most four documents to a sequence. */
static problem small_dense = {"dense", SIZES(1, 128, 128, 2, 1), .head_dim = 32};
static problem small_packed = {"packed", SIZES(2, 70, 70, 2, 1), .head_dim = 32, .joined = true,
                               .documents = PACKED};
static problem large_gpt2 = {"as GPT-2", SIZES(2, 1024, 1024, 6, 6), .head_dim = 64, .joined = true};
static problem large_qwen = {"as Qwen", SIZES(1, 1024, 1024, 14, 2), .head_dim = 64};
static problem large_mistral = {"as Mistral", SIZES(1, 2048, 2048, 4, 1), .head_dim = 128, .window = 1000};
static problem large_heads = {"wide heads", SIZES(1, 512, 512, 4, 2), .head_dim = 256};
static problem large_smollm2 = {"as SmolLM2, packed", SIZES(3, 1000, 1000, 9, 3), .head_dim = 64,
                                .joined = true,       .documents = PACKED,        .run = 800};
static problem large_llama = {"as Llama, packed", SIZES(1, 2500, 2500, 4, 1), .head_dim = 128,
                              .joined = true,     .documents = PACKED,        .run = 2100};
static problem large_uncounted = {"uncounted documents", SIZES(1, 300, 300, 2, 1), .head_dim = 128,
                                  .documents = RISING, .run = 90};

static int force_mma(void **state) {
    (void)state;
    cuda.device.deterministic = false;
    use_path("mma");
    reopen_kernels();
    return 0;
}

/* A case for each problem, so that skipping one hides no other. */
#define CASE_OF(problem, test)                                                                               \
    { #problem ": " #test, test, force_mma, NULL, &(problem) }
#define CASES_OF(problem)                                                                                    \
    CASE_OF(problem, any_path_can_follow_any_other), CASE_OF(problem, cudnn_passes_its_self_test)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(masks_hold_at_ragged_lengths, force_mma),
        cmocka_unit_test_setup(a_single_pair_decides_what_a_step_needs, force_mma),
        cmocka_unit_test_setup(what_tensor_cores_do_not_take_is_still_right, force_mma),
        cmocka_unit_test_setup(every_run_gives_the_same_bits, force_mma),
        cmocka_unit_test_setup(a_block_can_sum_a_whole_group, force_mma),
        cmocka_unit_test_setup(cudnn_takes_groups_strides_and_windows, force_mma),
        cmocka_unit_test_setup(cudnn_takes_packed_documents, force_mma),
        cmocka_unit_test_setup(what_cudnn_does_not_take_is_still_right, force_mma),
        CASES_OF(small_dense),
        CASES_OF(small_packed),
        CASE_OF(small_dense, cudnn_can_be_deterministic),
        cmocka_unit_test_setup(large_problems, force_mma),
        CASES_OF(large_gpt2),
        CASES_OF(large_qwen),
        CASES_OF(large_mistral),
        CASES_OF(large_heads),
        CASES_OF(large_smollm2),
        CASES_OF(large_llama),
        CASE_OF(large_gpt2, cudnn_can_be_deterministic),
        CASE_OF(large_uncounted, mma_passes_its_self_test),
    };
    if (argc < 2 || strcmp(argv[1], "large") != 0)
        cmocka_set_skip_filter("large_*");
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
