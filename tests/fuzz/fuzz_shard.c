/* A file of the token cache, as a rank that did not verify its checksum reads it. */
#include "io/dataset/packing.h"
#include "oarlock/ops.h"
#include "tests/fuzz/harness.h"

enum {
    KEY = 7,
    SEQ_LEN = 4
};

void fuzz_make_seeds(void) {
    static const int32_t ids[] = {1, 2, 3, 4, 5, 6, 7}, labels[] = {1, OLK_IGNORE, 3, 4, 5, 6, OLK_IGNORE};
    for (int width = 2; width <= 4; width += 2) {
        olk_shard_writer *writer = olk_shard_writer_create(NULL, KEY, width, NULL);
        if (width == 2)
            olk_shard_add_ids(writer, ids, 7, NULL);
        for (int count = 1; width == 4 && count <= 7; count += 2)
            olk_shard_add_record(writer, ids, count == 5 ? ids : labels, count, count == 5, NULL);
        olk_shard shard = {0};
        FUZZ_REQUIRE(olk_shard_writer_finish(writer, 0, 0, &(olk_read_stats){{.unused_keys = 1}, {{"id"}}},
                                             &shard, NULL) == OLK_OK);
        fuzz_seed(shard.file.map.bytes, shard.file.map.size);
        olk_mapping_close(&shard.file.map);
        olk_shard_writer_destroy(writer);
    }
}

void fuzz_one(const uint8_t *data, size_t size) {
    olk_source source = {0};
    olk_chunk chunk = {.source = &source};
    olk_shard *shard = &chunk.shard;
    FUZZ_REQUIRE(olk_mapping_open(&shard->file.map, fuzz_write("shard", data, size), NULL) == OLK_OK);
    if (olk_shard_parse(shard, KEY, NULL) == OLK_OK) {
        olk_shard_is_intact(shard, (olk_progress){0});
        olk_token_file_check(&shard->file, 0, shard->header.tokens, 100, NULL);
        const olk_corpus corpus = {
            .options.seq_len = SEQ_LEN, .sources = &source, .chunks = &chunk, .chunk_count = 1};
        olk_packing packing = {0};
        FUZZ_REQUIRE(olk_pack_records(&packing, &corpus, &(olk_dataset_info){0}, NULL) == OLK_OK);
        for (int64_t sequence = 0; sequence < packing.sequences; sequence++) {
            int64_t count, length = 0;
            const olk_document *documents = olk_packing_sequence(&packing, sequence, &count);
            for (int64_t i = 0; i < count; length += documents[i++].length)
                FUZZ_REQUIRE(documents[i].first + documents[i].length < shard->header.tokens);
            FUZZ_REQUIRE(length <= SEQ_LEN);
        }
        olk_packing_free(&packing);
    }
    olk_mapping_close(&shard->file.map);
}
