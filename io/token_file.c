#include "io/token_file.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/file.h"
#include "io/npy.h"
#include "runtime/error.h"
#include "runtime/progress.h"
#include "runtime/scalar.h"

#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1
#define SAVE_AS_NPY "save the token ids with numpy.save"
#define SAVE_AS_TEXT "write its text to a plain file"
#define UNPACK "unpack it first"

/* Formats that would train a model on nonsense if they were taken for text. */
static const struct foreign_format {
    const char *name, *advice;
    const char *extension;
    const char *signature;
    size_t signature_size;
} foreign_formats[] = {
    {"a Git LFS pointer", "run `git lfs pull`", NULL, SIGNATURE("version https://git-lfs")},
    {"JSON Lines", SAVE_AS_TEXT, .extension = ".jsonl"},
    {"JSON Lines", SAVE_AS_TEXT, .extension = ".ndjson"},
    {"JSON", SAVE_AS_TEXT, .extension = ".json"},
    {"a binary token file", SAVE_AS_NPY, .extension = ".bin"},
    {"an llm.c token file", SAVE_AS_NPY, NULL, SIGNATURE("\x88\xd8\x34\x01")},
    {"an llm.c token file", SAVE_AS_NPY, NULL, SIGNATURE("\xa1\xd9\x34\x01")},
    {"a Megatron index", SAVE_AS_NPY, ".idx", SIGNATURE("MMIDIDX\0")},
    {"an npz archive", SAVE_AS_NPY, .extension = ".npz"},
    {"a PyTorch file", SAVE_AS_NPY, .extension = ".pt"},
    {"a pickle", SAVE_AS_NPY, .extension = ".pkl"},
    {"a safetensors file", SAVE_AS_NPY, .extension = ".safetensors"},
    {"an HDF5 file", SAVE_AS_NPY, ".h5", SIGNATURE("\x89HDF\r\n")},
    {"a Parquet file", SAVE_AS_TEXT, ".parquet", SIGNATURE("PAR1\x15")},
    {"an Arrow file", SAVE_AS_TEXT, ".arrow", SIGNATURE("ARROW1\0")},
    {"a PDF file", SAVE_AS_TEXT, ".pdf", SIGNATURE("%PDF-")},
    {"a gzip file", UNPACK, ".gz", SIGNATURE("\x1f\x8b")},
    {"a Zstandard file", UNPACK, ".zst", SIGNATURE("\x28\xb5\x2f\xfd")},
    {"an xz file", UNPACK, ".xz", SIGNATURE("\xfd\x37zXZ\0")},
    {"a bzip2 file", UNPACK, .extension = ".bz2"},
    {"a ZIP archive", UNPACK, ".zip", SIGNATURE("PK\3\4")},
    {"a tar archive", UNPACK, .extension = ".tar"},
    {"UTF-16 text", "save it as UTF-8", NULL, SIGNATURE("\xff\xfe")},
    {"UTF-16 text", "save it as UTF-8", NULL, SIGNATURE("\xfe\xff")},
};

static bool starts_with(const olk_token_file *file, const char *signature, size_t size) {
    return signature && file->bytes && (size_t)file->size >= size &&
           memcmp(file->bytes, signature, size) == 0;
}

static bool has_extension(const olk_token_file *file, const char *extension) {
    const char *dot = strrchr(file->path, '.');
    return extension && dot && strcasecmp(dot, extension) == 0;
}

static olk_status find_ids(olk_token_file *file, bool text_as_bytes, olk_error *error) {
    if (starts_with(file, SIGNATURE(OLK_NPY_SIGNATURE)))
        return olk_npy_find_ids(file->path, file->bytes, file->size, &file->ids, error);
    for (size_t i = 0; i < sizeof foreign_formats / sizeof *foreign_formats; i++) {
        const struct foreign_format *format = &foreign_formats[i];
        if (has_extension(file, format->extension) ||
            starts_with(file, format->signature, format->signature_size))
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                                 "%s is %s, and data must be plain text or .npy token ids: %s", file->path,
                                 format->name, format->advice);
    }
    if (has_extension(file, ".npy"))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is not an npy file: its %" PRId64
                             " bytes do not start with \\x93NUMPY; " SAVE_AS_NPY,
                             file->path, file->size);
    if (!text_as_bytes)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s is text, and this model's tokens are not bytes: encode it with the model's "
                             "tokenizer, and give the ids as a .npy file",
                             file->path);
    int64_t mark = starts_with(file, SIGNATURE("\xef\xbb\xbf")) ? 3 : 0;
    file->ids = (olk_id_layout){.offset = mark, .count = file->size - mark, .width = 1};
    file->is_text = true;
    return OLK_OK;
}

olk_status olk_token_file_open(olk_token_file *file, const char *path, bool text_as_bytes, olk_error *error) {
    file->path = strdup(path);
    if (!file->path)
        return olk_error_no_host_memory(error);
    int descriptor;
    olk_status status = olk_file_open(path, &descriptor, &file->size, error);
    if (status != OLK_OK)
        return status;
    void *bytes = file->size > 0 ? mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    if (bytes == MAP_FAILED)
        status = olk_error_from_errno(error, "map", path);
    else
        file->bytes = bytes;
    close(descriptor);
    return status == OLK_OK ? find_ids(file, text_as_bytes, error) : status;
}

void olk_token_file_close(olk_token_file *file) {
    if (file->bytes)
        munmap(file->bytes, file->size);
    free(file->path);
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
    if (file->is_text)
        return olk_error_set(error, OLK_ERROR_INDEX,
                             "%s: byte %" PRIu64 " at offset %" PRId64
                             " is outside the model's vocabulary of %" PRId64
                             "; text read as bytes needs a vocabulary of 256",
                             file->path, id, offset, vocabulary);
    return olk_error_set(error, OLK_ERROR_INDEX,
                         "%s: token id %s%" PRIu64 " at offset %" PRId64 " (byte %" PRId64
                         ") is outside the model's vocabulary of %" PRId64
                         "; the data must come from this model's tokenizer",
                         file->path, negative ? "-" : "", negative ? -id : id, index, offset, vocabulary);
}

olk_status olk_token_file_read(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                               int32_t *ids, olk_error *error) {
    olk_id_layout layout = file->ids;
    for (int64_t i = 0; i < count; i++) {
        uint64_t id = load_id(file->bytes + layout.offset + (first + i) * layout.width, layout);
        if (id >= (uint64_t)vocabulary)
            return report_id(file, first + i, id, vocabulary, error);
        ids[i] = (int32_t)id;
    }
    return OLK_OK;
}

olk_status olk_token_file_check(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                                olk_progress progress, olk_error *error) {
    enum {
        CHUNK = 4096,
        IDS_BETWEEN_RELEASES = 1024 * CHUNK
    };
    if (!file->ids.is_signed && file->ids.width <= 2 && vocabulary >= INT64_C(1) << 8 * file->ids.width)
        return OLK_OK;
    int32_t ids[CHUNK];
    olk_status status = OLK_OK;
    for (int64_t done = 0; done < count && status == OLK_OK; done += CHUNK) {
        status = olk_token_file_read(file, first + done, olk_clamp(count - done, 0, CHUNK), vocabulary, ids,
                                     error);
        olk_progress_report(progress);
        if ((done + CHUNK) % IDS_BETWEEN_RELEASES == 0)
            madvise(file->bytes, file->size, MADV_DONTNEED);
    }
    return status;
}
