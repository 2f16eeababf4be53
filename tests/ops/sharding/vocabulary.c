/* Tests the vocabulary-parallel embedding and loss. The vocabulary is GPT-2's, which no small number of ranks
 * divides. */
#include "tests/ops/sharding/harness.h"

#include <math.h>

enum {
    VOCABULARY = 50257,
    HIDDEN_SIZE = 8
};

/* The ids on both sides of each boundary, the first and the last among them, then `ignored` negative ones. */
static array edge_ids(int ignored) {
    array ids = array_new(OLK_SHAPE(2 * ranks + ignored));
    for (int r = 0; r < ranks; r++) {
        ids.at[2 * r] = (double)shard_start(VOCABULARY, r, ranks);
        ids.at[2 * r + 1] = (double)shard_start(VOCABULARY, r + 1, ranks) - 1;
    }
    for (int i = 0; i < ignored; i++)
        ids.at[2 * ranks + i] = i % 2 ? -1 : OLK_IGNORE;
    return ids;
}

static olk_tensor *upload_ids(array ids) {
    return array_upload(job, ids, OLK_I32, OLK_LOCAL);
}

/* Returns the loss, and turns the logits into their gradient. */
static array differentiate(array logits, array targets) {
    array loss = array_new(OLK_SHAPE(2));
    for (int64_t r = 0; r < targets.count; r++) {
        double *row = logits.at + r * VOCABULARY, largest = -INFINITY, sum = 0;
        int64_t target = (int64_t)targets.at[r];
        for (int64_t c = 0; c < VOCABULARY; c++)
            largest = fmax(largest, row[c]);
        for (int64_t c = 0; c < VOCABULARY; c++)
            sum += exp(row[c] - largest);
        if (target >= 0) {
            loss.at[0] += largest + log(sum) - row[target];
            loss.at[1]++;
        }
        for (int64_t c = 0; c < VOCABULARY; c++)
            row[c] = target < 0 ? 0 : exp(row[c] - largest) / sum - (c == target);
    }
    return loss;
}

/* Since most of a softmax's gradient is tiny, each element is judged by its own size as well as by
 * `floor`. */
static void assert_each_near(array actual, array expected, double relative, double floor) {
    assert_true(shapes_equal(actual.shape, expected.shape));
    for (int64_t i = 0; i < actual.count; i++)
        assert_near(actual.at[i], expected.at[i], relative * fabs(expected.at[i]) + floor);
}

static void the_embedding_finds_ids_at_each_boundary(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array table = random_values(OLK_SHAPE(VOCABULARY, HIDDEN_SIZE), 1), ids = edge_ids(0);
    array gradient = random_values(OLK_SHAPE(ids.count, HIDDEN_SIZE), 2), rows = array_new(gradient.shape);
    /* The first row of the last shard. Its number within that shard is 0, which is no padding. */
    int64_t padding_id = (int64_t)ids.at[ids.count - 2];
    array table_gradient = array_new(table.shape);
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t id = (int64_t)ids.at[i / HIDDEN_SIZE];
        rows.at[i] = table.at[id * HIDDEN_SIZE + i % HIDDEN_SIZE];
        table_gradient.at[id * HIDDEN_SIZE + i % HIDDEN_SIZE] = id == padding_id ? 0 : gradient.at[i];
    }
    build_model(OLK_F32, &(weight_spec){.values = table, .sharding = OLK_CUT(0)}, 1);
    olk_tensor *found = olk_embedding_padded(weight(0), upload_ids(ids), padding_id);
    assert_arrays(array_gather(job, found), rows, 0);
    olk_backward_from(found, array_upload(job, gradient, OLK_F32, OLK_LOCAL));
    assert_arrays(gradient_of(0), table_gradient, 0);
}

static void an_id_beyond_the_vocabulary_is_refused(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *table =
        olk_redistribute(olk_zeros(job, OLK_F32, OLK_SHAPE(VOCABULARY, 1)), TENSOR, OLK_CUT(0));
    olk_tensor *ids = olk_tensor_from(job, (int32_t[]){VOCABULARY}, OLK_I32, OLK_SHAPE(1), OLK_LOCAL);
    assert_true(olk_tensor_failed(olk_embedding(table, ids)));
    assert_error(olk_job_error(job), OLK_ERROR_INDEX, "is 50257, but must be below 50257");
    end_job();
}

/* The rows cycle through four kinds: all logits far above zero; all far below; one shard far above the rest;
 * and -inf in all shards but the target's. */
static array extreme_logits(array targets) {
    array logits = random_values(OLK_SHAPE(targets.count, VOCABULARY), 1);
    for (int64_t i = 0; i < logits.count; i++) {
        int64_t row = i / VOCABULARY, id = i % VOCABULARY;
        const double shifts[] = {1000, -1000, id >= VOCABULARY - 9 ? 200 : 0,
                                 fabs((double)id - targets.at[row]) < 1 || id == 5 ? 0 : -INFINITY};
        logits.at[i] = round_to(OLK_F32, logits.at[i] + shifts[row % COUNT_OF(shifts)]);
    }
    return logits;
}

