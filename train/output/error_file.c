#include "train/output/error_file.h"

#include <stdio.h>

#include "runtime/core/error.h"
#include "util/json.h"

static json_t *describe_failure(const olk_error *failure) {
    return json_pack("{ss si so so so si sI so}", "kind", olk_status_name(failure->kind), "rank",
                     failure->rank, "host", json_from_bytes(failure->host), "op",
                     json_from_bytes(failure->op), "file", json_from_bytes(failure->file), "line",
                     failure->line, "step", (json_int_t)failure->step, "message",
                     json_from_bytes(failure->message));
}

olk_status error_file_write(const char *path, const olk_error *failure, olk_error *error) {
    FILE *file = fopen(path, "wxe");
    if (!file)
        return olk_error_from_errno(error, "create", path);
    json_t *value = describe_failure(failure);
    olk_status status = value ? OLK_OK : olk_error_no_host_memory(error);
    json_dumpf(value, file, JSON_DOCUMENT_STYLE);
    fputc('\n', file);
    json_decref(value);
    bool failed = ferror(file);
    if ((fclose(file) != 0 || failed) && status == OLK_OK)
        status = olk_error_from_errno(error, "write", path);
    if (status != OLK_OK)
        remove(path);
    return status;
}
