#include "io/formats/token_file.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/content/content.h"
#include "io/formats/llmc.h"
#include "io/formats/megatron.h"
#include "io/formats/npy.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

static bool starts_with(const olk_token_file *file, const char *signature, size_t size) {
    return olk_mapping_has(&file->map, 0, signature, size);
}

static bool has_extension(const olk_token_file *file, const char *extension) {
    return olk_has_extension(&file->map, extension);
}

typedef struct path_text {
    char text[PATH_MAX + 8];
} path_text;

/* `path` must have an extension. */
static path_text with_extension(const char *path, const char *extension) {
    path_text other;
    snprintf(other.text, sizeof other.text, "%.*s%s", (int)(strrchr(path, '.') - path), path, extension);
    return other;
}

/* `file` has mapped either half of the pair. */
static olk_status open_megatron(olk_token_file *file, olk_progress progress, olk_error *error) {
    olk_mapping index = {0};
    olk_status status;
    if (has_extension(file, ".idx")) {
        index = file->map;
        file->map = (olk_mapping){0};
        status = olk_mapping_open(&file->map, with_extension(index.path, ".bin").text, error);
    } else {
        status = olk_mapping_open(&index, with_extension(file->map.path, ".idx").text, error);
    }
    if (status == OLK_OK)
        status = olk_megatron_find_ids(&index, &file->map, progress, &file->ids, error);
    olk_mapping_close(&index);
    file->has_index = true;
    return status;
}

/* Token ids may look like text, so these names are not taken for it. */
static olk_status refuse_broken_token_file(const olk_token_file *file, olk_error *error) {
    const char *path = file->map.path;
    if (has_extension(file, ".npy"))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is not an npy file: its %" PRId64
                             " bytes do not start with \\x93NUMPY; " OLK_SAVE_AS_NPY,
                             path, file->map.size);
    if (has_extension(file, ".bin"))
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s is a binary token file with neither llm.c's header nor Megatron's .idx beside it, so "
            "the width of its ids is unknown: " OLK_SAVE_AS_NPY,
            path);
    if (has_extension(file, ".idx") || starts_with(file, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE)))
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s cannot be read as a Megatron index, which starts with MMIDIDX and is named as its "
            ".bin is, with .idx",
            path);
    return OLK_OK;
}

static olk_status refuse_table(const olk_token_file *file, const char *text, olk_error *error) {
    bool named_as_table = has_extension(file, ".csv") || has_extension(file, ".tsv");
    const char *separator = olk_table_separator(text, file->ids.count, named_as_table);
    if (!separator)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                         "%s is a table (CSV) with %s between its columns, and records must be JSON lines: "
                         "convert it, as pandas' to_json(orient=\"records\", lines=True) does",
                         file->map.path, separator);
}

static olk_status tell_text_from_records(olk_token_file *file, bool lenient, olk_error *error) {
    int bom_size = olk_mapping_bom_size(&file->map, 0);
    file->ids = (olk_id_array){.offset = bom_size, .count = file->map.size - bom_size, .width = 1};
    const char *text = file->map.bytes ? (const char *)file->map.bytes + bom_size : "";
    olk_json_shape shape = lenient ? OLK_NOT_JSON : olk_json_shape_of(text, file->ids.count);
    if (shape == OLK_JSON_ARRAY)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s is a JSON array, and records must be JSON lines, with one object on each: "
                             "if it lists records, convert it with `jq -c '.[]'`, and otherwise leave it out",
                             file->map.path);
    /* In a file with such a name, text that is not JSON is an invalid record. */
    bool named_as_records =
        has_extension(file, ".jsonl") || has_extension(file, ".ndjson") || has_extension(file, ".json");
    file->kind = shape == OLK_JSON_OBJECTS || named_as_records ? OLK_DATA_RECORDS : OLK_DATA_TEXT;
    file->is_misnamed = shape == OLK_JSON_OBJECTS && !named_as_records;
    return shape == OLK_JSON_OBJECTS || lenient ? OLK_OK : refuse_table(file, text, error);
}

static olk_status open_other(olk_token_file *file, bool lenient, olk_progress progress, olk_error *error) {
    bool claims_ids = has_extension(file, ".npy") || has_extension(file, ".bin") ||
                      has_extension(file, ".idx") || starts_with(file, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE));
    olk_status status = claims_ids ? OLK_OK : olk_convert_to_utf8(&file->map, progress, error);
    if (status == OLK_OK && !lenient)
        status = olk_refuse_unsupported_format(&file->map, claims_ids, error);
    if (status == OLK_OK)
        status = tell_text_from_records(file, lenient, error);
    return status == OLK_OK && file->kind == OLK_DATA_TEXT ? refuse_broken_token_file(file, error) : status;
}

