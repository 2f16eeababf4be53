#include "io/formats/npy.h"
#include "tests/fuzz/data.h"

void fuzz_make_seeds(void) {
    char file[OLK_NPY_HEADER_ROOM + 256] = {0};
    for (int width = 1; width <= 8; width *= 2) {
        olk_element_type type = {OLK_KIND_UNSIGNED, .width = width};
        fuzz_seed(file, olk_npy_make_header(file, type, OLK_SHAPE(256 / width)) + 256);
    }
    static const char version_2[] =
        "\x93NUMPY\2\0\x36\0\0\0{\"shape\":(1L,25),\"fortran_order\":True,\"descr\":\">i1\"} \n"
        "abcdefghijklmnopqrstuvwxy";
    fuzz_seed(version_2, sizeof version_2 - 1);
}

void fuzz_one(const uint8_t *data, size_t size) {
    /* In the fuzzer's own buffer, unlike in a mapping, a read just past the end is seen. */
    olk_id_array ids = {0};
    if (olk_npy_find_ids("input", data, (int64_t)size, &ids, NULL) == OLK_OK)
        FUZZ_REQUIRE(ids.count >= 0 && ids.offset + ids.count * ids.width == (int64_t)size);
    fuzz_read_dataset(fuzz_write("ids.npy", data, size), fuzz_data_options(0));
}