static olk_tensor *all_reduced(olk_tensor *loss) {
    return olk_redistribute(loss, TENSOR, REPLICATED);
}

static void the_loss_survives_extreme_logits(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array targets = edge_ids(2), logits = extreme_logits(targets);
    build_model(OLK_F32, &(weight_spec){.values = logits, .sharding = OLK_CUT(1)}, 1);
    olk_tensor *loss = olk_cross_entropy(weight(0), upload_ids(targets));
    assert_sharding(loss, TENSOR, PARTIAL);
    olk_backward(loss);
    /* f32 steps by 6e-5 at 1000, and so does the logarithm of such a row's sum. */
    assert_each_near(array_download(job, all_reduced(loss)), differentiate(logits, targets), 1e-5, 0);
    assert_each_near(gradient_of(0), logits, 1e-4, 1e-30);
}

static array transposed(array matrix) {
    array out = array_new(swapped_shape(matrix.shape, 0, 1));
    for (int64_t i = 0; i < matrix.count; i++)
        out.at[swapped_index(matrix.shape, 0, 1, i)] = matrix.at[i];
    return out;
}

static array matmul(array a, array b) {
    int64_t m = a.shape.size[0], k = a.shape.size[1], n = b.shape.size[1];
    array out = array_new(OLK_SHAPE(m, n));
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++)
            for (int64_t p = 0; p < k; p++)
                out.at[i * n + j] += a.at[i * k + p] * b.at[p * n + j];
    return out;
}

static void the_output_layer_matches_in_any_chunks(void **state) {
    (void)state;
    array targets = edge_ids(3), input = random_values(OLK_SHAPE(targets.count, HIDDEN_SIZE), 1);
    array table = random_values(OLK_SHAPE(VOCABULARY, HIDDEN_SIZE), 2),
          logits = matmul(input, transposed(table));
    array expected = differentiate(logits, targets);
    array input_gradient = matmul(logits, table), table_gradient = matmul(transposed(logits), input);
    /* On three ranks, three rows of the smaller shards fit and two of the larger, yet all must use the same
     * chunks. */
    const int64_t chunk_bytes[] = {3 * (VOCABULARY / ranks) * (int64_t)sizeof(float), 0};
    for (int i = 0; i < COUNT_OF(chunk_bytes); i++) {
        olk_job_options options = options_along(TENSOR);
        options.logits_chunk_bytes = chunk_bytes[i];
        start_job(options);
        build_model(OLK_F32, (weight_spec[]){{.values = input}, {.values = table, .sharding = OLK_CUT(0)}},
                    2);
        olk_tensor *loss = olk_linear_cross_entropy(weight(0), weight(1), upload_ids(targets));
        if (i == 0)
            assert_each_near(array_download(job, all_reduced(loss)), expected, 2e-6, 0);
        olk_backward(loss);
        assert_each_near(array_download(job, all_reduced(loss)), expected, 2e-6, 0);
        assert_arrays(gradient_of(0), input_gradient, 1e-5);
        assert_each_near(gradient_of(1), table_gradient, 1e-5, 1e-9);
    }
}

/* The peak memory of a loss and its gradients over 256 rows, as a share of what their logits take. */
static double peak_over_logits(int meta_rank, int tensor_ranks, bool fused) {
    const int64_t rows = 256, logits_bytes = rows * VOCABULARY * (int64_t)sizeof(float);
    olk_job_options options = options_on_meta(meta_rank, 1, tensor_ranks);
    options.logits_chunk_bytes = 2 * logits_bytes;
    start_job(options);
    build_model(OLK_F32,
                &(weight_spec){.values = array_new(OLK_SHAPE(VOCABULARY, 1)), .sharding = OLK_CUT(0)}, 1);
    olk_tensor *input = olk_zeros(job, OLK_F32, OLK_SHAPE(rows, 1)),
               *targets = upload_ids(array_new(OLK_SHAPE(rows)));
    olk_backward(fused ? olk_linear_cross_entropy(input, weight(0), targets)
                       : olk_cross_entropy(olk_linear(input, weight(0), NULL), targets));
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    assert_job_ok(job);
    return (double)memory.peak / (double)logits_bytes;
}

/* One of eight ranks has an eighth of the logits, as much of their gradient, and some scratch. */
static void logits_are_never_gathered(void **state) {
    (void)state;
    for (int fused = 0; fused < 2; fused++) {
        assert_true(peak_over_logits(0, 1, fused) > 1);
        assert_true(peak_over_logits(rank % 8, 8, fused) < 0.4);
    }
}

int test_vocabulary(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(the_embedding_finds_ids_at_each_boundary),
        SHARDING_TEST(an_id_beyond_the_vocabulary_is_refused),
        SHARDING_TEST(the_loss_survives_extreme_logits),
        SHARDING_TEST(the_output_layer_matches_in_any_chunks),
        SHARDING_TEST(logits_are_never_gathered),
    };
    return cmocka_run_group_tests_name("vocabulary", tests, NULL, NULL);
}
