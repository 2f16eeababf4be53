/* Files in the safetensors format, read and written in chunks. Everything here is local and needs no job. */
#ifndef OARLOCK_SAFETENSORS_H
#define OARLOCK_SAFETENSORS_H

#include "oarlock/tensor.h"

typedef struct olk_safetensors olk_safetensors;               /* A file that is open for reading. */
typedef struct olk_safetensors_writer olk_safetensors_writer; /* A file that is being written. */

/* Its strings belong to the file. */
typedef struct olk_safetensors_entry {
    size_t size;
    const char *name; /* the tensor's */
    const char *type; /* as the file spells it: "BF16", "BOOL" */
    olk_shape shape;  /* row-major */
    bool readable;    /* the type is F32, BF16, F16 or F64 */
} olk_safetensors_entry;
#define OLK_SAFETENSORS_ENTRY_INIT OLK_INIT(olk_safetensors_entry)

/* Reads and checks a file's header. Returns a file that the caller closes, or NULL, which may be closed. */
OLK_API olk_safetensors *olk_safetensors_open(const char *path, olk_error *error);
OLK_API void olk_safetensors_close(olk_safetensors *file);

/* Tensors are numbered in the order of their data. Finding gives -1 if there is no such name. */
OLK_API int olk_safetensors_count(const olk_safetensors *file);
OLK_API int olk_safetensors_find(const olk_safetensors *file, const char *name);
OLK_API olk_status olk_safetensors_describe(const olk_safetensors *file, int index,
                                            olk_safetensors_entry *entry);

/* Gets `count` elements of a readable tensor, from row-major index `first`. */
OLK_API olk_status olk_safetensors_read(const olk_safetensors *file, int index, int64_t first, int64_t count,
                                        float *values, olk_error *error);

/* Starts a file, which must not exist, of tensors stored as f32, bf16 or f16. Returns a writer that the
 * caller destroys, or NULL, which may be destroyed. Destroying removes the file unless it was finished. */
OLK_API olk_safetensors_writer *olk_safetensors_writer_create(const char *path, olk_dtype dtype,
                                                              olk_error *error);
OLK_API void olk_safetensors_writer_destroy(olk_safetensors_writer *writer);

/* Declares the next tensor, numbered from 0. All are declared before any is written. */
OLK_API olk_status olk_safetensors_writer_add(olk_safetensors_writer *writer, const char *name,
                                              olk_shape shape, olk_error *error);

/* Sets `count` elements of a tensor from row-major index `first`, in any order, each element once. A finite
 * value that the file's dtype would make infinite is an error. The data is synced every 32 MiB, so that
 * finishing is quick. */
OLK_API olk_status olk_safetensors_writer_write(olk_safetensors_writer *writer, int index, int64_t first,
                                                int64_t count, const float *values, olk_error *error);

/* Checks that every tensor got all its elements, and returns once the file is on disk. The header goes last,
 * so that an interrupted file never opens. */
OLK_API olk_status olk_safetensors_writer_finish(olk_safetensors_writer *writer, olk_error *error);

#endif
