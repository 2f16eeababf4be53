#include "io/fs/checksum.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/fs/file.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

/* Reads are large, since a file server may take long over each one, however small it is. */
#define CHUNK_BYTES (4 << 20)

olk_hex olk_hex_of(uint64_t number) {
    olk_hex hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, number);
    return hex;
}

olk_hex olk_checksum(const void *data, int64_t bytes) {
    return olk_hex_of(XXH3_64bits(data, (size_t)bytes));
}

static olk_status hash_file(int descriptor, const char *path, int64_t size, XXH3_state_t *state,
                            olk_error *error) {
    char *chunk = malloc(CHUNK_BYTES);
    if (!chunk)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    XXH3_64bits_reset(state);
    for (int64_t done = 0; done < size && status == OLK_OK; done += CHUNK_BYTES) {
        int64_t bytes = olk_min_i64(size - done, CHUNK_BYTES);
        status = olk_file_read(descriptor, path, done, chunk, bytes, error);
        if (status == OLK_OK)
            XXH3_64bits_update(state, chunk, (size_t)bytes);
    }
    free(chunk);
    return status;
}

olk_status olk_checksum_file(const char *path, olk_hex *checksum, olk_error *error) {
    int descriptor;
    int64_t size;
    olk_status status = olk_file_open(path, &descriptor, &size, error);
    if (status != OLK_OK)
        return status;
    XXH3_state_t *state = XXH3_createState();
    status = state ? hash_file(descriptor, path, size, state, error) : olk_error_no_host_memory(error);
    if (status == OLK_OK)
        *checksum = olk_hex_of(XXH3_64bits_digest(state));
    XXH3_freeState(state);
    close(descriptor);
    return status;
}
