#include "tests/fuzz/encoding.h"

#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/harness.h"

static void check_decoding(const olk_tokenizer *tokenizer, const olk_ids *ids) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(tokenizer, &info);
    for (int64_t i = 0; i < ids->count; i++)
        FUZZ_REQUIRE(ids->data[i] >= 0 && ids->data[i] < info.vocabulary);
    int64_t size = olk_decode(tokenizer, ids->data, ids->count, 0, NULL, 0), capacity = size / 2 + 1;
    FUZZ_REQUIRE(size <= ids->count * info.longest_token);
    char *half = malloc(capacity);
    FUZZ_REQUIRE(half && olk_decode(tokenizer, ids->data, ids->count, 0, half, capacity) == size);
    FUZZ_REQUIRE(half[capacity - 1] == '\0');
    free(half);
}

void fuzz_check_encoding(const olk_tokenizer *tokenizer, olk_encoder *encoder, const char *text,
                         int64_t size) {
    olk_ids whole = {0}, parts = {0};
    olk_error error = {0}, part_error = {0};
    olk_encode(encoder, text, size, OLK_ENCODE_ADD_SPECIAL, &whole, &error);
    for (int64_t i = 0; i < size && part_error.kind == OLK_OK; i++)
        olk_encode_part(encoder, text, size, i, i + 1, OLK_ENCODE_ADD_SPECIAL, &parts, &part_error);
    FUZZ_REQUIRE(strcmp(error.message, part_error.message) == 0);
    if (error.kind != OLK_OK) {
        FUZZ_REQUIRE(whole.count == 0);
    } else if (size > 0) {
        FUZZ_REQUIRE(parts.count == whole.count && parts.dropped_bytes == whole.dropped_bytes);
        FUZZ_REQUIRE(whole.count == 0 ||
                     memcmp(parts.data, whole.data, whole.count * sizeof *whole.data) == 0);
    }
    check_decoding(tokenizer, &whole);
    olk_ids_free(&whole);
    olk_ids_free(&parts);
}
