/* Ids and text, against what `tokenizers` gave for a small vocabulary under many pipelines. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/io/scratch.h"
#include "tests/io/tokenizer/cases.h"
#include "tests/io/tokenizer/checks.h"

enum {
    FAMILIES = 8 /* the first cases have the stages of real models */
};

static json_t *cases;

static const char *name_of(size_t index) {
    return json_string_value(json_object_get(json_array_get(cases, index), "name"));
}

static olk_tokenizer *open_case(size_t index) {
    assert_int_equal(
        json_dump_file(json_object_get(json_array_get(cases, index), "tokenizer"), "case.json", 0), 0);
    return must_open("case.json");
}

static olk_tokenizer *open_family(const char *name) {
    size_t index = 0;
    while (strcmp(name_of(index), name) != 0)
        index++;
    return open_case(index);
}

static void check_result(const olk_tokenizer *tokenizer, olk_encoder *encoder, const json_t *result,
                         const char *name) {
    const json_t *text = json_object_get(result, "text"), *list = json_object_get(result, "ids");
    olk_ids expected = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        olk_ids_append(&expected, &(int32_t){json_integer_value(json_array_get(list, i))}, 1, NULL);
    int64_t size = json_string_length(text);
    olk_ids ids = must_encode(encoder, json_string_value(text), size, OLK_ENCODE_ADD_SPECIAL);
    assert_same_ids(&ids, &expected, name);
    assert_parts_agree(encoder, json_string_value(text), size, OLK_ENCODE_ADD_SPECIAL, 2 * size + 1, &ids);
    const json_t *decoded = json_object_get(result, "decoded");
    if (decoded)
        assert_decodes_to(tokenizer, &ids, json_string_value(decoded), json_string_length(decoded));
    olk_ids_free(&ids);
    olk_ids_free(&expected);
}

static void test_ids_and_text_are_those_of_tokenizers(void **state) {
    (void)state;
    assert_true(json_array_size(cases) > FAMILIES);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        olk_tokenizer *tokenizer = open_case(i);
        olk_encoder *encoder = must_create_encoder(tokenizer);
        const json_t *results = json_object_get(json_array_get(cases, i), "results");
        for (size_t j = 0; j < json_array_size(results); j++)
            check_result(tokenizer, encoder, json_array_get(results, j), name_of(i));
        olk_encoder_destroy(encoder);
        olk_tokenizer_close(tokenizer);
    }
}

/* Random words, nearly all different. The caller frees it. */
static char *make_words(int64_t size) {
    static const char letters[] = "therowsaboat1 ";
    char *text = malloc(size);
    uint64_t seed = 1;
    for (int64_t i = 0; i < size; i++)
        text[i] = letters[test_random_below(&seed, sizeof letters - 1)];
    return text;
}

typedef struct worker {
    pthread_t thread;
    const olk_tokenizer *tokenizer;
    const char *text;
    int64_t size, begin, end;
    olk_ids ids;
} worker;

static void *work(void *context) {
    worker *self = context;
    olk_encoder *encoder = olk_encoder_create(self->tokenizer, (olk_progress){0}, NULL);
    olk_encode_part(encoder, self->text, self->size, self->begin, self->end, OLK_ENCODE_ADD_SPECIAL,
                    &self->ids, NULL);
    olk_encoder_destroy(encoder);
    return NULL;
}

static void test_threads_share_a_text_evenly(void **state) {
    (void)state;
    enum {
        SIZE = 150000,
        THREADS = 3
    };
    char *text = make_words(SIZE);
    for (size_t family = 0; family < FAMILIES; family++) {
        olk_tokenizer *tokenizer = open_case(family);
        worker workers[THREADS];
        for (int i = 0; i < THREADS; i++) {
            workers[i] = (worker){.tokenizer = tokenizer,
                                  .text = text,
                                  .size = SIZE,
                                  .begin = SIZE / THREADS * i,
                                  .end = SIZE / THREADS * (i + 1)};
            assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
        }
        olk_encoder *encoder = must_create_encoder(tokenizer);
        olk_ids whole = must_encode(encoder, text, SIZE, OLK_ENCODE_ADD_SPECIAL), joined = {0};
        for (int i = 0; i < THREADS; i++) {
            pthread_join(workers[i].thread, NULL);
            assert_near(workers[i].ids.count / (double)whole.count, 1.0 / THREADS, 0.01);
            olk_ids_append(&joined, workers[i].ids.data, workers[i].ids.count, NULL);
            olk_ids_free(&workers[i].ids);
        }
        assert_same_ids(&joined, &whole, name_of(family));
        olk_ids_free(&whole);
        olk_ids_free(&joined);
        olk_encoder_destroy(encoder);
        olk_tokenizer_close(tokenizer);
    }
    free(text);
}

