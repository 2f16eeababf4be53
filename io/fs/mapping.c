#include "io/fs/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/fs/file.h"
#include "oarlock/job.h"
#include "runtime/core/error.h"

olk_status olk_mapping_from_descriptor(olk_mapping *file, int descriptor, int64_t size, const char *path,
                                       olk_error *error) {
    file->path = strdup(path);
    if (!file->path)
        return olk_error_no_host_memory(error);
    struct stat about;
    if (fstat(descriptor, &about) != 0)
        return olk_error_from_errno(error, "examine", path);
    const int64_t facts[] = {(int64_t)about.st_ino, size,
                             about.st_mtim.tv_sec,  about.st_mtim.tv_nsec,
                             about.st_ctim.tv_sec,  about.st_ctim.tv_nsec};
    file->device = about.st_dev;
    file->inode = about.st_ino;
    file->stamp = XXH3_64bits(facts, sizeof facts);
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

int olk_mapping_bom_size(const olk_mapping *file, int64_t offset) {
    return olk_mapping_has(file, offset, OLK_SIGNATURE(OLK_BYTE_ORDER_MARK)) ? 3 : 0;
}

bool olk_mapping_is_same_file(const olk_mapping *file, const olk_mapping *other) {
    return file->device == other->device && file->inode == other->inode;
}

olk_status olk_mapping_report_change(const olk_mapping *file, olk_error *error) {
    return olk_error_set(
        error, OLK_ERROR_IO,
        "%s has changed since it was opened, or can no longer be read. Put back what it held "
        "(or delete it, if it is in the token cache), and run again",
        file->path);
}

void olk_copier_close(olk_copier *copier) {
    for (int i = 0; i < 2 && copier->is_open; i++)
        close(copier->ends[i]);
    copier->is_open = false;
}

/* The bytes go through a pipe, since the kernel answers a missing page with EFAULT. Keeping each file's
 * descriptor for pread would limit a dataset to about 1,000 files, and containers forbid process_vm_readv. */
olk_status olk_mapping_copy(olk_copier *copier, const olk_mapping *file, int64_t offset, int64_t size,
                            void *to, olk_error *error) {
    olk_copier single = {0};
    if (!copier)
        copier = &single;
    int *ends = copier->ends;
    if (!copier->is_open && pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return olk_error_from_errno(error, "read", file->path);
    copier->is_open = true;
    int ticket = olk_io_begin("read", file->path, -1);
    olk_status status = OLK_OK;
    for (int64_t done = 0; done < size && status == OLK_OK;) {
        /* This is writev because write is watched as a file call of its own, which would blame a slow disk on
         * the pipe. */
        ssize_t moved = writev(ends[1], &(struct iovec){file->bytes + offset + done, size - done}, 1);
        if (moved > 0 && read(ends[0], (char *)to + done, moved) == moved)
            done += moved;
        else if (errno == EFAULT)
            status = olk_mapping_report_change(file, error);
        else
            status = olk_error_from_errno(error, "read", file->path);
    }
    olk_io_end(ticket);
    olk_copier_close(&single);
    return status;
}

void olk_mapping_release(const olk_mapping *file) {
    /* A small file's pages would cost more to read again than to keep. */
    if (file->size > 8192)
        madvise(file->bytes, file->size, MADV_DONTNEED);
}
