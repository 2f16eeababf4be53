/* Tensors in files: safetensors, and NumPy's .npy and .npz. Everything here is local.
 * docs/reference/tensors.md has the types and the limits. */
#ifndef OARLOCK_TENSOR_FILES_H
#define OARLOCK_TENSOR_FILES_H

#include "oarlock/checkpoint.h"

/* A file of any of the three formats, which its contents tell apart. One thread uses it at a time. */
typedef struct olk_tensor_file olk_tensor_file;

/* One of a file's arrays. Its strings belong to the file. */
typedef struct olk_tensor_file_entry {
    size_t size;
    const char *name; /* "" in a .npy */
    const char *type; /* as the file spells it: "<f8", "BF16" */
    olk_shape shape;  /* as NumPy shows it, whatever the order in the file */
    olk_dtype dtype;  /* the narrowest that holds the type's values: u8 for bool, i32 for int16 */
} olk_tensor_file_entry;
#define OLK_TENSOR_FILE_ENTRY_INIT OLK_INIT(olk_tensor_file_entry)

/* Returns a file that the caller closes, or NULL, which may be closed. It needs no job. */
OLK_API olk_tensor_file *olk_tensor_file_open(const char *path, olk_error *error);
OLK_API void olk_tensor_file_close(olk_tensor_file *file);

/* Arrays are numbered from 0 in the file's order. The name is the file's, or NULL if there is no such array;
 * finding gives -1 if there is no such name. */
OLK_API int olk_tensor_file_count(const olk_tensor_file *file);
OLK_API const char *olk_tensor_file_name(const olk_tensor_file *file, int index);
OLK_API int olk_tensor_file_find(const olk_tensor_file *file, const char *name);

/* Fills a struct that was set with its initialiser. It fails for an array that cannot be read, such as one of
 * objects, and the file's other arrays can still be read. */
OLK_API olk_status olk_tensor_file_describe(olk_tensor_file *file, int index, olk_tensor_file_entry *entry,
                                            olk_error *error);

/* Copies an array to `data`, row-major, converted to `dtype` as by olk_cast. `count` must be the number of
 * its elements. */
OLK_API olk_status olk_tensor_file_read(olk_tensor_file *file, int index, void *data, olk_dtype dtype,
                                        int64_t count, olk_error *error);

/* An array as a tensor of the innermost open scope, with its entry's dtype; ops need olk_cast for f64 and
 * f16. `name` may be NULL if the file has just one. `placement` is as for olk_tensor_from. Loading opens and
 * closes the file itself. */
#define olk_tensor_from_file(...) olk_tensor_from_file_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tensor_from_file_at(OLK_SITE, olk_job *job, olk_tensor_file *tensors,
                                            const char *name, olk_placement placement);
#define olk_tensor_load(...) olk_tensor_load_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tensor_load_at(OLK_SITE, olk_job *job, const char *path, const char *name,
                                       olk_placement placement);

/* The formats that can be written. */
typedef enum olk_tensor_format {
    OLK_FORMAT_BY_NAME = 0,        /* the path ends in .npy, .npz or .safetensors */
    OLK_FORMAT_NPY = 1,            /* one tensor, whose name is not kept */
    OLK_FORMAT_NPZ = 2,            /* as numpy.savez writes */
    OLK_FORMAT_NPZ_COMPRESSED = 3, /* as numpy.savez_compressed writes */
    OLK_FORMAT_SAFETENSORS = 4     /* Hugging Face's */
} olk_tensor_format;

/* Writes this rank's tensors, of any dtype, replicated or local. NumPy has no bf16, and gets it as f32. The
 * file is created or replaced atomically. Returns the job's status. */
#define olk_tensors_save(...) olk_tensors_save_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_tensors_save_at(OLK_SITE, olk_job *job, const char *path,
                                       const olk_named_tensor *tensors, int count, olk_tensor_format format);

/* The same for one tensor, by the path's ending. Where a name is needed it is "arr_0", as NumPy's is. */
#define olk_tensor_save(...) olk_tensor_save_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_tensor_save_at(OLK_SITE, olk_tensor *tensor, const char *path);

#endif
