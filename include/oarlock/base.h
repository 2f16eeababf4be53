/* The version, element types, and the macros that the other headers use. */
#ifndef OARLOCK_BASE_H
#define OARLOCK_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The headers' version. A program works with any later library that has the same major number. */
#define OLK_VERSION_MAJOR 0
#define OLK_VERSION_MINOR 1
#define OLK_VERSION_PATCH 0

/* Marks a function that the library exports. */
#ifdef __cplusplus
#define OLK_API extern "C" __attribute__((visibility("default")))
#else
#define OLK_API extern __attribute__((visibility("default")))
#endif

/* A function named `olk_x_at` takes its caller's place in the source, which errors report. Call it through
 * the macro `olk_x`. `file` must outlive the job, as a string literal does. */
#define OLK_SITE const char *file, int line
#define OLK_HERE __FILE__, __LINE__

/* Option and info structs start with their size, so that they can grow. These macros build their
 * initialisers, in both C and C++. The type is followed by any number of OLK_DEFAULT, with no commas between
 * them, and all other members are zero. */
#ifdef __cplusplus
#define OLK_INIT_WITH(type, ...)                                                                             \
    ([] {                                                                                                    \
        type olk_made{};                                                                                     \
        olk_made.size = sizeof(type);                                                                        \
        __VA_ARGS__ return olk_made;                                                                         \
    }())
#define OLK_DEFAULT(member, value) olk_made.member = (value);
#else
#define OLK_INIT_WITH(type, ...)                                                                             \
    { .size = sizeof(type), __VA_ARGS__ }
#define OLK_DEFAULT(member, value) .member = (value),
#endif
#define OLK_INIT(type) OLK_INIT_WITH(type, )

/* The most dimensions that a tensor has. */
#define OLK_MAX_DIMS 6

/* A liveness callback for long work that has no job, such as opening a dataset. The work calls `report`,
 * unless that is NULL, from the calling thread after each file and every few megabytes. On a rank, pass
 * olk_job_progress so that the other ranks do not time out. */
typedef struct olk_progress {
    void (*report)(void *context); /* or NULL */
    void *context;                 /* passed to it */
} olk_progress;

/* The type of a tensor's elements. */
typedef enum olk_dtype {
    OLK_F32 = 0,  /* float */
    OLK_BF16 = 1, /* bfloat16: a float's upper half */
    OLK_F16 = 2,  /* IEEE half precision */
    OLK_F64 = 3,  /* double */
    OLK_I8 = 4,   /* int8_t */
    OLK_U8 = 5,   /* uint8_t */
    OLK_I32 = 6,  /* int32_t */
    OLK_I64 = 7   /* int64_t */
} olk_dtype;

/* These three are local, and the strings are static. */

/* The library's version, as "0.1.0". */
OLK_API const char *olk_version(void);
/* "f32", "bf16" and so on; "invalid" for a value that is no dtype. */
OLK_API const char *olk_dtype_name(olk_dtype dtype);
/* Bytes in an element; 0 for a value that is no dtype. */
OLK_API size_t olk_dtype_size(olk_dtype dtype);

#endif
