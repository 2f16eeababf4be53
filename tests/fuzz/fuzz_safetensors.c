/* A safetensors file. All that one which opens describes must be there to read. */
#include <stdlib.h>
#include <string.h>

#include "oarlock/safetensors.h"
#include "tests/fuzz/harness.h"

typedef uint64_t header_length;

static void seed(const char *header, size_t data_size) {
    uint8_t file[512] = {0};
    header_length length = strlen(header);
    memcpy(mempcpy(file, &length, sizeof length), header, length + 1);
    fuzz_seed(file, sizeof length + length + data_size);
}

void fuzz_make_seeds(void) {
    seed("{}", 0);
    seed("{\"a\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}}", 24);
    seed("{\"__metadata__\":{\"format\":\"pt\"},\"b\":{\"dtype\":\"BF16\",\"shape\":[2],\"data_offsets\":[8,"
         "12]},"
         "\"a\":{\"dtype\":\"F64\",\"shape\":[],\"data_offsets\":[0,8]}}  ",
         12);
    seed("{\"m\":{\"dtype\":\"BOOL\",\"shape\":[1,1,2,2],\"data_offsets\":[0,4]},"
         "\"e\":{\"dtype\":\"F16\",\"shape\":[4294967296,0,2147483648],\"data_offsets\":[4,4]}}",
         4);
    seed("{\"q\":{\"dtype\":\"F4\",\"shape\":[6],\"data_offsets\":[0,3]}}", 3);
}

static void check_tensor(const olk_safetensors *file, int index, size_t file_size) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    FUZZ_REQUIRE(olk_safetensors_describe(file, index, &entry) == OLK_OK);
    FUZZ_REQUIRE(olk_safetensors_find(file, entry.name) == index);
    if (!entry.readable)
        return;
    uint64_t count = 1;
    for (int i = 0; i < entry.shape.dims; i++)
        count *= entry.shape.size[i];
    FUZZ_REQUIRE(count <= file_size);
    float *values = calloc(count + 1, sizeof *values);
    FUZZ_REQUIRE(olk_safetensors_read(file, index, 0, count, values, NULL) == OLK_OK);
    FUZZ_REQUIRE(olk_safetensors_read(file, index, 0, count + 1, values, NULL) != OLK_OK);
    free(values);
}

static void check_file(const uint8_t *data, size_t size) {
    olk_error error = {0};
    olk_safetensors *file = olk_safetensors_open(fuzz_write("model.safetensors", data, size), &error);
    FUZZ_REQUIRE(file || error.kind == OLK_ERROR_PARSE || error.kind == OLK_ERROR_UNSUPPORTED);
    for (int i = 0; file && i < olk_safetensors_count(file); i++)
        check_tensor(file, i, size);
    olk_safetensors_close(file);
}

void fuzz_one(const uint8_t *data, size_t size) {
    check_file(data, size);
    if (size <= sizeof(header_length))
        return;
    /* A mutation that resizes the header seldom fixes its length too. */
    uint8_t *fixed = memcpy(malloc(size), data, size);
    header_length length = strnlen((const char *)data + sizeof length, size - sizeof length);
    if (memcmp(fixed, &length, sizeof length) != 0)
        check_file(memcpy(fixed, &length, sizeof length), size);
    free(fixed);
}
