/* Derives keys for the counter-based random generator in scalar.h. Changing these functions changes the
 * result of every seeded run. */
#ifndef OLK_RUNTIME_TENSOR_RANDOM_H
#define OLK_RUNTIME_TENSOR_RANDOM_H

#include <stdint.h>

/* These return a new key that depends on the old one and on a number or a text. */
uint64_t olk_key_with_number(uint64_t key, uint64_t number);
uint64_t olk_key_with_text(uint64_t key, const char *text);

#endif
