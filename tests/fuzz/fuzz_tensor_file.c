/* A .npy, .npz or safetensors file. What is described must be no larger than the file could hold. */
#include <stdio.h>
#include <stdlib.h>

#include "oarlock/tensor_files.h"
#include "runtime/core/arithmetic.h"
#include "tests/fuzz/harness.h"

void fuzz_make_seeds(void) {
    static const char *const paths[] = {MADE "plain.npy", MADE "version-3.npy", MADE "types.npz",
                                        MADE "odd.npz",   MADE "zip64.npz",     MADE "types.safetensors"};
    static char bytes[1 << 14];
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        FILE *file = fopen(paths[i], "rb");
        FUZZ_REQUIRE(file);
        fuzz_seed(bytes, fread(bytes, 1, sizeof bytes, file));
        fclose(file);
    }
}

static void check_array(olk_tensor_file *file, int index, size_t file_size) {
    olk_tensor_file_entry entry = OLK_TENSOR_FILE_ENTRY_INIT;
    olk_error error;
    FUZZ_REQUIRE(olk_tensor_file_find(file, olk_tensor_file_name(file, index)) >= index);
    if (olk_tensor_file_describe(file, index, &entry, &error) != OLK_OK) {
        FUZZ_REQUIRE(error.kind != OLK_ERROR_OUT_OF_MEMORY);
        return;
    }
    uint64_t count = 1;
    for (int i = 0; i < entry.shape.dims; i++)
        count *= (uint64_t)entry.shape.size[i];
    FUZZ_REQUIRE(count <= 1032 * file_size);
    const olk_dtype dtypes[] = {entry.dtype, OLK_F32};
    for (int i = 0; i < 2; i++) {
        void *values = malloc(count * olk_dtype_size(dtypes[i]) + !count);
        olk_status status = olk_tensor_file_read(file, index, values, dtypes[i], (int64_t)count, NULL);
        FUZZ_REQUIRE(status == OLK_OK || status == OLK_ERROR_PARSE || status == OLK_ERROR_OVERFLOW);
        free(values);
    }
}

void fuzz_one(const uint8_t *data, size_t size) {
    olk_error error = {0};
    olk_tensor_file *file = olk_tensor_file_open(fuzz_write("tensors", data, size), &error);
    FUZZ_REQUIRE(file || error.kind == OLK_ERROR_PARSE || error.kind == OLK_ERROR_UNSUPPORTED);
    for (int i = 0; i < olk_tensor_file_count(file); i++)
        check_array(file, i, size);
    olk_tensor_file_close(file);
}
