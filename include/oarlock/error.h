/* Errors. The library never prints, exits or aborts over a caller's mistake: it fills a record.
 *
 * Functions that have a job report to it (see job.h). Functions without a job take an `olk_error *` last,
 * which may be NULL, and fill it only when they fail. */
#ifndef OARLOCK_ERROR_H
#define OARLOCK_ERROR_H

#include "oarlock/base.h"

/* Success, or the kind of an error. docs/reference/errors.md says what to do about each. */
typedef enum olk_status {
    OLK_OK = 0,                   /* no error */
    OLK_ERROR_SHAPE = 1,          /* sizes that do not fit the op or each other */
    OLK_ERROR_DTYPE = 2,          /* a type that the op or file format does not take */
    OLK_ERROR_DEVICE = 3,         /* another job's tensor, or ranks whose devices do not go together */
    OLK_ERROR_PLACEMENT = 4,      /* placements that the op cannot combine */
    OLK_ERROR_AXIS = 5,           /* no such dimension, or axis of the mesh */
    OLK_ERROR_INDEX = 6,          /* an id, label or range that is out of bounds */
    OLK_ERROR_ARGUMENT = 7,       /* any other bad value, or calls out of order */
    OLK_ERROR_OVERFLOW = 8,       /* more bytes or tensors than can be counted */
    OLK_ERROR_UNSUPPORTED = 9,    /* a valid request that is not implemented */
    OLK_ERROR_AUTOGRAD = 10,      /* no gradient can be had */
    OLK_ERROR_OUT_OF_MEMORY = 11, /* on the device or the host */
    OLK_ERROR_IO = 12,            /* a file could not be opened, read or written */
    OLK_ERROR_PARSE = 13,         /* a malformed or truncated file */
    OLK_ERROR_NO_BACKEND = 14,    /* the cuda plug-in, the driver or a GPU is missing */
    OLK_ERROR_BACKEND = 15,       /* CUDA, cuBLASLt, NCCL or MPI refused a call */
    OLK_ERROR_NON_FINITE = 16,    /* NaN or infinity where there must be none */
    OLK_ERROR_MISMATCH = 17,      /* ranks made different collective calls, or their copies differ */
    OLK_ERROR_TIMEOUT = 18,       /* a rank is alive but has not arrived, or a device has stopped */
    OLK_ERROR_RANK_LOST = 19,     /* a rank's heartbeat has stopped */
    OLK_ERROR_USER = 20,          /* the program's own, for olk_raise */
    OLK_ERROR_INTERNAL = 21       /* a fault in Oarlock */
} olk_status;

/* What a back end was doing when it failed. */
typedef enum olk_stage {
    OLK_STAGE_NONE = 0,             /* the error is not a back end's */
    OLK_STAGE_LOAD = 1,             /* loading the plug-in */
    OLK_STAGE_INITIALISE = 2,       /* starting a device or a library */
    OLK_STAGE_SHUT_DOWN = 3,        /* shutting one down */
    OLK_STAGE_ENUMERATE = 4,        /* counting devices */
    OLK_STAGE_QUERY = 5,            /* asking for a device's properties or state */
    OLK_STAGE_ALLOCATE = 6,         /* getting memory */
    OLK_STAGE_FREE = 7,             /* freeing memory */
    OLK_STAGE_COPY_IN = 8,          /* copying to the device */
    OLK_STAGE_COPY_OUT = 9,         /* copying to the host */
    OLK_STAGE_KERNEL_ARGUMENT = 10, /* setting up a kernel's operands */
    OLK_STAGE_COMPILE = 11,         /* preparing a kernel */
    OLK_STAGE_LAUNCH = 12,          /* launching a kernel */
    OLK_STAGE_SYNCHRONISE = 13,     /* waiting for the device, or ordering its streams */
    OLK_STAGE_COLLECTIVE = 14       /* communicating */
} olk_stage;

/* Plain data of a fixed size: copy it freely. Strings always end in NUL. */
typedef struct olk_error {
    olk_status kind;    /* what went wrong */
    olk_stage stage;    /* what a back end was doing */
    int32_t code;       /* the vendor's code, or errno for OLK_ERROR_IO */
    int32_t fatal;      /* non-zero if the job cannot recover, and its processes are about to be ended */
    int32_t rank;       /* where it happened, or the rank that is absent; -1 outside a job */
    int32_t line;       /* the caller's, with `file`; 0 if there is none */
    int64_t step;       /* from 1; 0 before the first step */
    char op[64];        /* the function that failed */
    char host[64];      /* the host of `rank` */
    char file[224];     /* the caller's source file, or "" */
    char message[1152]; /* what was wrong, with the values */
} olk_error;

/* All of these are local, and the names are static strings. */

/* "shape", "out_of_memory" and so on. */
OLK_API const char *olk_status_name(olk_status status);
OLK_API const char *olk_stage_name(olk_stage stage);

/* Fills `error`, unless it is NULL, with a kind and a printf-style message. Returns `kind`. */
OLK_API olk_status olk_error_set(olk_error *error, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Writes the error for people, as snprintf would, escaped as below and with no last newline.
 * OLK_ERROR_TEXT_SIZE always fits. */
#define OLK_ERROR_TEXT_SIZE 2048
OLK_API int olk_error_format(const olk_error *error, char *text, size_t size);

/* Copies `source` so that it is safe to print on a terminal: control characters other than newline and tab,
 * and bytes that are not UTF-8, are spelled as in \x1b or \u009b. Writes as many whole characters as fit in
 * `size` with a NUL, and returns the length that all would take. */
OLK_API size_t olk_escape_text(const char *source, char *text, size_t size);

#endif