static void count_report(void *reports) {
    ++*(int *)reports;
}

/* Each of these would take minutes if anything were quadratic. The random words overflow the cache. */
static void test_long_texts_report_progress_and_come_back(void **state) {
    (void)state;
    enum {
        SIZE = 1 << 21
    };
    static const char *const repeated[] = {NULL, "ro", "  ", "\xCC\xA3\xCC\xB4"};
    olk_tokenizer *tokenizer = open_family("qwen");
    char *text = make_words(SIZE);
    for (int i = 0; i < COUNT_OF(repeated); i++) {
        int64_t size = repeated[i] ? SIZE / 2 : SIZE;
        for (int64_t offset = 0; repeated[i] && offset < size; offset++)
            text[offset] = repeated[i][offset % strlen(repeated[i])];
        int reports = 0;
        olk_encoder *encoder = olk_encoder_create(tokenizer, (olk_progress){count_report, &reports}, NULL);
        olk_ids ids = must_encode(encoder, text, size, 0);
        assert_in_range(reports, 1, 10);
        /* NFC puts all the marks of the lower class first. */
        for (int64_t offset = 0; text[0] == '\xCC' && offset < size; offset += 2)
            text[offset + 1] = offset < size / 2 ? '\xB4' : '\xA3';
        assert_decodes_to(tokenizer, &ids, text, size);
        olk_ids_free(&ids);
        olk_encoder_destroy(encoder);
    }
    free(text);
    olk_tokenizer_close(tokenizer);
}

static void test_text_that_is_not_utf8_is_refused_with_its_offset(void **state) {
    (void)state;
    static const char *const faults[] = {"\xE9 ",   "\x80", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80",
                                         "\xE2\x82"};
    enum {
        OFFSET = 100000
    };
    olk_tokenizer *tokenizer = open_family("gpt2");
    olk_encoder *encoder = must_create_encoder(tokenizer);
    olk_ids ids = must_encode(encoder, BYTES("1"), 0);
    for (int i = 0; i < COUNT_OF(faults); i++) {
        int64_t size = OFFSET + strlen(faults[i]);
        char *text = make_words(size);
        memcpy(text + OFFSET, faults[i], size - OFFSET);
        olk_error error;
        assert_int_equal(
            olk_encode_part(encoder, text, size, 1000, size, OLK_ENCODE_ADD_SPECIAL, &ids, &error),
            OLK_ERROR_PARSE);
        assert_error(&error, OLK_ERROR_PARSE, "at offset 100000 ");
        assert_int_equal(ids.count, 1);
        free(text);
    }
    olk_ids_free(&ids);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}

static void test_dropped_bytes_are_counted_every_time(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = open_family("gpt2"); /* it lacks the byte 0xF0 */
    olk_encoder *encoder = must_create_encoder(tokenizer);
    olk_ids ids = must_encode(encoder, BYTES("a \xF0\x9F\x9A\xA3 \xF0\x9F\x9A\xA3 \xF0\x9F\x9A\xA3"), 0);
    assert_int_equal(ids.dropped_bytes, 3);
    olk_ids_free(&ids);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}

static void test_bad_arguments_and_short_buffers(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = open_family("llama2");
    olk_encoder *encoder = must_create_encoder(tokenizer);
    olk_ids ids = must_encode(encoder, BYTES("the row"), OLK_ENCODE_ADD_BEFORE);
    assert_int_equal(olk_encode_part(encoder, BYTES("row"), 2, 4, 0, &ids, NULL), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_encode(encoder, "row", -1, 0, &ids, NULL), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_encode(encoder, NULL, 1, 0, &ids, NULL), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_encode(encoder, BYTES("row"), 4, &ids, NULL), OLK_ERROR_ARGUMENT);
    assert_null(olk_encoder_create(NULL, (olk_progress){0}, NULL));

    olk_ids_append(&ids, (int32_t[]){-1, must_describe(tokenizer).vocabulary}, 2, NULL);
    char text[6];
    assert_int_equal(olk_decode(tokenizer, ids.data, ids.count, 0, text, sizeof text), strlen("<s> the row"));
    assert_string_equal(text, "<s> t");
    olk_ids_free(&ids);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_ids_and_text_are_those_of_tokenizers),
        scratch_test(test_threads_share_a_text_evenly),
        scratch_test(test_long_texts_report_progress_and_come_back),
        scratch_test(test_text_that_is_not_utf8_is_refused_with_its_offset),
        scratch_test(test_dropped_bytes_are_counted_every_time),
        scratch_test(test_bad_arguments_and_short_buffers),
    };
    cases = tokenizer_cases();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(cases);
    return failures;
}
