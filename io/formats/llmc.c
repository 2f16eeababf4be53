#include "io/formats/llmc.h"
#include "runtime/core/arithmetic.h"

#include <inttypes.h>
#include <string.h>

enum {
    HEADER_BYTES = 1024
};

typedef struct header {
    int32_t magic, version, count;
} header;

static const struct variant {
    int32_t magic, version;
    int width;
} variants[] = {{20240520, 1, 2} /* GPT-2 */, {20240801, 7, 4} /* Llama 3 */};

static const struct variant *variant_of(const olk_mapping *file) {
    for (int i = 0; i < COUNT_OF(variants); i++)
        if (olk_mapping_has(file, 0, (const char *)&variants[i].magic, sizeof variants[i].magic))
            return &variants[i];
    return NULL;
}

bool olk_llmc_has_magic(const olk_mapping *file) {
    return variant_of(file) != NULL;
}

olk_status olk_llmc_find_ids(const olk_mapping *file, olk_id_array *ids, olk_error *error) {
    const struct variant *variant = variant_of(file);
    if (file->size < HEADER_BYTES)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is truncated: its %" PRId64 " bytes end in llm.c's header", file->path,
                             file->size);
    header start;
    memcpy(&start, file->bytes, sizeof start);
    if (start.version != variant->version)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s has version %d of llm.c's format %d; version %d can be read", file->path,
                             start.version, start.magic, variant->version);
    int64_t needed = (int64_t)start.count * variant->width, available = file->size - HEADER_BYTES;
    if (needed != available)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s %s: its header declares %d ids of %d bytes, and %" PRId64 " bytes follow",
                             file->path, needed > available ? "is truncated" : "is too long", start.count,
                             variant->width, available);
    *ids = (olk_id_array){.offset = HEADER_BYTES, .count = start.count, .width = variant->width};
    return OLK_OK;
}
