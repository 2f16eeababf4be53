/* What must hold for any tokenizer and any bytes. */
#ifndef OLK_TESTS_FUZZ_ENCODING_H
#define OLK_TESTS_FUZZ_ENCODING_H

#include "oarlock/tokenizer.h"

/* Splitting the text wherever possible changes neither the status nor the ids, and the ids decode. */
void fuzz_check_encoding(const olk_tokenizer *tokenizer, olk_encoder *encoder, const char *text,
                         int64_t size);

#endif
