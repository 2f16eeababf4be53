/* Recognising archives, images and other files that are not training data, and saying what to do with each.
 */
#include "io/content/content.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

#define SAVE_AS_TEXT "write it as JSON lines, or its text to a plain file"
#define UNPACK "unpack it first"
#define LEAVE_OUT "leave it out"
#define AT(offset, signature) offset, OLK_SIGNATURE(signature)

enum {
    SAMPLE_BYTES = 8192,
    STRAY_BYTES = 16 /* Any text may have this many zeros or control characters. */
};

/* An extension is used only to name the format of a file whose content has shown that it is not text. */
static const struct unsupported_format {
    const char *name, *advice;
    const char *extension;
    int offset; /* of the signature */
    const char *signature;
    size_t signature_size;
} formats[] = {
    {"a Git LFS pointer", "run `git lfs pull`", NULL, AT(0, "version https://git-lfs")},
    {"an npz archive", OLK_SAVE_AS_NPY, .extension = ".npz"},
    {"a PyTorch file", OLK_SAVE_AS_NPY, .extension = ".pt"},
    {"an Office document", SAVE_AS_TEXT, .extension = ".docx"},
    {"an Office document", SAVE_AS_TEXT, .extension = ".xlsx"},
    {"a pickle", OLK_SAVE_AS_NPY, ".pkl", AT(0, "\x80\x04\x95")},
    {"a pickle", OLK_SAVE_AS_NPY, NULL, AT(0, "\x80\x05\x95")},
    {"a safetensors file", OLK_SAVE_AS_NPY, ".safetensors", AT(4, "\0\0\0\0{\"")},
    {"an HDF5 file", OLK_SAVE_AS_NPY, ".h5", AT(0, "\x89HDF\r\n")},
    {"a Parquet file", SAVE_AS_TEXT, ".parquet", AT(0, "PAR1\x15")},
    {"an Arrow file", SAVE_AS_TEXT, ".arrow", AT(0, "ARROW1\0")},
    {"an Arrow file", SAVE_AS_TEXT, NULL, AT(0, "\xff\xff\xff\xff")},
    {"an SQLite database", SAVE_AS_TEXT, NULL, AT(0, "SQLite format 3\0")},
    {"a PDF file", SAVE_AS_TEXT, ".pdf", AT(0, "%PDF-")},
    {"an RTF document", SAVE_AS_TEXT, NULL, AT(0, "{\\rtf1")},
    {"an image", LEAVE_OUT, ".png", AT(0, "\x89PNG")},
    {"an image", LEAVE_OUT, ".jpg", AT(0, "\xff\xd8\xff")},
    {"an image", LEAVE_OUT, .extension = ".gif"},
    {"an image", LEAVE_OUT, .extension = ".webp"},
    {"an image", LEAVE_OUT, .extension = ".ico"},
    {"compiled code", LEAVE_OUT, ".pyc", AT(0, "\177ELF")},
    {"a gzip file", UNPACK, ".gz", AT(0, "\x1f\x8b")},
    {"a Zstandard file", UNPACK, ".zst", AT(0, "\x28\xb5\x2f\xfd")},
    {"an xz file", UNPACK, ".xz", AT(0, "\xfd\x37zXZ\0")},
    {"an LZ4 file", UNPACK, ".lz4", AT(0, "\x04\x22\x4d\x18")},
    {"a bzip2 file", UNPACK, ".bz2", AT(4, "1AY&SY")},
    {"a ZIP archive", UNPACK, ".zip", AT(0, "PK\3\4")},
    {"a 7z archive", UNPACK, ".7z", AT(0, "7z\xbc\xaf")},
    {"a tar archive", UNPACK, ".tar", AT(256, "\0ustar")},
};
#define FORMATS_END (formats + COUNT_OF(formats))

static bool has_signature(const olk_mapping *file, const struct unsupported_format *format) {
    return format->signature &&
           olk_mapping_has(file, format->offset, format->signature, format->signature_size);
}

/* A tenth of compressed data is control characters, and much of an array of integers is zeros. Text may have
 * a terminal's escapes, and a zero after each document. */
static bool is_binary(const olk_mapping *file) {
    int64_t size = olk_min_i64(file->size, SAMPLE_BYTES), zeros = 0, controls = 0;
    for (int64_t i = 0; i < size; i++) {
        unsigned char byte = file->bytes[i];
        if (byte == 0)
            zeros++;
        else if (byte < ' ' && (byte < '\b' || byte > '\r') && byte != '\033')
            controls++;
    }
    return (zeros > STRAY_BYTES && zeros > size / 4) || (controls > STRAY_BYTES && controls > size / 25);
}

static olk_status refuse(const olk_mapping *file, const char *name, const char *advice, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                         "%s is %s, and data must be plain text, JSON lines or token ids: %s", file->path,
                         name, advice);
}

olk_status olk_refuse_unsupported_format(const olk_mapping *file, bool allows_binary, olk_error *error) {
    bool is_unsupported = !allows_binary && is_binary(file);
    for (const struct unsupported_format *format = formats; format < FORMATS_END; format++)
        if (has_signature(file, format))
            is_unsupported = true;
    if (!is_unsupported)
        return OLK_OK;
    for (const struct unsupported_format *format = formats; format < FORMATS_END; format++)
        if (has_signature(file, format) || olk_has_extension(file, format->extension))
            return refuse(file, format->name, format->advice, error);
    return refuse(file, "binary, or UTF-16 with no byte-order mark",
                  LEAVE_OUT "; or if it is text, save it as UTF-8; or " OLK_SAVE_AS_NPY, error);
}
