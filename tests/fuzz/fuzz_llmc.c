#include "io/formats/llmc.h"
#include "tests/fuzz/data.h"

void fuzz_make_seeds(void) {
    fuzz_seed((int32_t[256 + 32]){20240520, 1, 64}, 1024 + 128);
    fuzz_seed((int32_t[256 + 32]){20240801, 7, 32}, 1024 + 128);
}

void fuzz_one(const uint8_t *data, size_t size) {
    const olk_mapping file = {"input", (unsigned char *)data, .size = (int64_t)size};
    olk_id_array ids;
    if (olk_llmc_has_magic(&file) && olk_llmc_find_ids(&file, &ids, NULL) == OLK_OK)
        FUZZ_REQUIRE(ids.count >= 0 && ids.offset + ids.count * ids.width == file.size);
    fuzz_read_dataset(fuzz_write("ids.bin", data, size), fuzz_data_options(0));
}
