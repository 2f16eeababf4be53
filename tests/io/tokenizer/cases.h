/* cases.json, which make_cases.py wrote with `tokenizers`. */
#ifndef OLK_TESTS_IO_TOKENIZER_CASES_H
#define OLK_TESTS_IO_TOKENIZER_CASES_H

#include <jansson.h>

/* The list of cases, each with a "name", a whole "tokenizer", and "results". The caller releases it. */
json_t *tokenizer_cases(void);

#endif
