/* Reading files of token ids in each format, and the order of a dataset's sequences. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/dataset/permutation.h"
#include "tests/io/datasets.h"
#include "tests/io/scratch.h"

#define NPY "ids.npy"
#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", }\n"

static olk_dataset_options options_for(int64_t seq_len, int64_t vocabulary) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = seq_len;
    options.vocabulary = vocabulary;
    options.text_as_bytes = true;
    return options;
}

static void write_npy(int version, const char *header, const void *data, size_t size) {
    uint32_t length = strlen(header);
    scratch_write(NPY, BYTES("\x93NUMPY"));
    scratch_append(NPY, (char[]){(char)version, 0}, 2);
    scratch_append(NPY, &length, version == 1 ? 2 : 4);
    scratch_append(NPY, header, length);
    scratch_append(NPY, data, size);
}

static void assert_refused(const char *path, olk_dataset_options options, olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_dataset_open(&path, 1, &options, &error));
    assert_error(&error, kind, text);
    assert_error(&error, kind, path);
}

/* Requires the file to be one sequence of exactly these ids. */
static void assert_ids(const char *path, int count, const int32_t *ids) {
    olk_dataset *dataset = must_open_dataset(&path, 1, options_for(count - 1, INT32_MAX));
    assert_int_equal(olk_dataset_tokens(dataset), count);
    int32_t tokens[16], labels[16];
    assert_int_equal(olk_dataset_read(dataset, 0, 1, tokens, labels, NULL), OLK_OK);
    assert_memory_equal(tokens, ids, (count - 1) * sizeof *ids);
    assert_memory_equal(labels, ids + 1, (count - 1) * sizeof *ids);
    olk_dataset_close(dataset);
}

static void write_three_ids(const char *descr, const int32_t *ids) {
    int width = descr[2] - '0';
    unsigned char data[3 * 8];
    for (int i = 0; i < 3; i++)
        for (int byte = 0; byte < width; byte++)
            data[i * width + (descr[0] == '>' ? width - 1 - byte : byte)] =
                (uint64_t)(int64_t)ids[i] >> 8 * byte;
    char header[80];
    snprintf(header, sizeof header, HEADER("'%s'", "(3,)"), descr);
    write_npy(1, header, data, 3 * (size_t)width);
}

static void every_integer_dtype_reads(void **state) {
    (void)state;
    static const struct {
        const char *descr;
        int32_t large;
    } cases[] = {{"|u1", 255},    {"|i1", 127},    {"<u2", 50256},  {">u2", 50256},  {"<i2", 32000},
                 {">i2", 32000},  {"<u4", 128000}, {">u4", 128000}, {"<i4", 128000}, {">i4", 128000},
                 {"<u8", 128000}, {">u8", 128000}, {"<i8", 128000}, {">i8", 128000}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const int32_t ids[] = {1, cases[i].large, 0};
        write_three_ids(cases[i].descr, ids);
        assert_ids(NPY, 3, ids);
        char text[64];
        snprintf(text, sizeof text, "token id %d at offset 1 ", ids[1]);
        assert_refused(NPY, options_for(2, ids[1]), OLK_ERROR_INDEX, text);
        if (cases[i].descr[1] == 'i') {
            write_three_ids(cases[i].descr, (int32_t[]){1, 2, -100});
            assert_refused(NPY, options_for(2, INT32_MAX), OLK_ERROR_INDEX, "token id -100 at offset 2 ");
        }
    }
    write_npy(1, HEADER("'<i8'", "(2,)"), (int64_t[]){1, (INT64_C(1) << 32) + 1}, 16);
    assert_refused(NPY, options_for(1, 10), OLK_ERROR_INDEX, "token id 4294967297");
}

