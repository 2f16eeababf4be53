#include "io/dataset/collectives.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/fs/anonymous_file.h"
#include "io/fs/file.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    WORD = sizeof(int64_t),
    COPY_BYTES = 1 << 20
};

bool olk_opens_collectively(const olk_dataset_options *options) {
    return options->sum.add_up && options->check_parts > 1;
}

olk_status olk_data_all_reduce(const olk_dataset_options *options, void *values, int64_t words,
                               olk_error *error) {
    if (!olk_opens_collectively(options) || words == 0)
        return OLK_OK;
    olk_status status = options->sum.add_up(options->sum.context, values, words);
    return status == OLK_OK ? OLK_OK : olk_error_set(error, status, "another rank failed to open the data");
}

olk_status olk_data_broadcast(const olk_dataset_options *options, void *values, int64_t words,
                              olk_error *error) {
    if (olk_opens_collectively(options) && options->check_part > 0)
        memset(values, 0, words * WORD);
    return olk_data_all_reduce(options, values, words, error);
}

olk_status olk_data_agree(const olk_dataset_options *options, olk_status status, int64_t chunk,
                          olk_error *error) {
    if (!olk_opens_collectively(options))
        return status;
    int64_t *failed_chunks = calloc(options->check_parts, WORD);
    if (!failed_chunks)
        return olk_error_no_host_memory(error);
    /* Chunks are counted from 1 here, since 0 means that a rank has no error. */
    failed_chunks[options->check_part] = status == OLK_OK ? 0 : chunk + 1;
    status = olk_data_all_reduce(options, failed_chunks, options->check_parts, error);
    int reporter = -1;
    for (int rank = 0; rank < options->check_parts; rank++)
        if (failed_chunks[rank] > 0 && (reporter < 0 || failed_chunks[rank] < failed_chunks[reporter]))
            reporter = rank;
    free(failed_chunks);
    if (status != OLK_OK || reporter < 0)
        return status;

    _Static_assert(sizeof *error % WORD == 0, "an error travels as whole words");
    int64_t words[sizeof *error / WORD] = {0};
    if (reporter == options->check_part)
        memcpy(words, error, sizeof *error);
    status = olk_data_all_reduce(options, words, sizeof words / WORD, error);
    if (status == OLK_OK)
        memcpy(error, words, sizeof *error);
    return error->kind;
}

olk_status olk_data_broadcast_file(const olk_dataset_options *options, olk_mapping *file, int64_t size,
                                   olk_error *error) {
    bool sends = file->bytes != NULL;
    char path[PATH_MAX];
    int descriptor = -1;
    void *buffer = malloc(COPY_BYTES);
    if (!buffer)
        return olk_error_no_host_memory(error);
    olk_status status = sends ? OLK_OK : olk_anonymous_file_create(path, &descriptor, error);
    for (int64_t done = 0; done < size && status == OLK_OK; done += COPY_BYTES) {
        int64_t bytes = olk_min_i64(size - done, COPY_BYTES), words = olk_divide_up(bytes, WORD);
        memset(buffer, 0, words * WORD);
        if (sends)
            memcpy(buffer, file->bytes + done, bytes);
        status = olk_data_all_reduce(options, buffer, words, error);
        if (status == OLK_OK && !sends)
            status = olk_file_write(descriptor, path, done, buffer, bytes, error);
        olk_mapping_release(file);
        olk_progress_report(options->progress);
    }
    if (status == OLK_OK && !sends)
        status = olk_mapping_from_descriptor(file, descriptor, size, path, error);
    if (descriptor >= 0)
        close(descriptor);
    free(buffer);
    return status;
}
