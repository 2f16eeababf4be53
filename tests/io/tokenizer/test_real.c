/* Real tokenizers, which are not part of the project, on llama.cpp's vectors and on all of Tiny Shakespeare.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/io/tokenizer/checks.h"

/* Seven digits, a fraction, both forms of a letter, an emoji, CRLF, and text right after a special token. */
static const char awkward[] =
    "1234567 \xC2\xBD caf\xC3\xA9 cafe\xCC\x81 \xF0\x9F\x9A\xA3\r\n<|endoftext|>row<|endoftext|> row";

/* The counts and ids are from `tokenizers` 0.23. */
typedef struct real_case {
    const char *file, *vectors, *awkward_ids;
    int64_t play_count;
    uint64_t play_hash;
    int32_t end_of_text;
} real_case;

#define GPT2_IDS "10163 2231 3134 25208 40304 26725 136 223 12520 248 96 201 198 50256 808 50256 5752"
static real_case real_cases[] = {
    {"gpt2.pairs", "gpt-2", GPT2_IDS, 338025, 0x8B3132EF2936275B, 50256},
    {"gpt2.strings", "gpt-2", GPT2_IDS, 338025, 0x8B3132EF2936275B, 50256},
    {"phi3", "llama-spm",
     "29871 29896 29906 29941 29946 29945 29953 29955 29871 30226 274 28059 5777 1725 30103 29871 243 162 "
     "157 166 "
     "30004 13 32000 1948 32000 29871 1948",
     368633, 0xC0277AD3E09BF408, 32000},
    {"falcon", "falcon", "10963 27681 34 3068 133 23056 24524 146 207 3346 232 108 195 193 11 784 11 7815",
     340515, 0x55020375A640C593, 11},
};

/* Skips the test if the file is absent. The path is valid until the next call. */
static const char *shared_path(const char *before, const char *name, const char *after) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/data/%s%s%s", getenv("OARLOCK_SHARED") ?: ".", before, name, after);
    if (access(path, R_OK) != 0) {
        print_message("%s is absent\n", path);
        skip();
    }
    return path;
}

static char *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    char *text = NULL;
    assert_true(getdelim(&text, &(size_t){0}, '\0', file) > 0);
    fclose(file);
    return text;
}

static void check_text(olk_encoder *encoder, const char *text, const char *listed_ids) {
    olk_ids ids = must_encode(encoder, text, strlen(text), 0), expected = {0};
    for (char *end;; listed_ids = end) {
        int32_t id = strtol(listed_ids, &end, 10);
        if (end == listed_ids)
            break;
        olk_ids_append(&expected, &id, 1, NULL);
    }
    assert_same_ids(&ids, &expected, text);
    assert_parts_agree(encoder, text, strlen(text), 0, strlen(text) + 1, &ids);
    olk_ids_free(&ids);
    olk_ids_free(&expected);
}

static void check_vectors(olk_encoder *encoder, const char *name) {
    static const char separator[] = "\n__ggml_vocab_test__\n";
    char *texts = read_text(shared_path("tokenizer-vectors/ggml-vocab-", name, ".gguf.inp"));
    char *lines = read_text(shared_path("tokenizer-vectors/ggml-vocab-", name, ".gguf.out")), *rest = lines;
    for (char *text = texts, *end; (end = strstr(text, separator)); text = end + strlen(separator)) {
        *end = '\0';
        check_text(encoder, text, strsep(&rest, "\n"));
    }
    assert_string_equal(rest, "");
    free(texts);
    free(lines);
}

static void check_play(const olk_tokenizer *tokenizer, olk_encoder *encoder, const real_case *real) {
    char *text = read_text(shared_path("text/", "tinyshakespeare", ".txt"));
    int64_t size = strlen(text);
    olk_ids ids = must_encode(encoder, text, size, 0);
    uint64_t hash = 0;
    for (int64_t i = 0; i < ids.count; i++)
        hash = hash * 1000003 + ids.data[i];
    assert_int_equal(ids.count, real->play_count);
    assert_int_equal(hash, real->play_hash);
    assert_int_equal(ids.dropped_bytes, 0);
    assert_int_equal(assert_parts_agree(encoder, text, size, 0, 1001, &ids), 1001);
    assert_decodes_to(tokenizer, &ids, text, size);
    olk_ids_free(&ids);
    free(text);
}

static void test_real_tokenizer(void **state) {
    const real_case *real = *state;
    olk_tokenizer *tokenizer = must_open(shared_path("tokenizers/", real->file, ".tokenizer.json"));
    olk_encoder *encoder = must_create_encoder(tokenizer);
    assert_int_equal(must_describe(tokenizer).end_of_text, real->end_of_text);
    check_text(encoder, awkward, real->awkward_ids);
    check_vectors(encoder, real->vectors);
    check_play(tokenizer, encoder, real);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}

int main(void) {
    struct CMUnitTest tests[COUNT_OF(real_cases)];
    for (int i = 0; i < COUNT_OF(real_cases); i++)
        tests[i] = (struct CMUnitTest){real_cases[i].file, test_real_tokenizer, NULL, NULL, &real_cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