static void every_header_of_one_sequence_reads(void **state) {
    (void)state;
    static const char *const headers[] = {
        HEADER("'|u1'", "(3,)"),
        HEADER("'|u1'", "(1, 3)"),
        HEADER("'<u1'", "(3L,)"),
        "{\"shape\":(3,1),\"fortran_order\":True,\"descr\":\"u1\"}   \n",
    };
    for (int version = 1; version <= 3; version++) {
        for (int i = 0; i < COUNT_OF(headers); i++) {
            write_npy(version, headers[i], BYTES("\5\6\7"));
            assert_ids(NPY, 3, (int32_t[]){5, 6, 7});
        }
    }
    assert_int_equal(rename(NPY, "no-extension"), 0);
    assert_ids("no-extension", 3, (int32_t[]){5, 6, 7});
}

static void other_npy_files_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *header;
        olk_status kind;
        const char *text;
    } cases[] = {
        {HEADER("'<f4'", "(2,)"), OLK_ERROR_DTYPE, "floats of dtype '<f4'"},
        {HEADER("'|O'", "(2,)"), OLK_ERROR_DTYPE, "pickled objects"},
        {HEADER("'|b1'", "(8,)"), OLK_ERROR_DTYPE, "'|b1'"},
        {HEADER("[('id', '<i4')]", "(2,)"), OLK_ERROR_PARSE, "records"},
        {HEADER("'|u1'", "(2, 4)"), OLK_ERROR_SHAPE, "shape (2, 4)"},
        {"{'descr': '|u1', 'fortran_order': True, 'shape': (2, 4)}", OLK_ERROR_SHAPE, "shape (2, 4)"},
        {HEADER("'|u1'", "(-8,)"), OLK_ERROR_PARSE, "damaged"},
        {HEADER("'|u1'", "(99999999999999999999,)"), OLK_ERROR_PARSE, "damaged"},
        {"{'descr': '|u1', 'shape': (8,)}", OLK_ERROR_PARSE, "damaged"},
        {"{'descr': '|u1", OLK_ERROR_PARSE, "damaged"},
        {HEADER("'<u8'", "(2305843009213693953,)"), OLK_ERROR_PARSE, "truncated"},
        {HEADER("'|u1'", "(4,)"), OLK_ERROR_PARSE, "more than its first array"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_npy(1, cases[i].header, BYTES("12345678"));
        assert_refused(NPY, options_for(1, 256), cases[i].kind, cases[i].text);
    }
    write_npy(4, HEADER("'|u1'", "(2,)"), BYTES("12"));
    assert_refused(NPY, options_for(1, 256), OLK_ERROR_UNSUPPORTED, "version 4");
    write_npy(2, HEADER("'<u2'", "(2,)"), BYTES("1234"));
    for (int64_t size = scratch_size(NPY) - 1; size >= 0; size--) {
        assert_int_equal(truncate(NPY, size), 0);
        assert_refused(NPY, options_for(1, 256), OLK_ERROR_PARSE,
                       size >= 6 ? "truncated" : "not an npy file");
    }
}

static void write_llmc(int32_t magic, int32_t version, int32_t count, const void *ids, size_t size) {
    scratch_write("llmc.bin", (int32_t[256]){magic, version, count}, 1024);
    scratch_append("llmc.bin", ids, size);
}

static void llmc_files_read_in_both_widths(void **state) {
    (void)state;
    write_llmc(20240520, 1, 3, (uint16_t[]){50256, 1, 2}, 6);
    assert_ids("llmc.bin", 3, (int32_t[]){50256, 1, 2});
    write_llmc(20240801, 7, 3, (uint32_t[]){1, 128000, 2}, 12);
    assert_ids("llmc.bin", 3, (int32_t[]){1, 128000, 2});
    olk_dataset_options options = options_for(1, 128000);
    assert_refused("llmc.bin", options, OLK_ERROR_INDEX, "token id 128000 at offset 1 (byte 1028)");
    write_llmc(20240520, 7, 0, "", 0);
    assert_refused("llmc.bin", options, OLK_ERROR_UNSUPPORTED, "version 7");
    write_llmc(20240520, 1, 2, BYTES("abc"));
    assert_refused("llmc.bin", options, OLK_ERROR_PARSE, "is truncated: its header declares 2 ids");
    write_llmc(20240520, 1, -1, BYTES("ab"));
    assert_refused("llmc.bin", options, OLK_ERROR_PARSE, "is too long");
    assert_int_equal(truncate("llmc.bin", 1000), 0);
    assert_refused("llmc.bin", options, OLK_ERROR_PARSE, "end in llm.c's header");
}

