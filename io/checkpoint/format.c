#include "io/checkpoint/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/file.h"
#include "runtime/error.h"
#include "runtime/scalar.h"

const char *const olk_array_names[OLK_ARRAYS] = {"values", "means", "variances", "velocities"};

olk_path olk_path_in(const char *folder, const char *format, ...) {
    olk_path path;
    int used = snprintf(path.text, sizeof path.text - NAME_MAX - 1, "%s/", folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + used, NAME_MAX + 1, format, arguments);
    va_end(arguments);
    return path;
}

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

char *olk_array_key(const char *tensor, const olk_box *piece, olk_array array) {
    char start[OLK_MAX_DIMS * 22] = "", *key;
    for (int dim = 0, used = 0; dim < piece->shape.dims; dim++)
        used += sprintf(start + used, "%s%" PRId64, dim ? "," : "", piece->start[dim]);
    return asprintf(&key, "%s:%s:%s", olk_array_names[array], tensor, start) < 0 ? NULL : key;
}

olk_hex olk_hex_of(uint64_t number) {
    olk_hex hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, number);
    return hex;
}

olk_hex olk_checksum(const void *data, int64_t bytes) {
    return olk_hex_of(XXH3_64bits(data, (size_t)bytes));
}

static olk_status hash_file(int descriptor, const char *path, int64_t size, XXH3_state_t *state,
                            olk_error *error) {
    char chunk[1 << 16];
    olk_status status = OLK_OK;
    XXH3_64bits_reset(state);
    for (int64_t done = 0, bytes; done < size && status == OLK_OK; done += bytes) {
        bytes = olk_clamp(size - done, 0, sizeof chunk);
        if ((status = olk_file_read(descriptor, path, done, chunk, bytes, error)) == OLK_OK)
            XXH3_64bits_update(state, chunk, (size_t)bytes);
    }
    return status;
}

olk_status olk_checksum_file(const char *path, olk_hex *checksum, olk_error *error) {
    int descriptor;
    int64_t size;
    olk_status status = olk_file_open(path, &descriptor, &size, error);
    if (status != OLK_OK)
        return status;
    XXH3_state_t *state = XXH3_createState();
    status = state ? hash_file(descriptor, path, size, state, error) : olk_error_no_host_memory(error);
    if (status == OLK_OK)
        *checksum = olk_hex_of(XXH3_64bits_digest(state));
    XXH3_freeState(state);
    close(descriptor);
    return status;
}

json_t *olk_json_sizes(const int64_t *sizes, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(array, json_integer(sizes[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}
