#include "tests/io/tokenizer/cases.h"

json_t *tokenizer_cases(void) {
    json_t *root = json_load_file(TOKENIZER_CASES, JSON_ALLOW_NUL, NULL), *entry;
    json_t *base = json_object_get(root, "base"), *cases = json_incref(json_object_get(root, "cases"));
    size_t index;
    json_array_foreach(cases, index, entry) {
        json_t *tokenizer = json_copy(json_object_get(entry, "changes"));
        json_object_update_missing(json_object_get(tokenizer, "model"), json_object_get(base, "model"));
        json_object_set_new(entry, "tokenizer", tokenizer);
    }
    json_decref(root);
    return cases;
}
