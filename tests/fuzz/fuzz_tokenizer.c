/* A tokenizer.json and, after a NUL, a tokenizer_config.json. One that opens must also work. */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/encoding.h"
#include "tests/fuzz/harness.h"
#include "tests/io/tokenizer/cases.h"

static const char small_model[] =
    "{\"type\":\"BPE\",\"vocab\":{\"<unk>\":0,\"<s>\":1,\"r\":2,\"o\":3,\"w\":4,\"ro\":5,\"row\":6,\"<0x2C>"
    "\":7,"
    "\"\\u2581\":8,\"\\u0120\":9,\"\\u2581row\":10},\"merges\":[\"r o\",[\"ro\",\"w\"],\"\\u2581 row\"]}";
static const char config[] = "{\"bos_token\":\"<s>\",\"eos_token\":{\"content\":\"row\"}}";
static const char sample[] = "row rows, <s> r[x] w's 1234.\r\n\n e\xCC\x81 \xC2\xBD\xF0\x9F\x9A\xA3 ro ";

void fuzz_make_seeds(void) {
    json_t *cases = tokenizer_cases(), *model = json_loads(small_model, 0, NULL), *entry;
    size_t index;
    json_array_foreach(cases, index, entry) {
        json_t *tokenizer = json_object_get(entry, "tokenizer");
        json_object_update(json_object_get(tokenizer, "model"), model);
        char seed[4096] = "";
        size_t size = json_dumpb(tokenizer, seed, sizeof seed, JSON_COMPACT);
        FUZZ_REQUIRE(size + sizeof config < sizeof seed);
        memcpy(seed + size + 1, config, sizeof config);
        fuzz_seed(seed, size + (index % 8 == 0 ? sizeof config : 0));
    }
    json_decref(model);
    json_decref(cases);
}

void fuzz_one(const uint8_t *data, size_t size) {
    size_t first_size = strnlen((const char *)data, size);
    bool has_config = first_size < size;
    if (has_config)
        fuzz_write("tokenizer_config.json", data + first_size + 1, size - first_size - 1);
    const char *file = fuzz_write("tokenizer.json", data, first_size);
    olk_error error = {0};
    olk_tokenizer *tokenizer = olk_tokenizer_open(has_config ? fuzz_folder() : file, &error);
    if (!tokenizer) {
        FUZZ_REQUIRE(error.kind == OLK_ERROR_PARSE || error.kind == OLK_ERROR_UNSUPPORTED);
        return;
    }
    olk_encoder *encoder = olk_encoder_create(tokenizer, (olk_progress){0}, NULL);
    FUZZ_REQUIRE(encoder);
    fuzz_check_encoding(tokenizer, encoder, sample, sizeof sample - 1);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}
