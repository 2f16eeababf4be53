/* The tokenizer in toy/: each byte is its own id, a few pairs merge, and the chat formats' markers are
 * tokens. */
#ifndef OLK_TESTS_IO_TOY_H
#define OLK_TESTS_IO_TOY_H

#include "tests/io/scratch.h"

enum {
    TOY_END_OF_TEXT = 260,
    TOY_IM_END = 262,
    TOY_VOCABULARY = 267
};

/* Writes it to the working directory with those members of a JSON object replaced, and opens it. */
olk_tokenizer *toy_open(const char *changes);

/* Ids as text, with each run of those whose label is not OLK_IGNORE in [brackets]. Valid until the next call.
 */
const char *toy_show(const olk_tokenizer *tokenizer, const int32_t *ids, const int32_t *labels,
                     int64_t count);

#endif
