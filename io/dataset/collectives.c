#include "io/dataset/collectives.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/dataset/shard.h"
#include "io/fs/file.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/tensor/scalar.h"

enum {
    WORD = sizeof(int64_t),
    COPY_BYTES = 1 << 20
};

bool olk_team_exists(const olk_dataset_options *options) {
    return options->sum.add_up && options->check_parts > 1;
}

olk_status olk_team_pool(const olk_dataset_options *options, void *values, int64_t words, olk_error *error) {
    olk_status status = olk_team_exists(options) && words > 0
                            ? options->sum.add_up(options->sum.context, values, words)
                            : OLK_OK;
    return status == OLK_OK ? OLK_OK : olk_error_set(error, status, "another part failed to open the data");
}

olk_status olk_team_take_firsts(const olk_dataset_options *options, void *values, int64_t words,
                                olk_error *error) {
    if (olk_team_exists(options) && options->check_part > 0)
        memset(values, 0, words * WORD);
    return olk_team_pool(options, values, words, error);
}

olk_status olk_team_agree(const olk_dataset_options *options, olk_status status, int64_t place,
                          olk_error *error) {
    if (!olk_team_exists(options))
        return status;
    int64_t *places = calloc(options->check_parts, WORD);
    if (!places)
        return olk_error_no_host_memory(error);
    places[options->check_part] = status == OLK_OK ? 0 : place + 1;
    status = olk_team_pool(options, places, options->check_parts, error);
    int first = -1;
    for (int part = 0; part < options->check_parts; part++)
        if (places[part] > 0 && (first < 0 || places[part] < places[first]))
            first = part;
    free(places);
    if (status != OLK_OK || first < 0)
        return status;

    _Static_assert(sizeof *error % WORD == 0, "an error travels as whole words");
    int64_t words[sizeof *error / WORD] = {0};
    if (first == options->check_part)
        memcpy(words, error, sizeof *error);
    status = olk_team_pool(options, words, sizeof words / WORD, error);
    if (status == OLK_OK)
        memcpy(error, words, sizeof *error);
    return error->kind;
}

olk_status olk_team_copy(const olk_dataset_options *options, olk_mapping *file, int64_t size,
                         olk_error *error) {
    bool sends = file->bytes != NULL;
    char path[PATH_MAX];
    int descriptor = -1;
    void *piece = malloc(COPY_BYTES);
    if (!piece)
        return olk_error_no_host_memory(error);
    olk_status status = sends ? OLK_OK : olk_nameless_file_create(path, &descriptor, error);
    for (int64_t done = 0; done < size && status == OLK_OK; done += COPY_BYTES) {
        int64_t bytes = olk_clamp(size - done, 0, COPY_BYTES), words = (bytes + WORD - 1) / WORD;
        memset(piece, 0, words * WORD);
        if (sends)
            memcpy(piece, file->bytes + done, bytes);
        status = olk_team_pool(options, piece, words, error);
        if (status == OLK_OK && !sends)
            status = olk_file_write(descriptor, path, done, piece, bytes, error);
        olk_mapping_release(file);
        olk_progress_report(options->progress);
    }
    if (status == OLK_OK && !sends)
        status = olk_mapping_from_descriptor(file, descriptor, size, path, error);
    if (descriptor >= 0)
        close(descriptor);
    free(piece);
    return status;
}
