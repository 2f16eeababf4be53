#include "io/mapping.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/file.h"
#include "runtime/error.h"

olk_status olk_mapping_from_descriptor(olk_mapping *file, int descriptor, int64_t size, const char *path,
                                       olk_error *error) {
    file->path = strdup(path);
    if (!file->path)
        return olk_error_no_host_memory(error);
    void *bytes = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    if (bytes == MAP_FAILED)
        return olk_error_from_errno(error, "map", path);
    file->bytes = bytes;
    file->size = size;
    return OLK_OK;
}

olk_status olk_mapping_open(olk_mapping *file, const char *path, olk_error *error) {
    int descriptor;
    int64_t size;
    olk_status status = olk_file_open(path, &descriptor, &size, error);
    if (status != OLK_OK)
        return status;
    status = olk_mapping_from_descriptor(file, descriptor, size, path, error);
    close(descriptor);
    return status;
}

void olk_mapping_close(olk_mapping *file) {
    if (file->bytes)
        munmap(file->bytes, file->size);
    free(file->path);
    *file = (olk_mapping){0};
}

bool olk_mapping_has(const olk_mapping *file, int64_t offset, const char *bytes, size_t size) {
    return file->bytes && file->size - offset >= (int64_t)size &&
           memcmp(file->bytes + offset, bytes, size) == 0;
}

int olk_mapping_mark_size(const olk_mapping *file, int64_t offset) {
    return olk_mapping_has(file, offset, OLK_SIGNATURE(OLK_BYTE_ORDER_MARK)) ? 3 : 0;
}

void olk_mapping_release(const olk_mapping *file) {
    if (file->bytes)
        madvise(file->bytes, file->size, MADV_DONTNEED);
}
