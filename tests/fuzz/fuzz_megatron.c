/* The input is the index of a .bin that stays the same. */
#include "io/formats/megatron.h"
#include "tests/fuzz/data.h"

static unsigned char tokens[256];

void fuzz_make_seeds(void) {
    static const int widths[] = {[1] = 1, [3] = 2, [4] = 4, [5] = 8, [8] = 2};
    for (int dtype = 0; dtype <= 8; dtype++) {
        if (widths[dtype] == 0)
            continue;
        struct __attribute__((packed)) {
            char signature[9];
            uint64_t version;
            uint8_t dtype;
            uint64_t sequences, boundaries;
            int32_t lengths[2];
            int64_t offsets[2], documents[2];
        } index = {"MMIDIDX", 1, dtype, 2, 2, {64 / widths[dtype], 192 / widths[dtype]}, {0, 64}, {0, 2}};
        fuzz_seed(&index, sizeof index);
    }
}

void fuzz_one(const uint8_t *data, size_t size) {
    const olk_mapping index = {"input", (unsigned char *)data, .size = (int64_t)size},
                      bin = {"bin", tokens, .size = sizeof tokens};
    olk_id_array ids;
    if (olk_megatron_find_ids(&index, &bin, (olk_progress){0}, &ids, NULL) == OLK_OK)
        FUZZ_REQUIRE(ids.offset == 0 && ids.count * ids.width == bin.size);
    static bool written;
    if (!written)
        written = fuzz_write("pair.bin", tokens, sizeof tokens);
    fuzz_read_dataset(fuzz_write("pair.idx", data, size), fuzz_data_options(0));
}
