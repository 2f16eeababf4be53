#include "tests/io/toy.h"

#include <jansson.h>
#include <string.h>

olk_tokenizer *toy_open(const char *changes) {
    json_t *toy = json_load_file(TOY_FOLDER "/tokenizer.json", 0, NULL);
    assert_int_equal(json_object_update_new(toy, json_loads(changes, 0, NULL)), 0);
    assert_int_equal(json_dump_file(toy, "tokenizer.json", 0), 0);
    json_decref(toy);
    if (!scratch_exists("tokenizer_config.json"))
        scratch_write("tokenizer_config.json", BYTES("{\"eos_token\": \"<|endoftext|>\"}"));
    olk_error error;
    olk_tokenizer *tokenizer = olk_tokenizer_open(".", &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    return tokenizer;
}

const char *toy_show(const olk_tokenizer *tokenizer, const int32_t *ids, const int32_t *labels,
                     int64_t count) {
    static char text[4096];
    int64_t used = 0;
    bool marked = false;
    for (int64_t i = 0; i <= count; i++) {
        assert_true(used < (int64_t)sizeof text - 64);
        if (marked != (i < count && labels[i] != OLK_IGNORE))
            text[used++] = (marked = !marked) ? '[' : ']';
        if (marked)
            assert_int_equal(labels[i], ids[i]);
        used += olk_decode(tokenizer, ids + i, i < count, OLK_DECODE_CONTINUES, text + used, 64);
    }
    return text;
}