olk_status olk_token_file_open(olk_token_file *file, const char *path, bool lenient, olk_progress progress,
                               olk_error *error) {
    olk_status status = olk_mapping_open(&file->map, path, error);
    if (status != OLK_OK)
        return status;
    /* Megatron is tried first, since its .bin has no header and may start with anything. */
    if ((has_extension(file, ".bin") && access(with_extension(path, ".idx").text, F_OK) == 0) ||
        (has_extension(file, ".idx") && starts_with(file, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE))))
        return open_megatron(file, progress, error);
    if (starts_with(file, OLK_SIGNATURE(OLK_NPY_SIGNATURE)))
        return olk_npy_find_ids(path, file->map.bytes, file->map.size, &file->ids, error);
    if (olk_llmc_has_magic(&file->map))
        return olk_llmc_find_ids(&file->map, &file->ids, error);
    return open_other(file, lenient, progress, error);
}

/* A negative id is sign-extended, and so lies beyond any vocabulary. */
static inline uint64_t load_id(const unsigned char *bytes, olk_id_array array) {
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (array.width) {
    case 1:
        return array.is_signed ? (uint64_t)(int8_t)*bytes : *bytes;
    case 2:
        memcpy(&two, bytes, sizeof two);
        two = array.big_endian ? be16toh(two) : le16toh(two);
        return array.is_signed ? (uint64_t)(int16_t)two : two;
    case 4:
        memcpy(&four, bytes, sizeof four);
        four = array.big_endian ? be32toh(four) : le32toh(four);
        return array.is_signed ? (uint64_t)(int32_t)four : four;
    default:
        memcpy(&eight, bytes, sizeof eight);
        return array.big_endian ? be64toh(eight) : le64toh(eight);
    }
}

static olk_status report_id(const olk_token_file *file, int64_t index, uint64_t id, int64_t vocabulary,
                            olk_error *error) {
    bool negative = file->ids.is_signed && (int64_t)id < 0;
    int64_t offset = file->ids.offset + index * file->ids.width;
    if (file->kind != OLK_DATA_IDS)
        return olk_error_set(error, OLK_ERROR_INDEX,
                             "%s: byte %" PRIu64 " at offset %" PRId64
                             " is outside the model's vocabulary of %" PRId64
                             "; text read as bytes needs a vocabulary of 256",
                             file->map.path, id, offset, vocabulary);
    return olk_error_set(error, OLK_ERROR_INDEX,
                         "%s: token id %s%" PRIu64 " at offset %" PRId64 " (byte %" PRId64
                         ") is outside the model's vocabulary of %" PRId64
                         "; the data must come from this model's tokenizer",
                         file->map.path, negative ? "-" : "", negative ? -id : id, index, offset, vocabulary);
}

olk_status olk_token_file_read(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                               int32_t *ids, olk_error *error) {
    olk_id_array array = file->ids;
    for (int64_t i = 0; i < count; i++) {
        uint64_t id = load_id(file->map.bytes + array.offset + (first + i) * array.width, array);
        if (id >= (uint64_t)vocabulary)
            return report_id(file, first + i, id, vocabulary, error);
        ids[i] = (int32_t)id;
    }
    return OLK_OK;
}

/* A fast check of little-endian ids, 8 bytes at a time. Adding (the type's largest value - the largest valid
 * id) to an id overflows exactly when the id is invalid. Returns how many of the leading ids are known to be
 * valid. */
static int64_t count_valid_ids(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary) {
    olk_id_array array = file->ids;
    if (array.big_endian)
        return 0;
    int bits = 8 * array.width;
    uint64_t largest = UINT64_MAX >> (64 - bits), lanes = UINT64_MAX / largest;
    uint64_t max_id = array.is_signed ? largest >> 1 : largest;
    if (max_id >= (uint64_t)vocabulary)
        max_id = vocabulary - 1;
    uint64_t room = (largest - max_id) * lanes, carries = 0;
    const unsigned char *bytes = file->map.bytes + array.offset + first * array.width;
    int64_t words = count * array.width / 8;
    for (int64_t i = 0; i < words; i++) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, sizeof word);
        word = le64toh(word);
        carries |= (word & room) | ((word | room) & ~(word + room));
    }
    uint64_t top_bits = lanes << (bits - 1);
    return (carries & top_bits) != 0 ? 0 : words * 8 / array.width;
}

olk_status olk_token_file_check(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                                olk_error *error) {
    enum {
        AT_ONCE = 4096
    };
    if (!file->ids.is_signed && file->ids.width <= 2 && vocabulary >= INT64_C(1) << 8 * file->ids.width)
        return OLK_OK;
    int32_t ids[AT_ONCE];
    olk_status status = OLK_OK;
    for (int64_t done = count_valid_ids(file, first, count, vocabulary); done < count && status == OLK_OK;
         done += AT_ONCE)
        status = olk_token_file_read(file, first + done, olk_min_i64(count - done, AT_ONCE), vocabulary, ids,
                                     error);
    return status;
}