/* Two sequences, in one document. */
static void write_index(uint8_t dtype, int32_t first_length, int64_t second_offset, int32_t second_length) {
    scratch_write("pair.idx", BYTES("MMIDIDX\0\0\1\0\0\0\0\0\0\0"));
    scratch_append("pair.idx", &dtype, 1);
    scratch_append("pair.idx", (int64_t[]){2, 2}, 16);
    scratch_append("pair.idx", (int32_t[]){first_length, second_length}, 8);
    scratch_append("pair.idx", (int64_t[]){0, second_offset, 0, 2}, 32);
}

static void a_megatron_pair_reads_by_either_name_and_counts_once(void **state) {
    (void)state;
    olk_dataset_options options = options_for(1, 65536);
    write_index(8, 2, 4, 1);
    olk_error error;
    assert_null(olk_dataset_open((const char *[]){"pair.idx"}, 1, &options, &error));
    assert_error(&error, OLK_ERROR_IO, "pair.bin");
    /* These ids are also llm.c's magic. */
    scratch_write("pair.bin", (uint16_t[]){55432, 308, 7}, 6);
    assert_ids("pair.idx", 3, (int32_t[]){55432, 308, 7});
    scratch_append("pair.idx", BYTES("\0\1")); /* modes */
    assert_ids("pair.bin", 3, (int32_t[]){55432, 308, 7});
    olk_dataset *dataset = must_open_dataset((const char *[]){"pair.bin", "pair.idx"}, 2, options);
    assert_int_equal(olk_dataset_tokens(dataset), 3);
    olk_dataset_close(dataset);

    for (int64_t size = scratch_size("pair.idx") - 3; size >= 9; size--) {
        assert_int_equal(truncate("pair.idx", size), 0);
        assert_refused("pair.idx", options, OLK_ERROR_PARSE, size >= 34 ? "truncated" : "the 34 bytes");
    }
    write_index(7, 2, 4, 1);
    assert_refused("pair.idx", options, OLK_ERROR_DTYPE, "dtype code 7");
    write_index(8, 2, 2, 1);
    assert_refused("pair.idx", options, OLK_ERROR_PARSE, "sequence 1 has 1 ids from byte 2");
    write_index(8, 2, 4, 2);
    assert_refused("pair.idx", options, OLK_ERROR_PARSE,
                   "pair.bin has 6 bytes, and pair.idx describes at least 8");
}

/* Appends a hole of `gap` 4-byte ids, and then a marker. */
static void assert_marker_is_exact(const char *path, int64_t gap) {
    assert_int_equal(truncate(path, scratch_size(path) + gap * 4), 0);
    scratch_append(path, (uint32_t[]){77, 128000}, 8);
    olk_dataset_options options = options_for(1, 128000);
    options.check_parts = 1 << 20;
    options.check_part = options.check_parts - 1;
    assert_refused(path, options, OLK_ERROR_INDEX, "token id 128000 at offset 1342177281 ");
    options.vocabulary++;
    olk_dataset *dataset = must_open_dataset(&path, 1, options);
    int32_t token, label;
    assert_int_equal(olk_dataset_read(dataset, gap, 1, &token, &label, NULL), OLK_OK);
    assert_true(token == 77 && label == 128000);
    olk_dataset_close(dataset);
}

static void bin_files_are_exact_beyond_4_gib(void **state) {
    (void)state;
    const int32_t gap = 5 << 28;
    write_llmc(20240801, 7, gap + 2, "", 0);
    assert_marker_is_exact("llmc.bin", gap);
    write_index(4, gap, 4 * (int64_t)gap, 2);
    scratch_write("pair.bin", "", 0);
    assert_marker_is_exact("pair.bin", gap);
}

