/* Converting UTF-16 and UTF-32 text to UTF-8. */
#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <unistd.h>

#include "io/content/content.h"
#include "io/fs/anonymous_file.h"
#include "io/fs/file.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    BUFFER_BYTES = 1 << 16
};

/* UTF-32 comes first, as one of its marks starts with one of UTF-16's. */
static const char *marked_encoding(const olk_mapping *file) {
    if (olk_mapping_has(file, 0, OLK_SIGNATURE("\xff\xfe\0\0")) ||
        olk_mapping_has(file, 0, OLK_SIGNATURE("\0\0\xfe\xff")))
        return "UTF-32";
    if (olk_mapping_has(file, 0, OLK_SIGNATURE("\xff\xfe")) ||
        olk_mapping_has(file, 0, OLK_SIGNATURE("\xfe\xff")))
        return "UTF-16";
    return NULL;
}

static olk_status copy_converted(const olk_mapping *file, iconv_t converter, olk_mapping *copy,
                                 olk_progress progress, olk_error *error) {
    char path[PATH_MAX], *in = (char *)file->bytes;
    int descriptor = -1;
    int64_t size = 0;
    olk_status status = olk_anonymous_file_create(path, &descriptor, error);
    for (size_t left = file->size; left > 0 && status == OLK_OK;) {
        char buffer[BUFFER_BYTES], *out = buffer;
        size_t room = sizeof buffer;
        if (iconv(converter, &in, &left, &out, &room) == (size_t)-1 && errno != E2BIG)
            status = olk_error_set(error, OLK_ERROR_PARSE,
                                   "%s starts as %s does, but has no whole character at offset %" PRId64
                                   ": save it again, as UTF-8",
                                   file->path, marked_encoding(file), file->size - (int64_t)left);
        else
            status = olk_file_write(descriptor, path, size, buffer, out - buffer, error);
        size += out - buffer;
        olk_mapping_release(file);
        olk_progress_report(progress);
    }
    if (status == OLK_OK)
        status = olk_mapping_from_descriptor(copy, descriptor, size, file->path, error);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

olk_status olk_convert_to_utf8(olk_mapping *file, olk_progress progress, olk_error *error) {
    const char *encoding = marked_encoding(file);
    if (!encoding)
        return OLK_OK;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s is in %s, which this system's iconv cannot read: save it as UTF-8",
                             file->path, encoding);
    olk_mapping copy = {0};
    olk_status status = copy_converted(file, converter, &copy, progress, error);
    iconv_close(converter);
    olk_mapping_close(file);
    *file = copy;
    return status;
}
