/* Fills error records, and formats them as messages. */
#include "runtime/core/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/arithmetic.h"

static const struct {
    const char *name, *phrase;
} kinds[] = {
    [OLK_OK] = {"ok", "no error"},
    [OLK_ERROR_SHAPE] = {"shape", "shape mismatch"},
    [OLK_ERROR_DTYPE] = {"dtype", "wrong dtype"},
    [OLK_ERROR_DEVICE] = {"device", "wrong device"},
    [OLK_ERROR_PLACEMENT] = {"placement", "placement mismatch"},
    [OLK_ERROR_AXIS] = {"axis", "no such axis"},
    [OLK_ERROR_INDEX] = {"index", "index out of range"},
    [OLK_ERROR_ARGUMENT] = {"argument", "bad argument"},
    [OLK_ERROR_OVERFLOW] = {"size_overflow", "size overflow"},
    [OLK_ERROR_UNSUPPORTED] = {"unsupported", "not supported"},
    [OLK_ERROR_AUTOGRAD] = {"autograd", "no gradient"},
    [OLK_ERROR_OUT_OF_MEMORY] = {"out_of_memory", "out of memory"},
    [OLK_ERROR_IO] = {"io", "file error"},
    [OLK_ERROR_PARSE] = {"parse", "malformed input"},
    [OLK_ERROR_NO_BACKEND] = {"no_backend", "no back end"},
    [OLK_ERROR_BACKEND] = {"backend", "back-end error"},
    [OLK_ERROR_NON_FINITE] = {"non_finite", "non-finite value"},
    [OLK_ERROR_MISMATCH] = {"collective_mismatch", "collective mismatch"},
    [OLK_ERROR_TIMEOUT] = {"timeout", "timeout"},
    [OLK_ERROR_RANK_LOST] = {"rank_lost", "rank lost"},
    [OLK_ERROR_USER] = {"user", "error"},
    [OLK_ERROR_INTERNAL] = {"internal", "internal error"},
};

static bool is_kind(olk_status status) {
    return (size_t)status < COUNT_OF(kinds);
}

const char *olk_status_name(olk_status status) {
    return is_kind(status) ? kinds[status].name : "invalid";
}

const char *olk_stage_name(olk_stage stage) {
    static const char *const names[] = {"none",      "library load", "initialise",      "shut down",
                                        "enumerate", "query",        "allocate",        "free",
                                        "copy in",   "copy out",     "kernel argument", "compile",
                                        "launch",    "synchronise",  "collective"};
    return (size_t)stage < COUNT_OF(names) ? names[stage] : "invalid";
}

olk_status olk_error_set_list(olk_error *error, olk_status kind, const char *format, va_list arguments) {
    if (error) {
        /* The record is built in a copy, since one of the arguments may be its own message. */
        olk_error fresh = {.kind = kind, .rank = -1};
        if (format)
            vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
        *error = fresh;
    }
    return kind;
}

olk_status olk_error_set(olk_error *error, olk_status kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    olk_error_set_list(error, kind, format, arguments);
    va_end(arguments);
    return kind;
}

void olk_copy_path_end(char *to, size_t size, const char *path) {
    size_t length = path ? strlen(path) : 0, kept = length < size ? length : size - 1;
    if (kept > 0)
        memcpy(to, path + length - kept, kept);
    to[kept] = '\0';
}

void olk_error_locate(olk_error *error, const olk_origin *origin, int rank, const char *host, int64_t step) {
    error->rank = rank;
    snprintf(error->host, sizeof error->host, "%s", host);
    if (error->step == 0)
        error->step = step;
    if (!error->op[0])
        snprintf(error->op, sizeof error->op, "%s", origin->op);
    if (error->line == 0) {
        olk_copy_path_end(error->file, sizeof error->file, origin->file);
        error->line = origin->line;
    }
}

olk_call_text olk_call_format(const char *op, const char *file, int line) {
    char short_file[120];
    olk_copy_path_end(short_file, sizeof short_file, file);
    olk_call_text out;
    if (line > 0)
        snprintf(out.text, sizeof out.text, "%.63s at %s:%d", op, short_file, line);
    else
        snprintf(out.text, sizeof out.text, "%.63s", op);
    return out;
}

int olk_error_format(const olk_error *error, char *text, size_t size) {
    if (!text)
        size = 0;
    if (!error)
        return snprintf(text, size, "%s", kinds[OLK_OK].phrase);

    char step[32] = "", who[160] = "", where[320] = "", stage[64] = "";
    if (error->step > 0)
        snprintf(step, sizeof step, ", step %" PRId64, error->step);
    if (error->rank >= 0)
        snprintf(who, sizeof who, "rank %d (%s)%s: ", error->rank, error->host, step);
    if (error->line > 0)
        snprintf(where, sizeof where, "%s at %s:%d: ", error->op, error->file, error->line);
    else if (error->op[0])
        snprintf(where, sizeof where, "%s: ", error->op);
    if (error->stage != OLK_STAGE_NONE)
        snprintf(stage, sizeof stage, " (%s, code %d)", olk_stage_name(error->stage), error->code);
    char raw[OLK_ERROR_TEXT_SIZE], escaped[OLK_ERROR_TEXT_SIZE];
    snprintf(raw, sizeof raw, "%s%s%s%s:%s%s", who, where,
             is_kind(error->kind) ? kinds[error->kind].phrase : "error", stage,
             who[0] || where[0] ? "\n  " : " ", error->message);
    olk_escape_text(raw, escaped, sizeof escaped);
    return snprintf(text, size, "%s", escaped);
}
