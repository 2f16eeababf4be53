/* The pre-tokenizers' regular expressions. Hugging Face runs them with Oniguruma, and Oarlock with PCRE2. */
#ifndef OLK_IO_TOKENIZER_PATTERN_H
#define OLK_IO_TOKENIZER_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "io/tokenizer/json_reader.h"

/* The pattern that is built into ByteLevel. */
extern const char olk_gpt2_pattern[];

/* Refuses syntax that the two libraries might read differently, and patterns that can match empty text. The
 * caller frees the result with pcre2_code_free. Text must go through olk_put_stand_ins before it is matched.
 */
pcre2_code *olk_pattern_compile(olk_json_reader *reader, const char *source);

/* Whether this is one of the patterns that are known to match every character, and to split each side on its
 * own wherever olk_ends_word holds. */
bool olk_pattern_splits_words(const char *source);
bool olk_ends_word(int32_t before, int32_t after);

bool olk_pattern_is_qwens(const char *source);

#endif
