/* Derives random keys by hashing with Philox. */
#include "runtime/tensor/random.h"

#include <string.h>

#include "runtime/tensor/scalar.h"

uint64_t olk_key_with_number(uint64_t key, uint64_t number) {
    olk_random_words words = olk_philox(key, UINT64_MAX, number);
    return (uint64_t)words.word[1] << 32 | words.word[0];
}

uint64_t olk_key_with_text(uint64_t key, const char *text) {
    size_t length = strlen(text);
    for (size_t i = 0; i <= length; i++) /* the terminator is included */
        key = olk_key_with_number(key, (unsigned char)text[i]);
    return key;
}
