/* Ranks that open a dataset together, which are threads here; the token cache; and fingerprints. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/io/datasets.h"
#include "tests/io/toy.h"

enum {
    MAX_RANKS = 5,
    SEQ_LEN = 64,
    TEXT_LINES = 30000,
    RECORD_LINES = 20000
};

static const char *const paths[] = {"text.txt", "records.jsonl", "ids.npy"};
static olk_tokenizer *tokenizer;

static olk_dataset_options options_with(const char *cache) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = SEQ_LEN;
    options.vocabulary = TOY_VOCABULARY;
    options.shuffle = true;
    options.tokenizer = tokenizer;
    options.cache = cache;
    return options;
}

/* Each file has three chunks or more. */
static int set_up(void **state) {
    int status = scratch_enter(state);
    tokenizer = toy_open("{}");
    FILE *text = fopen(paths[0], "w"), *records = fopen(paths[1], "w");
    for (int i = 0; i < TEXT_LINES; i++)
        fprintf(text, "the %d-th caf\u00e9\t\n\n", i);
    for (int i = 0; i < RECORD_LINES; i++)
        fprintf(records, "{\"text\": \"record %05d of the set\"}\n", i);
    fclose(text);
    fclose(records);
    olk_dataset_options options = options_with(NULL);
    return status + olk_dataset_write_npy(paths[0], paths[2], &options, NULL, NULL);
}

static int tear_down(void **state) {
    olk_tokenizer_close(tokenizer);
    return scratch_leave(state);
}

typedef struct rank {
    struct world *world;
    olk_dataset_options options;
    const int64_t *values;
    olk_dataset *dataset;
    olk_error error;
} rank;

typedef struct world {
    pthread_barrier_t barrier;
    rank ranks[MAX_RANKS];
} world;

static olk_status add_up(void *context, int64_t *values, int64_t count) {
    rank *self = context;
    int64_t *sums = calloc(count, sizeof *sums);
    self->values = values;
    pthread_barrier_wait(&self->world->barrier);
    for (int other = 0; other < self->options.check_parts; other++)
        for (int64_t i = 0; i < count; i++)
            sums[i] += self->world->ranks[other].values[i];
    pthread_barrier_wait(&self->world->barrier);
    memcpy(values, sums, count * sizeof *sums);
    free(sums);
    return OLK_OK;
}

static void *open_as_rank(void *context) {
    rank *self = context;
    self->dataset = olk_dataset_open(paths, COUNT_OF(paths), &self->options, &self->error);
    return NULL;
}

static void open_together(world *all, int ranks, const char *cache) {
    pthread_t threads[MAX_RANKS];
    pthread_barrier_init(&all->barrier, NULL, ranks);
    for (int i = 0; i < ranks; i++) {
        rank *one = &all->ranks[i];
        *one = (rank){all, .options = options_with(cache)};
        one->options.check_part = i;
        one->options.check_parts = ranks;
        one->options.sum = (olk_dataset_sum){add_up, one};
        assert_int_equal(pthread_create(&threads[i], NULL, open_as_rank, one), 0);
    }
    for (int i = 0; i < ranks; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all->barrier);
}

/* Closes `actual`. */
static void assert_same_sequences(olk_dataset *actual, const olk_dataset *expected) {
    assert_non_null(actual);
    assert_int_equal(olk_dataset_fingerprint(actual), olk_dataset_fingerprint(expected));
    assert_int_equal(olk_dataset_rows(actual), olk_dataset_rows(expected));
    for (int64_t sequence = 0; sequence < olk_dataset_rows(expected); sequence += 7) {
        int32_t both[2][4][SEQ_LEN];
        for (int i = 0; i < 2; i++)
            assert_int_equal(olk_dataset_read_packed(i ? actual : expected, sequence, 1, both[i][0],
                                                     both[i][1], both[i][2], both[i][3], NULL),
                             OLK_OK);
        assert_true(memcmp(both[0], both[1], sizeof both[0]) == 0);
    }
    olk_dataset_close(actual);
}

