/* Text, under the tokenizer that the first byte picks. */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/encoding.h"
#include "tests/fuzz/harness.h"
#include "tests/io/tokenizer/cases.h"

enum {
    MAX_CASES = 256,
    MAX_IDS = 64
};

static json_t *cases;
static olk_tokenizer *tokenizers[MAX_CASES];
static olk_encoder *encoders[MAX_CASES];

static size_t count_cases(void) {
    if (!cases)
        cases = tokenizer_cases();
    return json_array_size(cases);
}

void fuzz_make_seeds(void) {
    for (size_t i = 0; i < count_cases(); i++) {
        const json_t *results = json_object_get(json_array_get(cases, i), "results");
        const json_t *text = json_object_get(json_array_get(results, json_array_size(results) - 1), "text");
        char seed[1024] = {(char)i};
        FUZZ_REQUIRE(json_string_length(text) < sizeof seed);
        memcpy(seed + 1, json_string_value(text), json_string_length(text));
        fuzz_seed(seed, 1 + json_string_length(text));
    }
}

static void open_case(size_t index) {
    char *text = json_dumps(json_object_get(json_array_get(cases, index), "tokenizer"), 0);
    tokenizers[index] = olk_tokenizer_open(fuzz_write("tokenizer.json", text, strlen(text)), NULL);
    encoders[index] = olk_encoder_create(tokenizers[index], (olk_progress){0}, NULL);
    FUZZ_REQUIRE(encoders[index]);
    free(text);
}

void fuzz_one(const uint8_t *data, size_t size) {
    if (size == 0)
        return;
    size_t index = data[0] % count_cases();
    if (!encoders[index])
        open_case(index);
    fuzz_check_encoding(tokenizers[index], encoders[index], (const char *)data + 1, size - 1);

    /* The same bytes as ids, most of which have no token. */
    int32_t ids[MAX_IDS];
    size_t count = 0;
    for (; count < MAX_IDS && 2 * count + 1 < size; count++)
        ids[count] = (int8_t)data[2 * count] * 256 + data[2 * count + 1];
    char text[32];
    FUZZ_REQUIRE(olk_decode(tokenizers[index], ids, count, data[0] % 4, text, sizeof text) >=
                 (int64_t)strlen(text));
}
