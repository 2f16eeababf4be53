#include "tests/io/tokenizer/checks.h"

#include <inttypes.h>
#include <stdlib.h>

olk_tokenizer *must_open(const char *path) {
    olk_error error;
    olk_tokenizer *tokenizer = olk_tokenizer_open(path, &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    return tokenizer;
}

olk_encoder *must_create_encoder(const olk_tokenizer *tokenizer) {
    olk_encoder *encoder = olk_encoder_create(tokenizer, (olk_progress){0}, NULL);
    assert_non_null(encoder);
    return encoder;
}

olk_tokenizer_info must_describe(const olk_tokenizer *tokenizer) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    assert_int_equal(olk_tokenizer_describe(tokenizer, &info), OLK_OK);
    return info;
}

olk_ids must_encode(olk_encoder *encoder, const char *text, int64_t size, unsigned flags) {
    olk_ids ids = {0};
    olk_error error;
    if (olk_encode(encoder, text, size, flags, &ids, &error) != OLK_OK)
        fail_msg("%s", error.message);
    return ids;
}

void assert_same_ids(const olk_ids *actual, const olk_ids *expected, const char *what) {
    for (int64_t i = 0; i < actual->count && i < expected->count; i++)
        if (actual->data[i] != expected->data[i])
            fail_msg("%s: id %" PRId64 " is %d, not %d", what, i, actual->data[i], expected->data[i]);
    if (actual->count != expected->count)
        fail_msg("%s: %" PRId64 " ids, not %" PRId64, what, actual->count, expected->count);
}

int64_t assert_parts_agree(olk_encoder *encoder, const char *text, int64_t size, unsigned flags,
                           int64_t parts, const olk_ids *expected) {
    olk_ids ids = {0};
    int64_t used = 0;
    for (int64_t i = 0; i < parts; i++) {
        int64_t before = ids.count, begin = size * i / parts, end = size * (i + 1) / parts;
        assert_int_equal(olk_encode_part(encoder, text, size, begin, end, flags, &ids, NULL), OLK_OK);
        used += ids.count > before;
    }
    assert_same_ids(&ids, expected, "in parts");
    assert_int_equal(ids.dropped_bytes, expected->dropped_bytes);
    olk_ids_free(&ids);
    return used;
}

void assert_decodes_to(const olk_tokenizer *tokenizer, const olk_ids *ids, const char *text, int64_t size) {
    char *whole = malloc(size + 1), *streamed = calloc(size + 1, 1);
    assert_int_equal(olk_decode(tokenizer, ids->data, ids->count, OLK_DECODE_SKIP_SPECIAL, whole, size + 1),
                     size);
    int64_t done = 0;
    unsigned flags = OLK_DECODE_SKIP_SPECIAL;
    for (int64_t i = 0; i < ids->count; i++) {
        done += olk_decode(tokenizer, &ids->data[i], 1, flags, streamed + done, size + 1 - done);
        if (olk_decode(tokenizer, &ids->data[i], 1, OLK_DECODE_SKIP_SPECIAL | OLK_DECODE_CONTINUES, NULL, 0) >
            0)
            flags |= OLK_DECODE_CONTINUES;
    }
    assert_int_equal(done, size);
    assert_memory_equal(whole, text, size);
    assert_memory_equal(streamed, whole, size + 1);
    free(whole);
    free(streamed);
}