static void any_number_of_ranks_gives_the_same_sequences(void **state) {
    (void)state;
    olk_dataset *expected = must_open_dataset(paths, COUNT_OF(paths), options_with(NULL));
    static const struct {
        int ranks;
        const char *cache;
    } cases[] = {{2, NULL}, {5, "deep/cache"}, {3, "deep/cache"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        world all;
        open_together(&all, cases[i].ranks, cases[i].cache);
        for (int j = 0; j < cases[i].ranks; j++)
            assert_same_sequences(all.ranks[j].dataset, expected);
    }
    olk_dataset_close(expected);
}

static void text_in_chunks_has_the_ids_of_the_whole(void **state) {
    (void)state;
    int64_t size = scratch_size(paths[0]);
    char *text = malloc(size);
    FILE *in = fopen(paths[0], "r");
    assert_int_equal(fread(text, 1, size, in), size);
    fclose(in);
    olk_ids ids = {0};
    olk_encoder *encoder = olk_encoder_create(tokenizer, (olk_progress){0}, NULL);
    assert_int_equal(olk_encode(encoder, text, size, 0, &ids, NULL), OLK_OK);
    scratch_write("marked.txt", BYTES("\xef\xbb\xbf"));
    scratch_append("marked.txt", text, size);
    olk_dataset_options options = options_with(NULL);
    options.seq_len = ids.count - 1;
    int32_t *tokens = malloc(2 * ids.count * sizeof *tokens), *labels = tokens + ids.count;
    const char *const files[] = {paths[0], "marked.txt", paths[2]};
    for (int i = 0; i < COUNT_OF(files); i++) {
        olk_dataset *dataset = must_open_dataset(&files[i], 1, options);
        assert_int_equal(olk_dataset_tokens(dataset), ids.count);
        assert_int_equal(olk_dataset_read(dataset, 0, 1, tokens, labels, NULL), OLK_OK);
        assert_true(tokens[0] == ids.data[0] &&
                    memcmp(labels, ids.data + 1, options.seq_len * sizeof *labels) == 0);
        olk_dataset_close(dataset);
    }
    free(tokens);
    free(text);
    olk_ids_free(&ids);
    olk_encoder_destroy(encoder);
}

static void overwrite(const char *path, int64_t offset, char byte) {
    int descriptor = open(path, O_WRONLY);
    assert_int_equal(pwrite(descriptor, &byte, 1, offset), 1);
    close(descriptor);
}

static void all_ranks_report_the_first_bad_line(void **state) {
    (void)state;
    int64_t line_bytes = scratch_size(paths[1]) / RECORD_LINES;
    overwrite(paths[1], 9000 * line_bytes, '!');
    overwrite(paths[1], 19000 * line_bytes, '!');
    for (int ranks = 1; ranks <= MAX_RANKS; ranks += 2) {
        world all;
        open_together(&all, ranks, "cache");
        for (int i = 0; i < ranks; i++) {
            assert_null(all.ranks[i].dataset);
            assert_error(&all.ranks[i].error, OLK_ERROR_PARSE, "records.jsonl, line 9001: column 1");
        }
    }
}

static size_t count_files(const char *pattern) {
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void the_cache_is_reused_and_repairs_itself(void **state) {
    (void)state;
    olk_dataset_options options = options_with("cache");
    olk_error error;
    scratch_limit_file_size(1000);
    assert_null(olk_dataset_open(paths, 2, &options, &error));
    scratch_limit_file_size(-1);
    assert_error(&error, OLK_ERROR_IO, "cannot write cache/partial/");
    assert_int_equal(count_files("cache/*.tokens") + count_files("cache/partial/*"), 0);

    olk_dataset *expected = must_open_dataset(paths, 2, options_with(NULL));
    assert_same_sequences(must_open_dataset(paths, 2, options), expected);
    /* Nothing more can be written, or needs to be, wherever the files are and whatever the sequence length.
     */
    assert_int_equal(rename(paths[0], "moved.txt"), 0);
    const char *const moved[] = {"moved.txt", paths[1]};
    scratch_limit_file_size(0);
    olk_dataset *reused = olk_dataset_open(moved, 2, &options, NULL);
    scratch_limit_file_size(-1);
    assert_same_sequences(reused, expected);

    glob_t shards;
    assert_int_equal(glob("cache/*.tokens", 0, NULL, &shards), 0);
    overwrite(shards.gl_pathv[0], 100, '\xff');
    assert_int_equal(truncate(shards.gl_pathv[1], 1000), 0);
    assert_int_equal(rename(shards.gl_pathv[2], shards.gl_pathv[3]), 0);
    char left_by_a_kill[64];
    snprintf(left_by_a_kill, sizeof left_by_a_kill, "cache/partial/%.16s-killed",
             shards.gl_pathv[2] + strlen("cache/"));
    scratch_write(left_by_a_kill, BYTES("OLKSHARD"));
    assert_same_sequences(must_open_dataset(moved, 2, options), expected);
    assert_int_equal(count_files("cache/*.tokens"), shards.gl_pathc);
    assert_int_equal(count_files("cache/partial/*"), 0);

    olk_tokenizer_close(tokenizer);
    options.tokenizer = tokenizer = toy_open("{\"normalizer\": {\"type\": \"Prepend\", \"prepend\": \"_\"}}");
    olk_dataset *other = must_open_dataset(moved, 2, options);
    assert_int_equal(olk_dataset_tokens(other), olk_dataset_tokens(expected) + 1 + RECORD_LINES);
    olk_dataset_close(other);
    globfree(&shards);
    olk_dataset_close(expected);
}

static uint64_t fingerprint_now(void) {
    olk_dataset *dataset = must_open_dataset(paths, COUNT_OF(paths), options_with("cache"));
    uint64_t fingerprint = olk_dataset_fingerprint(dataset);
    olk_dataset_close(dataset);
    return fingerprint;
}

static void one_changed_byte_changes_the_fingerprint(void **state) {
    (void)state;
    uint64_t before = fingerprint_now();
    const int64_t offsets[] = {scratch_size(paths[0]) - 1, scratch_size(paths[1]) / 2 + 12, 300000};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        overwrite(paths[i], offsets[i], '\1' + (i == 1 ? 'Z' : 0));
        uint64_t after = fingerprint_now();
        assert_int_not_equal(after, before);
        before = after;
    }
}

#define sharing_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        sharing_test(any_number_of_ranks_gives_the_same_sequences),
        sharing_test(text_in_chunks_has_the_ids_of_the_whole),
        sharing_test(all_ranks_report_the_first_bad_line),
        sharing_test(the_cache_is_reused_and_repairs_itself),
        sharing_test(one_changed_byte_changes_the_fingerprint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