static void written_ids_are_as_wide_as_the_vocabulary_needs(void **state) {
    (void)state;
    for (int32_t last = 65535; last <= 65536; last++) {
        write_llmc(20240801, 7, 2, (int32_t[]){1, last}, 8);
        olk_dataset_options options = options_for(0, last + 1);
        assert_int_equal(olk_dataset_write_npy("llmc.bin", NPY, &options, NULL, NULL), OLK_OK);
        assert_int_equal(scratch_size(NPY), last == 65535 ? 128 + 4 : 128 + 8);
        assert_ids(NPY, 2, (int32_t[]){1, last});
        olk_error error;
        olk_dataset_write_npy(NPY, "./" NPY, &options, NULL, &error);
        assert_error(&error, OLK_ERROR_ARGUMENT, "which is the input");
    }
}

static void written_ids_replace_only_a_file_that_oarlock_wrote(void **state) {
    (void)state;
    olk_dataset_options options = options_for(0, 256);
    olk_error error;
    write_npy(1, HEADER("'<u2'", "(2,)"), BYTES("a\0b\0"));
    int64_t size = scratch_size(NPY);
    static const char *const others[] = {"ac", "a", "abc"};
    for (int i = 0; i < COUNT_OF(others); i++) {
        scratch_write("other.txt", others[i], strlen(others[i]));
        assert_int_equal(olk_dataset_write_npy("other.txt", NPY, &options, NULL, &error), OLK_ERROR_ARGUMENT);
        assert_error(&error, OLK_ERROR_ARGUMENT, NPY " is there already");
    }
    scratch_write("same.txt", BYTES("ab"));
    assert_int_equal(olk_dataset_write_npy("same.txt", NPY, &options, NULL, NULL), OLK_OK);
    assert_int_equal(scratch_size(NPY), size);
    assert_ids(NPY, 2, (int32_t[]){'a', 'b'});

    assert_int_equal(olk_dataset_write_npy("same.txt", "ours.npy", &options, NULL, NULL), OLK_OK);
    assert_int_equal(olk_dataset_write_npy("other.txt", "ours.npy", &options, NULL, NULL), OLK_OK);
    assert_ids("ours.npy", 3, (int32_t[]){'a', 'b', 'c'});
}

static void text_is_its_bytes_after_any_byte_order_mark(void **state) {
    (void)state;
    const int32_t ids[] = {'a', '\t', '\n', 0, 0xff, 0xef, 0xbb, 0xbf};
    scratch_write("plain.txt", BYTES("a\t\n\0\xff\xef\xbb\xbf"));
    assert_ids("plain.txt", COUNT_OF(ids), ids);
    scratch_write("marked.txt", BYTES("\xef\xbb\xbf\x61\t\n\0\xff\xef\xbb\xbf"));
    assert_ids("marked.txt", COUNT_OF(ids), ids);

    assert_refused("marked.txt", options_for(2, 128), OLK_ERROR_INDEX, "byte 255 at offset 7 ");
    scratch_write("one.txt", BYTES("a"));
    assert_refused("one.txt", options_for(8, 256), OLK_ERROR_ARGUMENT, "has one token");
    olk_dataset_options options = options_for(2, 50257);
    options.text_as_bytes = false;
    assert_refused("plain.txt", options, OLK_ERROR_UNSUPPORTED, "tokens are not bytes");
}

