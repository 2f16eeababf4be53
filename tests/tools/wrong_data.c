/* Preloaded into a rank, this is a bug for `verify` to find: the rank reads an 'a' for every 'e'. */
#include <dlfcn.h>

#include "oarlock/dataset.h"

#define SEQUENCE_LENGTH 16 /* the tiny model's */

olk_status olk_dataset_read_packed(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                   int32_t *labels, int32_t *positions, int32_t *documents,
                                   olk_error *error) {
    __typeof__(&olk_dataset_read_packed) real = (__typeof__(real))dlsym(RTLD_NEXT, __func__);
    olk_status status = real(dataset, first, count, tokens, labels, positions, documents, error);
    for (int64_t i = 0; status == OLK_OK && i < count * SEQUENCE_LENGTH; i++)
        if (tokens[i] == 'e')
            tokens[i] = 'a';
    return status;
}
