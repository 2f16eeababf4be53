/* Streams of ids and text: every token once in an epoch, files that are held out, and files that change while
 * they are open. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/formats/npy.h"
#include "tests/io/datasets.h"
#include "tests/io/toy.h"

enum {
    MAX_FILES = 40,
    MAX_TOKENS = 100, /* of a file, whose ids start at its number times this */
    MAX_SEQ_LEN = 64
};

typedef struct sequence {
    int32_t tokens[MAX_SEQ_LEN], labels[MAX_SEQ_LEN], positions[MAX_SEQ_LEN], documents[MAX_SEQ_LEN];
} sequence;

static olk_dataset_options options_for(int64_t seq_len) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = seq_len;
    options.vocabulary = 1 << 20;
    options.text_as_bytes = true;
    return options;
}

/* The ids `first` and upward. */
static void write_ids(const char *path, int32_t first, int count) {
    char header[OLK_NPY_HEADER_ROOM];
    int32_t *ids = calloc(count + 1, sizeof *ids);
    for (int i = 0; i < count; i++)
        ids[i] = first + i;
    scratch_write(
        path, header,
        olk_npy_make_header(header, (olk_element_type){OLK_KIND_UNSIGNED, .width = 4}, OLK_SHAPE(count)));
    scratch_append(path, ids, count * sizeof *ids);
    free(ids);
}

static olk_dataset *open_numbered(const int *lengths, int count, olk_dataset_options options) {
    char names[MAX_FILES][16];
    const char *paths[MAX_FILES];
    for (int i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "%d.npy", i);
        paths[i] = names[i];
        write_ids(paths[i], i * MAX_TOKENS, lengths[i]);
    }
    return must_open_dataset(paths, count, options);
}

static olk_status read_sequence(const olk_dataset *dataset, int64_t index, sequence *to, olk_error *error) {
    return olk_dataset_read_packed(dataset, index, 1, to->tokens, to->labels, to->positions, to->documents,
                                   error);
}

/* Counts the sequence's labels. Each document must be consecutive ids of one file, from position 0. */
static void count_labels(const olk_dataset *dataset, int64_t index, int seq_len, int *seen) {
    sequence one, plain;
    assert_int_equal(read_sequence(dataset, index, &one, NULL), OLK_OK);
    bool packed = info_of(dataset).packed;
    for (int i = 0; i < seq_len; i++) {
        bool continues = i > 0 && one.documents[i] == one.documents[i - 1];
        assert_int_equal(one.positions[i], continues ? one.positions[i - 1] + 1 : 0);
        if (one.labels[i] == OLK_IGNORE)
            continue;
        assert_int_equal(one.labels[i], one.tokens[i] + 1);
        assert_true(!continues || one.tokens[i] == one.labels[i - 1]);
        assert_true(packed || one.documents[i] == 0);
        seen[one.labels[i]]++;
    }
    assert_int_equal(olk_dataset_read(dataset, index, 1, plain.tokens, plain.labels, NULL),
                     packed ? OLK_ERROR_ARGUMENT : OLK_OK);
    assert_true(packed || memcmp(plain.labels, one.labels, seq_len * sizeof *one.labels) == 0);
}

static void an_epoch_predicts_every_token_once_except_each_files_first(void **state) {
    (void)state;
    unsigned seed = 1;
    for (int attempt = 0; attempt < 40; attempt++) {
        int count = 1 + rand_r(&seed) % MAX_FILES, seq_len = 1 + rand_r(&seed) % MAX_SEQ_LEN;
        int lengths[MAX_FILES] = {0}, seen[MAX_FILES * MAX_TOKENS] = {0};
        for (int i = 0; i < count; i++)
            lengths[i] = i == 0 ? 2 + attempt : rand_r(&seed) % MAX_TOKENS;
        olk_dataset_options options = options_for(seq_len);
        options.shuffle = attempt % 4 > 0;
        options.pack_remainders = attempt % 3 > 0;
        olk_dataset *dataset = open_numbered(lengths, count, options);
        int64_t sequences = olk_dataset_rows(dataset);
        for (int epoch = 1; epoch <= 2; epoch++) {
            for (int64_t i = 0; i < sequences; i++)
                count_labels(dataset, (epoch - 1) * sequences + i, seq_len, seen);
            int64_t labels = 0;
            for (int id = 0; id < count * MAX_TOKENS; id++) {
                bool is_label = id % MAX_TOKENS > 0 && id % MAX_TOKENS < lengths[id / MAX_TOKENS];
                assert_int_equal(seen[id], is_label ? epoch : 0);
                if (is_label)
                    labels++;
            }
            assert_int_equal(info_of(dataset).targets, labels);
        }
        assert_true(options.pack_remainders || !info_of(dataset).packed);
        olk_dataset_close(dataset);
    }
}