static void what_is_not_text_is_never_read_as_text(void **state) {
    (void)state;
    static const struct {
        const char *path, *start, *text;
    } cases[] = {
        {"train.bin", "ab", "binary token"}, {"corpus.idx", "ab", "Megatron"},
        {"ids.npz", "PK\3\4", "npz"},        {"a.txt", "\x1f\x8b", "gzip"},
        {"b.txt", "PAR1\x15", "Parquet"},    {"e.npy", "version https://git-lfs", "Git LFS"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_write(cases[i].path, cases[i].start, strlen(cases[i].start));
        assert_refused(cases[i].path, options_for(1, 256), OLK_ERROR_UNSUPPORTED, cases[i].text);
    }
    assert_refused("absent.txt", options_for(1, 256), OLK_ERROR_IO, "No such file");
    assert_refused(".", options_for(1, 256), OLK_ERROR_IO, "a folder");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", options_for(1, 256), OLK_ERROR_IO, "a pipe");
}

static void sequences_follow_the_files_and_wrap_around(void **state) {
    (void)state;
    const char *const paths[] = {"empty", "first", "short", "second", "empty"};
    scratch_write("empty", BYTES(""));
    scratch_write("first", BYTES("abcdef"));
    scratch_write("short", BYTES("xy"));
    scratch_write("second", BYTES("ABC"));
    olk_dataset *dataset = must_open_dataset(paths, COUNT_OF(paths), options_for(2, 256));
    assert_int_equal(olk_dataset_tokens(dataset), 11);
    assert_int_equal(olk_dataset_rows(dataset), 5);
    assert_int_equal(olk_dataset_short_files(dataset), 2);
    int32_t tokens[10], labels[10];
    assert_int_equal(olk_dataset_read(dataset, 1, 5, tokens, labels, NULL), OLK_OK);
    for (int i = 0; i < 10; i++) {
        const char *inputs = "cdABe\0x\0ab";
        assert_int_equal(tokens[i], inputs[i]);
        assert_int_equal(labels[i], inputs[i] ? inputs[i] + 1 : OLK_IGNORE);
    }
    assert_int_equal(olk_dataset_read(dataset, 5, 0, NULL, NULL, NULL), OLK_OK);
    assert_int_equal(olk_dataset_read(dataset, -1, 1, tokens, labels, NULL), OLK_ERROR_INDEX);
    olk_dataset_close(dataset);
}

static void each_id_is_checked_by_exactly_one_rank(void **state) {
    (void)state;
    const char *path = "text";
    for (int bad = 0; bad < 7; bad++) {
        char text[7] = {0};
        text[bad] = 'x';
        scratch_write(path, text, sizeof text);
        olk_dataset_options options = options_for(6, 10);
        options.check_parts = 5;
        int refusals = 0;
        for (; options.check_part < options.check_parts; options.check_part++) {
            olk_dataset *dataset = olk_dataset_open(&path, 1, &options, NULL);
            int32_t tokens[6], labels[6];
            if (dataset)
                assert_int_equal(olk_dataset_read(dataset, 0, 1, tokens, labels, NULL), OLK_ERROR_INDEX);
            if (!dataset)
                refusals++;
            olk_dataset_close(dataset);
        }
        assert_int_equal(refusals, 1);
    }
}

static void ids_beyond_4_gib_are_exact_and_checking_keeps_no_pages(void **state) {
    (void)state;
    const int64_t gap = INT64_C(5) << 28;
    write_npy(1, HEADER("'<u4'", "(1342177282,)"), BYTES(""));
    assert_int_equal(truncate(NPY, scratch_size(NPY) + gap * 4), 0);
    scratch_append(NPY, (uint32_t[]){77, 128000}, 8);
    olk_dataset_options options = options_for(1, 128000);
    options.check_parts = 48;
    options.check_part = 47;
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    assert_refused(NPY, options, OLK_ERROR_INDEX, "token id 128000 at offset 1342177281 ");
    getrusage(RUSAGE_SELF, &after);
    assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, 48 << 10); /* KiB, of the 106 MiB checked */

    options.vocabulary++;
    options.check_parts = 1 << 20;
    olk_dataset *dataset = must_open_dataset((const char *[]){NPY}, 1, options);
    int32_t token, label;
    assert_int_equal(olk_dataset_read(dataset, gap, 1, &token, &label, NULL), OLK_OK);
    assert_true(token == 77 && label == 128000);
    olk_dataset_close(dataset);
}

