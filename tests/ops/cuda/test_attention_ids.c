/* Which tensors of document ids take attention to cuDNN, through the public API. Any of them gives the plain
 * kernels' result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/cuda/twins.h"
#include "tests/sim/probe.h"

enum {
    ROWS = 2,
    TOKENS = 6,
    HEAD_DIM = 32,
    ELEMENTS = ROWS * TOKENS * HEAD_DIM
};

static const olk_sim_probe *probe;
static olk_job *job;

/* Returns its count of launches. */
static int64_t attend(const char *path, olk_tensor *ids, float out[ELEMENTS]) {
    uint64_t seed = 1;
    for (int i = 0; i < ELEMENTS; i++)
        out[i] = (float)test_random_real(&seed);
    olk_tensor *x = olk_cast(
        olk_tensor_from(job, out, OLK_F32, OLK_SHAPE(ROWS, TOKENS, 1, HEAD_DIM), OLK_REPLICATED), OLK_BF16);
    olk_attention_options options = OLK_ATTENTION_OPTIONS_INIT;
    options.documents = ids;
    setenv("OARLOCK_ATTENTION", path, 1);
    olk_attention(x, x, x, &options); /* which may have self-tests */
    probe->start();
    olk_tensor *result = olk_attention(x, x, x, &options);
    int64_t launches = probe->stop().launches;
    olk_tensor_read(result, out, OLK_F32, ELEMENTS);
    if (olk_job_status(job) != OLK_OK && strstr(olk_job_error(job)->message, "built without cuDNN"))
        skip();
    assert_job_ok(job);
    return launches;
}

/* Our own forward pass is one launch, and cuDNN's has more around it. */
static bool goes_to_cudnn(olk_tensor *ids) {
    float expected[ELEMENTS], actual[ELEMENTS];
    int64_t more = attend("cudnn", ids, actual) - attend("plain", ids, expected);
    for (int i = 0; i < ELEMENTS; i++)
        assert_near(actual[i], expected[i], 0x1p-7);
    return more > 0;
}

static olk_tensor *uploaded(const int64_t *ids, int64_t batch_size, int64_t tokens) {
    return olk_tensor_from(job, ids, OLK_I64, OLK_SHAPE(batch_size, tokens), OLK_REPLICATED);
}

static void ids_that_never_recur_go_to_cudnn(void **state) {
    (void)state;
    static const int64_t rising[] = {0, 0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3},
                         padded[] = {1, 1, 2, 2, 0, 0, 9, 7, 7, 7, -1, -1};
    assert_true(goes_to_cudnn(uploaded(rising, ROWS, TOKENS)));
    assert_true(goes_to_cudnn(olk_cast(uploaded(padded, ROWS, TOKENS), OLK_I32)));
}

static void ids_that_may_recur_do_not(void **state) {
    (void)state;
    static const int64_t recurring[] = {0, 0, 1, 1, 2, 2, 0, 0, 1, 1, 0, 0};
    static const int64_t rising_in_pairs[] = {0, 1, 0, 1, 0, 1, 0, 1, 1, 2, 0, 1};
    static const int64_t longer[] = {0, 0, 1, 1, 2, 2, 0, 0, 0, 0, 0, 1, 0, 1, 2, 3, 4, 5};
    assert_false(goes_to_cudnn(uploaded(recurring, ROWS, TOKENS)));
    assert_false(goes_to_cudnn(olk_reshape(uploaded(rising_in_pairs, 6, 2), OLK_SHAPE(ROWS, TOKENS))));
    assert_false(goes_to_cudnn(olk_transpose(uploaded(rising_in_pairs, TOKENS, ROWS), 0, 1)));
    assert_false(goes_to_cudnn(olk_slice(uploaded(longer, 3, TOKENS), 0, 1, ROWS)));
}

static int create_job(void **state) {
    (void)state;
    probe = plugin_symbol(OLK_SIM_PROBE);
    job = test_job_create(NULL);
    return 0;
}

static int destroy_job(void **state) {
    (void)state;
    test_job_destroy(job);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_that_never_recur_go_to_cudnn),
        cmocka_unit_test(ids_that_may_recur_do_not),
    };
    return cmocka_run_group_tests(tests, create_job, destroy_job);
}
