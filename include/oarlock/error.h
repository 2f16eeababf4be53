/* Errors. The library never prints, exits or aborts over a caller's mistake: it fills a record.
 *
 * Functions that have a job report to it (see job.h). Those with none take an `olk_error *` last, which may
 * be NULL, and fill it only when they fail. */
#ifndef OARLOCK_ERROR_H
#define OARLOCK_ERROR_H

#include "oarlock/base.h"

typedef enum olk_status {
    OLK_OK = 0,
    OLK_ERROR_SHAPE = 1,
    OLK_ERROR_DTYPE = 2,
    OLK_ERROR_DEVICE = 3,
    OLK_ERROR_PLACEMENT = 4,
    OLK_ERROR_AXIS = 5,
    OLK_ERROR_INDEX = 6,
    OLK_ERROR_ARGUMENT = 7,
    OLK_ERROR_OVERFLOW = 8,
    OLK_ERROR_UNSUPPORTED = 9,
    OLK_ERROR_AUTOGRAD = 10,
    OLK_ERROR_OUT_OF_MEMORY = 11,
    OLK_ERROR_IO = 12,
    OLK_ERROR_PARSE = 13,
    OLK_ERROR_NO_BACKEND = 14,
    OLK_ERROR_BACKEND = 15,
    OLK_ERROR_NON_FINITE = 16,
    OLK_ERROR_MISMATCH = 17,
    OLK_ERROR_TIMEOUT = 18,
    OLK_ERROR_RANK_LOST = 19,
    OLK_ERROR_USER = 20,
    OLK_ERROR_INTERNAL = 21
} olk_status;

/* What a back end was doing when it failed. */
typedef enum olk_stage {
    OLK_STAGE_NONE = 0,
    OLK_STAGE_LOAD = 1,
    OLK_STAGE_INITIALISE = 2,
    OLK_STAGE_SHUT_DOWN = 3,
    OLK_STAGE_ENUMERATE = 4,
    OLK_STAGE_QUERY = 5,
    OLK_STAGE_ALLOCATE = 6,
    OLK_STAGE_FREE = 7,
    OLK_STAGE_COPY_IN = 8,
    OLK_STAGE_COPY_OUT = 9,
    OLK_STAGE_KERNEL_ARGUMENT = 10,
    OLK_STAGE_COMPILE = 11,
    OLK_STAGE_LAUNCH = 12,
    OLK_STAGE_SYNCHRONISE = 13,
    OLK_STAGE_COLLECTIVE = 14
} olk_stage;

/* Plain data of a fixed size: copy it freely. Strings always end in NUL. */
typedef struct olk_error {
    olk_status kind;
    olk_stage stage;
    int32_t code;  /* the vendor's code, or errno for OLK_ERROR_IO */
    int32_t fatal; /* non-zero if the job cannot recover, and its processes are about to be ended */
    int32_t rank;  /* where it happened, or the rank that is absent; -1 outside a job */
    int32_t line;  /* the caller's, with `file`; 0 if there is none */
    int64_t step;  /* from 1; 0 before the first step */
    char op[64];
    char host[64];
    char file[224];
    char message[1152];
} olk_error;

/* All of these are local, and the names are static strings. */

/* "shape", "out_of_memory" and so on. */
OLK_API const char *olk_status_name(olk_status status);
OLK_API const char *olk_stage_name(olk_stage stage);

/* Fills `error`, unless it is NULL, with a kind and a printf-style message. Returns `kind`. */
OLK_API olk_status olk_error_set(olk_error *error, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Writes the error for people, as snprintf would, with no last newline. OLK_ERROR_TEXT_SIZE always fits. */
#define OLK_ERROR_TEXT_SIZE 2048
OLK_API int olk_error_format(const olk_error *error, char *text, size_t size);

#endif