static void each_epoch_is_a_new_order_of_all_sequences(void **state) {
    (void)state;
    enum {
        SEQUENCES = 100
    };
    char text[SEQUENCES + 1];
    for (int i = 0; i <= SEQUENCES; i++)
        text[i] = (char)i;
    write_npy(1, HEADER("'|u1'", "(101,)"), text, sizeof text);
    int32_t orders[2][2 * SEQUENCES], labels[2 * SEQUENCES];
    for (int seed = 0; seed < 2; seed++) {
        olk_dataset_options options = options_for(1, 256);
        options.shuffle = true;
        options.seed = seed;
        olk_dataset *dataset = must_open_dataset((const char *[]){NPY}, 1, options);
        assert_int_equal(olk_dataset_read(dataset, 0, 2 * SEQUENCES, orders[seed], labels, NULL), OLK_OK);
        int seen[SEQUENCES] = {0};
        for (int i = 0; i < 2 * SEQUENCES; i++) {
            int32_t token, label;
            assert_int_equal(olk_dataset_read(dataset, i, 1, &token, &label, NULL), OLK_OK);
            assert_true(token == orders[seed][i] && label == token + 1);
            assert_int_equal(seen[token]++, i / SEQUENCES);
        }
        assert_memory_not_equal(orders[seed], orders[seed] + SEQUENCES, SEQUENCES * sizeof(int32_t));
        olk_dataset_close(dataset);
    }
    assert_memory_not_equal(orders[0], orders[1], SEQUENCES * sizeof(int32_t));
}

static void permutations_are_complete_and_uniform(void **state) {
    (void)state;
    static const int counts[] = {1, 2, 3, 63, 64, 65, 1025};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        bool seen[1025] = {false};
        for (int index = 0; index < counts[i]; index++) {
            int64_t value = olk_permute(index, counts[i], 5, 0);
            assert_true(value >= 0 && value < counts[i] && !seen[value]);
            seen[value] = true;
        }
    }
    assert_true(olk_permute(0, INT64_MAX, 5, 0) > INT64_C(1) << 40);

    /* Each of the 20 ways to start an order of 5 is expected 500 times, with a deviation of 22. */
    int starts[5][5] = {{0}};
    for (int epoch = 0; epoch < 10000; epoch++)
        starts[olk_permute(0, 5, 1, epoch)][olk_permute(1, 5, 1, epoch)]++;
    for (int first = 0; first < 5; first++)
        for (int second = 0; second < 5; second++)
            assert_near(starts[first][second], first == second ? 0 : 500, 90);
}

static void count_report(void *reports) {
    ++*(int *)reports;
}

static void checking_a_large_file_reports_progress(void **state) {
    (void)state;
    enum {
        MEBIBYTES = 16
    };
    write_npy(1, HEADER("'<u4'", "(4194304,)"), "", 0);
    struct stat file;
    assert_int_equal(stat(NPY, &file), 0);
    assert_int_equal(truncate(NPY, file.st_size + (MEBIBYTES << 20)), 0);
    int reports = 0;
    olk_dataset_options options = options_for(8, 100);
    options.progress = (olk_progress){count_report, &reports};
    olk_dataset_close(must_open_dataset((const char *[]){NPY}, 1, options));
    assert_true(reports >= MEBIBYTES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_integer_dtype_reads),
        scratch_test(every_header_of_one_sequence_reads),
        scratch_test(other_npy_files_are_refused),
        scratch_test(llmc_files_read_in_both_widths),
        scratch_test(a_megatron_pair_reads_by_either_name_and_counts_once),
        scratch_test(bin_files_are_exact_beyond_4_gib),
        scratch_test(written_ids_are_as_wide_as_the_vocabulary_needs),
        scratch_test(written_ids_replace_only_a_file_that_oarlock_wrote),
        scratch_test(text_is_its_bytes_after_any_byte_order_mark),
        scratch_test(what_is_not_text_is_never_read_as_text),
        scratch_test(sequences_follow_the_files_and_wrap_around),
        scratch_test(each_id_is_checked_by_exactly_one_rank),
        scratch_test(ids_beyond_4_gib_are_exact_and_checking_keeps_no_pages),
        scratch_test(checking_a_large_file_reports_progress),
        scratch_test(each_epoch_is_a_new_order_of_all_sequences),
        cmocka_unit_test(permutations_are_complete_and_uniform),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