static void remainders_are_packed_only_where_that_saves_sequences(void **state) {
    (void)state;
    int lengths[MAX_FILES];
    for (int i = 0; i < MAX_FILES; i++)
        lengths[i] = 17;
    olk_dataset_options options = options_for(64);
    options.pack_remainders = true;
    olk_dataset *small = open_numbered(lengths, MAX_FILES, options);
    assert_true(info_of(small).packed);
    assert_int_equal(olk_dataset_rows(small), MAX_FILES / 4);
    olk_dataset_close(small);

    olk_dataset *large = open_numbered((int[]){64 * 100 + 9, 64 * 100 + 9}, 2, options);
    assert_false(info_of(large).packed);
    assert_int_equal(olk_dataset_rows(large), 202);
    olk_dataset_close(large);
}

static void files_with_held_out_ids_are_left_out(void **state) {
    (void)state;
    olk_dataset_options options = options_for(8);
    char text[3000];
    memset(text, 'a', sizeof text);
    scratch_write("val.txt", text, sizeof text);
    scratch_write("copy.txt", BYTES("\xef\xbb\xbf"));
    scratch_append("copy.txt", text, sizeof text);
    text[1] = 'b';
    scratch_write("nearly.txt", text, sizeof text);
    assert_int_equal(link("val.txt", "link.txt"), 0);
    assert_int_equal(olk_dataset_write_npy("val.txt", "val.npy", &options, NULL, NULL), OLK_OK);
    scratch_write("val.jsonl", BYTES("{\"text\": \"abc\"}\n"));
    scratch_write("spaced.jsonl", BYTES("{ \"text\":\"abc\" }\r\n"));
    olk_dataset *held_out = must_open_dataset((const char *[]){"val.txt", "val.jsonl"}, 2, options);
    olk_dataset *rest = must_open_dataset((const char *[]){"nearly.txt"}, 1, options);

    options.held_out = held_out;
    const char *const paths[] = {"./val.txt", "copy.txt",     "link.txt",
                                 "val.npy",   "spaced.jsonl", "nearly.txt"};
    olk_dataset *data = must_open_dataset(paths, COUNT_OF(paths), options);
    for (int i = 0; i < COUNT_OF(paths); i++)
        assert_int_equal(olk_dataset_is_held_out(data, i), i < 5);
    assert_int_equal(olk_dataset_fingerprint(data), olk_dataset_fingerprint(rest));
    assert_int_equal(olk_dataset_rows(data), olk_dataset_rows(rest));
    assert_false(info_of(data).all_held_out);
    olk_dataset_close(data);

    data = must_open_dataset(paths, 1, options);
    assert_true(info_of(data).all_held_out && !olk_dataset_is_held_out(data, 0));
    assert_int_equal(info_of(data).targets, sizeof text - 1);
    olk_dataset_close(data);
    olk_dataset_close(rest);
    olk_dataset_close(held_out);
}

/* Ids are checked several at a time, and must be judged as they are one by one. */
static void checking_ids_agrees_with_reading_them(void **state) {
    (void)state;
    static const int64_t vocabularies[] = {1, 127, 128, 129, 255, 256, 32768, 32769, 65535, 65536, INT32_MAX};
    static const unsigned char edges[] = {1, 0x7e, 0x7f, 0x80, 0xfe, 0xff};
    unsigned seed = 1;
    int refusals = 0;
    for (int attempt = 0; attempt < 50000; attempt++) {
        unsigned char bytes[27] = {0};
        int32_t ids[sizeof bytes];
        for (int i = rand_r(&seed) % 3, offset = rand_r(&seed) % 25; i > 0; i--)
            bytes[offset + i] = edges[rand_r(&seed) % COUNT_OF(edges)];
        int width = 1 << attempt % 4;
        int64_t count = (int64_t)sizeof bytes / width,
                vocabulary = vocabularies[attempt % COUNT_OF(vocabularies)];
        olk_token_file file = {
            .map = {.path = "ids", .bytes = bytes},
            .ids = {.count = count, .width = width, .is_signed = attempt & 4, .big_endian = attempt & 8}};
        olk_status expected = olk_token_file_read(&file, 0, count, vocabulary, ids, NULL);
        assert_int_equal(olk_token_file_check(&file, 0, count, vocabulary, NULL), expected);
        if (expected != OLK_OK)
            refusals++;
    }
    assert_in_range(refusals, 10000, 40000);
}

