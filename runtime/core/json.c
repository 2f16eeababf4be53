/* Wraps jansson's parser, to accept the JSON that Hugging Face folders hold. */
#include "runtime/core/json.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Each huge integer costs another parse. transformers writes one: a model_max_length of 10^30, meaning no
 * limit. */
enum {
    MOST_HUGE_INTEGERS = 8
};

static bool stopped_at_huge_number(const json_t *root, const json_error_t *problem) {
    return !root && json_error_code(problem) == json_error_numeric_overflow;
}

json_t *olk_json_parse(const char *text, size_t size, json_error_t *problem) {
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text += 3;
        size -= 3;
    }
    json_t *root = json_loadb(text, size, 0, problem);
    char *copy = stopped_at_huge_number(root, problem) ? malloc(size) : NULL;
    if (!copy)
        return root;
    memcpy(copy, text, size);
    for (int i = 0; i < MOST_HUGE_INTEGERS && stopped_at_huge_number(root, problem); i++) {
        /* An exponent in place of the last two digits keeps the magnitude. */
        copy[problem->position - 2] = 'e';
        copy[problem->position - 1] = '2';
        root = json_loadb(copy, size, 0, problem);
    }
    free(copy);
    return root;
}
