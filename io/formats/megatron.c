#include "io/formats/megatron.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/progress.h"

/* The header of an .idx file. After it come an int32 length and an int64 offset for each sequence, the int64
 * boundaries of the documents, and perhaps an int8 mode for each sequence. */
typedef struct __attribute__((packed)) header {
    char signature[9];
    uint64_t version;
    uint8_t dtype;
    uint64_t sequences, boundaries;
} header;

enum {
    SEQUENCES_BETWEEN_REPORTS = 1 << 18
};

/* Codes 6 and 7 are floats. */
static const olk_id_array dtypes[] = {[1] = {.width = 1},
                                      [2] = {.width = 1, .is_signed = true},
                                      [3] = {.width = 2, .is_signed = true},
                                      [4] = {.width = 4, .is_signed = true},
                                      [5] = {.width = 8, .is_signed = true},
                                      [8] = {.width = 2}};

static olk_status read_header(const olk_mapping *index, header *start, olk_error *error) {
    if (!olk_mapping_has(index, 0, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE)) ||
        index->size < (int64_t)sizeof *start)
        return olk_error_set(
            error, OLK_ERROR_PARSE,
            "%s does not start with the %zu bytes of a Megatron index, the first of them MMIDIDX",
            index->path, sizeof *start);
    memcpy(start, index->bytes, sizeof *start);
    if (start->version != 1)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s has version %" PRIu64 " of Megatron's index; version 1 can be read",
                             index->path, start->version);
    if (start->dtype >= COUNT_OF(dtypes) || dtypes[start->dtype].width == 0)
        return olk_error_set(error, OLK_ERROR_DTYPE,
                             "%s has dtype code %d, and token ids are integers: codes 1 to 5, or 8",
                             index->path, start->dtype);
    uint64_t available = index->size - sizeof *start, needed = 12 * start->sequences + 8 * start->boundaries;
    if (start->sequences > available / 12 || start->boundaries > available / 8 ||
        (needed != available && needed + start->sequences != available))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is truncated or damaged: its header declares %" PRIu64
                             " sequences and %" PRIu64 " boundaries, and %" PRIu64 " bytes follow",
                             index->path, start->sequences, start->boundaries, available);
    return OLK_OK;
}

olk_status olk_megatron_find_ids(const olk_mapping *index, const olk_mapping *data, olk_progress progress,
                                 olk_id_array *ids, olk_error *error) {
    header start = {0};
    olk_status status = read_header(index, &start, error);
    if (status != OLK_OK)
        return status;
    *ids = dtypes[start.dtype];
    const unsigned char *lengths = index->bytes + sizeof start, *offsets = lengths + 4 * start.sequences;
    int64_t end = 0;
    for (uint64_t i = 0; i < start.sequences && end <= data->size; i++) {
        int32_t length;
        int64_t offset;
        memcpy(&length, lengths + 4 * i, sizeof length);
        memcpy(&offset, offsets + 8 * i, sizeof offset);
        if (length < 0 || offset != end)
            return olk_error_set(error, OLK_ERROR_PARSE,
                                 "%s is damaged: sequence %" PRIu64 " has %d ids from byte %" PRId64
                                 ", and those before it end at byte %" PRId64,
                                 index->path, i, length, offset, end);
        end += (int64_t)length * ids->width;
        if ((i + 1) % SEQUENCES_BETWEEN_REPORTS == 0) {
            olk_mapping_release(index);
            olk_progress_report(progress);
        }
    }
    if (end != data->size)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s has %" PRId64 " bytes, and %s describes %s %" PRId64
                             ": one is truncated, or they are not a pair",
                             data->path, data->size, index->path, end > data->size ? "at least" : "only",
                             end);
    ids->count = end / ids->width;
    return OLK_OK;
}