static void flip_byte(const char *path, int64_t offset) {
    int descriptor = open(path, O_RDWR);
    unsigned char byte = 0;
    assert_int_equal(pread(descriptor, &byte, 1, offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(descriptor, &byte, 1, offset), 1);
    close(descriptor);
}

/* Each sequence must be as in `expected`, or fail with the file's name. Returns how many fail. */
static int count_failures(const olk_dataset *dataset, const sequence *expected, const char *path) {
    int failures = 0;
    for (int64_t i = 0; i < olk_dataset_rows(dataset); i++) {
        sequence now;
        olk_error error;
        if (read_sequence(dataset, i, &now, &error) == OLK_OK) {
            assert_true(memcmp(&now, &expected[i], sizeof now) == 0);
            continue;
        }
        assert_error(&error, OLK_ERROR_IO, path);
        failures++;
    }
    return failures;
}

static void assert_changes_are_noticed(const olk_dataset *dataset, const char *path) {
    int64_t sequences = olk_dataset_rows(dataset), size = scratch_size(path);
    sequence *expected = calloc(sequences, sizeof *expected);
    for (int64_t i = 0; i < sequences; i++)
        assert_int_equal(read_sequence(dataset, i, &expected[i], NULL), OLK_OK);
    assert_int_equal(utimensat(AT_FDCWD, path, NULL, 0) | chmod(path, 0640) | link(path, "link"), 0);
    scratch_append(path, BYTES("more"));
    assert_int_equal(count_failures(dataset, expected, path), 0);

    flip_byte(path, size / 2);
    assert_in_range(count_failures(dataset, expected, path), 1, sequences - 1);
    flip_byte(path, size / 2);
    scratch_write("other", BYTES("other"));
    assert_int_equal(rename("other", path), 0);
    assert_int_equal(count_failures(dataset, expected, path), 0);

    assert_int_equal(truncate("link", size / 2), 0);
    assert_in_range(count_failures(dataset, expected, path), 1, sequences - 1);
    assert_int_equal(truncate("link", 0) | unlink("link"), 0);
    assert_int_equal(count_failures(dataset, expected, path), sequences);
    free(expected);
}

static void a_changed_file_of_ids_is_never_read(void **state) {
    (void)state;
    write_ids("ids.npy", 0, 10000);
    olk_dataset *dataset = must_open_dataset((const char *[]){"ids.npy"}, 1, options_for(MAX_SEQ_LEN));
    assert_changes_are_noticed(dataset, "ids.npy");
    olk_dataset_close(dataset);
}

static void a_changed_file_of_the_cache_is_never_read(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = toy_open("{}");
    const char *const paths[] = {"text.txt", "records.jsonl"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        FILE *file = fopen(paths[i], "w");
        for (int line = 0; line < 600; line++)
            fprintf(file, i == 0 ? "This is line %d\n" : "{\"text\": \"This is line %d\"}\n", line);
        fclose(file);
        olk_dataset_options options = options_for(MAX_SEQ_LEN);
        options.tokenizer = tokenizer;
        options.cache = "cache";
        olk_dataset *dataset = must_open_dataset(&paths[i], 1, options);
        assert_int_equal(truncate(paths[i], 0), 0); /* which is no longer needed */
        glob_t shards;
        assert_int_equal(glob("cache/*.tokens", 0, NULL, &shards), 0);
        assert_changes_are_noticed(dataset, shards.gl_pathv[0]);
        globfree(&shards);
        olk_dataset_close(dataset);
        scratch_remove("cache");
    }
    olk_tokenizer_close(tokenizer);
}

static void change_on_cue(void *countdown) {
    if (--*(int *)countdown == 0)
        flip_byte("text.txt", 0);
}

/* Whenever the text changes, opening fails or has one version, and the cache never gives one for the other.
 */
static void text_that_changes_while_it_is_tokenized_spoils_no_cache(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = toy_open("{}");
    const char *path = "text.txt";
    int failures = 0;
    for (int cue = 1, countdown = 0; countdown <= 0; cue++) {
        scratch_write(path, BYTES("0123456789"));
        olk_dataset_options options = options_for(MAX_SEQ_LEN);
        options.tokenizer = tokenizer;
        options.cache = "cache";
        countdown = cue;
        options.progress = (olk_progress){change_on_cue, &countdown};
        olk_error error;
        olk_dataset *dataset = olk_dataset_open(&path, 1, &options, &error);
        if (!dataset)
            assert_error(&error, OLK_ERROR_IO, "text.txt has changed");
        if (!dataset)
            failures++;
        olk_dataset_close(dataset);

        scratch_write(path, BYTES("0123456789"));
        options.progress = (olk_progress){0};
        dataset = must_open_dataset(&path, 1, options);
        sequence first;
        assert_int_equal(read_sequence(dataset, 0, &first, NULL), OLK_OK);
        assert_int_equal(first.tokens[0], '0');
        olk_dataset_close(dataset);
        scratch_remove("cache");
    }
    assert_true(failures > 0);
    olk_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_epoch_predicts_every_token_once_except_each_files_first),
        scratch_test(remainders_are_packed_only_where_that_saves_sequences),
        scratch_test(files_with_held_out_ids_are_left_out),
        cmocka_unit_test(checking_ids_agrees_with_reading_them),
        scratch_test(a_changed_file_of_ids_is_never_read),
        scratch_test(a_changed_file_of_the_cache_is_never_read),
        scratch_test(text_that_changes_while_it_is_tokenized_spoils_no_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
