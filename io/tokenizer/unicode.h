/* Unicode as `tokenizers` sees it. Each of its stages comes from another library, with another version of
 * Unicode, and PCRE2 and utf8proc have versions of their own. The tables make up the differences. */
#ifndef OLK_IO_TOKENIZER_UNICODE_H
#define OLK_IO_TOKENIZER_UNICODE_H

#include "io/tokenizer/text.h"

typedef struct olk_code_range {
    int32_t first, last, value;
} olk_code_range;

typedef struct olk_code_table {
    const olk_code_range *ranges;
    int count;
} olk_code_table;

extern const olk_code_table olk_stand_in_table, olk_numeric_table, olk_punctuation_table,
    olk_unknown_to_nfc_table;

/* If a character's category depends on the version of Unicode, this returns a stand-in: a character of the
 * same size in UTF-8 that has, in every version, the category that Oniguruma gives the original. Any other
 * character is returned as it is. */
int32_t olk_stand_in(int32_t code);

/* The first letter of that category: 'L', 'N', 'M' and so on. */
char olk_major_category(int32_t code);

bool olk_is_numeric(int32_t code);     /* for Digits */
bool olk_is_punctuation(int32_t code); /* for Punctuation */
bool olk_is_space(int32_t code);       /* for added tokens, as \s is in Rust */
bool olk_is_word(int32_t code);        /* and as \w is */

/* Both of these are false only for lack of memory. The first points `*span` to a copy in `buffer` if any
 * character needs a stand-in. */
bool olk_put_stand_ins(olk_text_span *span, olk_buffer *buffer);
bool olk_buffer_append_nfc(olk_buffer *buffer, olk_text_span span);

/* Whether NFC leaves this character as it is, and never joins it to one before. It may be false for a
 * character that is safe. */
bool olk_nfc_keeps(int32_t code);

#endif
