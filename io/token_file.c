#include "io/token_file.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/llmc.h"
#include "io/megatron.h"
#include "io/npy.h"
#include "runtime/error.h"
#include "runtime/scalar.h"

#define SAVE_AS_NPY "save the token ids with numpy.save"
#define SAVE_AS_TEXT "write it as .jsonl, or its text to a plain file"
#define UNPACK "unpack it first"

/* Formats that would train a model on nonsense if they were taken for text. */
static const struct foreign_format {
    const char *name, *advice;
    const char *extension;
    const char *signature;
    size_t signature_size;
} foreign_formats[] = {
    {"a Git LFS pointer", "run `git lfs pull`", NULL, OLK_SIGNATURE("version https://git-lfs")},
    {"JSON", "name it .jsonl if it has a record a line, or convert a list with `jq -c '.[]'`",
     .extension = ".json"},
    {"an npz archive", SAVE_AS_NPY, .extension = ".npz"},
    {"a PyTorch file", SAVE_AS_NPY, .extension = ".pt"},
    {"a pickle", SAVE_AS_NPY, .extension = ".pkl"},
    {"a safetensors file", SAVE_AS_NPY, .extension = ".safetensors"},
    {"an HDF5 file", SAVE_AS_NPY, ".h5", OLK_SIGNATURE("\x89HDF\r\n")},
    {"a Parquet file", SAVE_AS_TEXT, ".parquet", OLK_SIGNATURE("PAR1\x15")},
    {"an Arrow file", SAVE_AS_TEXT, ".arrow", OLK_SIGNATURE("ARROW1\0")},
    {"a PDF file", SAVE_AS_TEXT, ".pdf", OLK_SIGNATURE("%PDF-")},
    {"a gzip file", UNPACK, ".gz", OLK_SIGNATURE("\x1f\x8b")},
    {"a Zstandard file", UNPACK, ".zst", OLK_SIGNATURE("\x28\xb5\x2f\xfd")},
    {"an xz file", UNPACK, ".xz", OLK_SIGNATURE("\xfd\x37zXZ\0")},
    {"a bzip2 file", UNPACK, .extension = ".bz2"},
    {"a ZIP archive", UNPACK, ".zip", OLK_SIGNATURE("PK\3\4")},
    {"a tar archive", UNPACK, .extension = ".tar"},
    {"UTF-16 text", "save it as UTF-8", NULL, OLK_SIGNATURE("\xff\xfe")},
    {"UTF-16 text", "save it as UTF-8", NULL, OLK_SIGNATURE("\xfe\xff")},
};

static bool starts_with(const olk_token_file *file, const char *signature, size_t size) {
    return signature && olk_mapping_has(&file->map, 0, signature, size);
}

static bool has_extension(const olk_token_file *file, const char *extension) {
    const char *dot = strrchr(file->map.path, '.');
    return extension && dot && strcasecmp(dot, extension) == 0;
}

typedef struct path_text {
    char text[PATH_MAX + 8];
} path_text;

/* For a path that has an extension. */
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

static olk_status open_other(olk_token_file *file, olk_error *error) {
    const char *path = file->map.path;
    for (size_t i = 0; i < sizeof foreign_formats / sizeof *foreign_formats; i++) {
        const struct foreign_format *format = &foreign_formats[i];
        if (has_extension(file, format->extension) ||
            starts_with(file, format->signature, format->signature_size))
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                                 "%s is %s, and data must be plain text, .jsonl records or token ids: %s",
                                 path, format->name, format->advice);
    }
    if (has_extension(file, ".npy"))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is not an npy file: its %" PRId64
                             " bytes do not start with \\x93NUMPY; " SAVE_AS_NPY,
                             path, file->map.size);
    if (has_extension(file, ".bin"))
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s is a binary token file with neither llm.c's header nor Megatron's .idx beside it, so "
            "the width of its ids is unknown: " SAVE_AS_NPY,
            path);
    if (has_extension(file, ".idx") || starts_with(file, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE)))
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s cannot be read as a Megatron index, which starts with MMIDIDX and is named as its "
            ".bin is, with .idx",
            path);
    int mark = olk_mapping_mark_size(&file->map, 0);
    file->ids = (olk_id_layout){.offset = mark, .count = file->map.size - mark, .width = 1};
    file->kind =
        has_extension(file, ".jsonl") || has_extension(file, ".ndjson") ? OLK_DATA_RECORDS : OLK_DATA_TEXT;
    return OLK_OK;
}

olk_status olk_token_file_open(olk_token_file *file, const char *path, olk_progress progress,
                               olk_error *error) {
    olk_status status = olk_mapping_open(&file->map, path, error);
    if (status != OLK_OK)
        return status;
    /* First, as a Megatron .bin has no header, and so may start with anything. */
    if ((has_extension(file, ".bin") && access(with_extension(path, ".idx").text, F_OK) == 0) ||
        (has_extension(file, ".idx") && starts_with(file, OLK_SIGNATURE(OLK_MEGATRON_SIGNATURE))))
        return open_megatron(file, progress, error);
    if (starts_with(file, OLK_SIGNATURE(OLK_NPY_SIGNATURE)))
        return olk_npy_find_ids(path, file->map.bytes, file->map.size, &file->ids, error);
    if (olk_llmc_has_magic(&file->map))
        return olk_llmc_find_ids(&file->map, &file->ids, error);
    return open_other(file, error);
}

/* A negative id is sign-extended, and so lies beyond any vocabulary. */
static inline uint64_t load_id(const unsigned char *bytes, olk_id_layout layout) {
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (layout.width) {
    case 1:
        return layout.is_signed ? (uint64_t)(int8_t)*bytes : *bytes;
    case 2:
        memcpy(&two, bytes, sizeof two);
        two = layout.big_endian ? be16toh(two) : le16toh(two);
        return layout.is_signed ? (uint64_t)(int16_t)two : two;
    case 4:
        memcpy(&four, bytes, sizeof four);
        four = layout.big_endian ? be32toh(four) : le32toh(four);
        return layout.is_signed ? (uint64_t)(int32_t)four : four;
    default:
        memcpy(&eight, bytes, sizeof eight);
        return layout.big_endian ? be64toh(eight) : le64toh(eight);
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
    olk_id_layout layout = file->ids;
    for (int64_t i = 0; i < count; i++) {
        uint64_t id = load_id(file->map.bytes + layout.offset + (first + i) * layout.width, layout);
        if (id >= (uint64_t)vocabulary)
            return report_id(file, first + i, id, vocabulary, error);
        ids[i] = (int32_t)id;
    }
    return OLK_OK;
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
    for (int64_t done = 0; done < count && status == OLK_OK; done += AT_ONCE)
        status = olk_token_file_read(file, first + done, olk_clamp(count - done, 0, AT_ONCE), vocabulary, ids,
                                     error);
    return status;
}
