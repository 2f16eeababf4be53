#include "io/checkpoint/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/error.h"

const char *const olk_array_names[OLK_ARRAYS] = {"values", "means", "variances", "velocities"};

olk_status olk_checkpoint_path(olk_path *path, const char *folder, olk_error *error) {
    size_t length = folder ? strlen(folder) : 0;
    if (length == 0 || length > OLK_MAX_CHECKPOINT_PATH)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a checkpoint's path has 1 to %d bytes, and this one has %zu",
                             OLK_MAX_CHECKPOINT_PATH, length);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    snprintf(path->text, sizeof path->text, "%.*s", (int)length, folder);
    return OLK_OK;
}

char *olk_array_key(const char *tensor, const olk_tensor_slice *chunk, olk_array array) {
    char start[OLK_MAX_DIMS * 22] = "", *key;
    for (int dim = 0, used = 0; dim < chunk->shape.dims; dim++)
        used += sprintf(start + used, "%s%" PRId64, dim ? "," : "", chunk->start[dim]);
    return asprintf(&key, "%s:%s:%s", olk_array_names[array], tensor, start) < 0 ? NULL : key;
}
