/* What the tokenizer's tests share. */
#ifndef OLK_TESTS_IO_TOKENIZER_CHECKS_H
#define OLK_TESTS_IO_TOKENIZER_CHECKS_H

#include "tests/support/support.h"

/* These fail the test, showing the error, unless all is well. */
olk_tokenizer *must_open(const char *path);
olk_encoder *must_create_encoder(const olk_tokenizer *tokenizer);
olk_tokenizer_info must_describe(const olk_tokenizer *tokenizer);
olk_ids must_encode(olk_encoder *encoder, const char *text, int64_t size, unsigned flags);

void assert_same_ids(const olk_ids *actual, const olk_ids *expected, const char *what);

/* Requires the same ids from the text in this many parts. Returns how many parts had any. */
int64_t assert_parts_agree(olk_encoder *encoder, const char *text, int64_t size, unsigned flags,
                           int64_t parts, const olk_ids *expected);

/* Requires this text from the ids, both all at once and one at a time. */
void assert_decodes_to(const olk_tokenizer *tokenizer, const olk_ids *ids, const char *text, int64_t size);

#endif
