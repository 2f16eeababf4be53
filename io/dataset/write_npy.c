/* Writing one file's token ids as a .npy file, for `oarlock tokenize`. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/dataset/encode.h"
#include "io/formats/npy.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/core/sized.h"
#include "runtime/fs/atomic_write.h"

/* Syncing often keeps a slow disk from looking like a stalled rank. */
enum {
    IDS_AT_ONCE = 4096,
    IDS_BETWEEN_SYNCS = 4096 * IDS_AT_ONCE
};

static void release_pages(const olk_source *source) {
    olk_mapping_release(&source->file.map);
    for (int64_t i = 0; i < source->chunk_count; i++)
        olk_mapping_release(&source->chunks[i].shard.file.map);
}

typedef struct conversion {
    const olk_corpus *corpus;
    const char *npy_path;
} conversion;

/* NumPy pads a header after its closing brace. Here the padding comes before it, which every reader takes,
 * and which tells Oarlock's files from the user's. Returns the size. */
static int make_header(char header[OLK_NPY_HEADER_ROOM], int width, int64_t count) {
    int size =
        olk_npy_make_header(header, (olk_element_type){OLK_KIND_UNSIGNED, .width = width}, OLK_SHAPE(count));
    char *brace = memrchr(header, '}', size);
    *brace = ' ';
    header[size - 2] = '}';
    return size;
}

static olk_status write_ids(FILE *out, void *context, olk_error *error) {
    const conversion *work = context;
    const olk_corpus *corpus = work->corpus;
    const olk_source *source = &corpus->sources[0];
    int width = olk_id_width(corpus->options.vocabulary);
    char header[OLK_NPY_HEADER_ROOM];
    int size = make_header(header, width, source->tokens);
    bool written = fwrite(header, size, 1, out) == 1;
    for (int64_t done = 0; done < source->tokens && written; done += IDS_AT_ONCE) {
        int32_t ids[IDS_AT_ONCE];
        uint16_t narrow[IDS_AT_ONCE];
        int64_t count = olk_min_i64(source->tokens - done, IDS_AT_ONCE);
        if (olk_source_read(NULL, source, done, count, corpus->options.vocabulary, ids, error) != OLK_OK)
            return error->kind;
        for (int64_t i = 0; i < count; i++)
            narrow[i] = (uint16_t)ids[i];
        written = fwrite(width == 2 ? (void *)narrow : ids, width * count, 1, out) == 1;
        if (written && (done + IDS_AT_ONCE) % IDS_BETWEEN_SYNCS == 0) {
            release_pages(source);
            written = fflush(out) == 0;
            if (written && olk_file_sync(fileno(out), work->npy_path, error) != OLK_OK)
                return error->kind;
        }
        olk_progress_report(corpus->options.progress);
    }
    return written ? OLK_OK : olk_error_from_errno(error, "write", work->npy_path);
}

/* Whether a file is empty or a .npy of ids. The caller closes its mapping either way. */
static bool open_earlier(olk_token_file *earlier, const char *npy_path) {
    const olk_mapping *map = &earlier->map;
    olk_error ignored;
    if (olk_mapping_open(&earlier->map, npy_path, &ignored) != OLK_OK)
        return false;
    return map->size == 0 ||
           (olk_mapping_has(map, 0, OLK_SIGNATURE(OLK_NPY_SIGNATURE)) &&
            olk_npy_find_ids(npy_path, map->bytes, map->size, &earlier->ids, &ignored) == OLK_OK);
}

static bool may_replace(const olk_token_file *earlier) {
    char header[OLK_NPY_HEADER_ROOM];
    return earlier->map.size == 0 ||
           olk_mapping_has(&earlier->map, 0, header,
                           make_header(header, earlier->ids.width, earlier->ids.count));
}

static bool has_same_ids(const olk_token_file *earlier, const olk_corpus *corpus) {
    const olk_source *source = &corpus->sources[0];
    int64_t vocabulary = corpus->options.vocabulary;
    bool same = earlier->ids.count == source->tokens;
    for (int64_t done = 0; done < source->tokens && same; done += IDS_AT_ONCE) {
        int32_t ours[IDS_AT_ONCE], theirs[IDS_AT_ONCE];
        int64_t count = olk_min_i64(source->tokens - done, IDS_AT_ONCE);
        same = olk_source_read(NULL, source, done, count, vocabulary, ours, NULL) == OLK_OK &&
               olk_token_file_read(earlier, done, count, vocabulary, theirs, NULL) == OLK_OK &&
               memcmp(ours, theirs, count * sizeof *ours) == 0;
        olk_progress_report(corpus->options.progress);
    }
    return same;
}

static olk_status refuse_to_replace(const char *npy_path, olk_error *error) {
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "%s is there already, and is not known to be Oarlock's: remove it, or name another file", npy_path);
}

static olk_status check_files(const olk_source *source, const char *npy_path, olk_token_file *earlier,
                              olk_error *error) {
    const char *path = source->file.map.path;
    struct stat input, output;
    if (source->file.kind == OLK_DATA_RECORDS)
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s has records, whose boundaries and loss masks a .npy cannot keep: train on it as it is", path);
    if (stat(npy_path, &output) == 0 && stat(path, &input) == 0 &&
        (!S_ISREG(output.st_mode) || olk_is_same_file(&input, &output)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the ids cannot replace %s, which is %s", npy_path,
                             S_ISREG(output.st_mode) ? "the input" : "not a regular file");
    bool is_foreign = access(npy_path, F_OK) == 0 && !open_earlier(earlier, npy_path);
    return is_foreign ? refuse_to_replace(npy_path, error) : OLK_OK;
}

static olk_status convert(olk_corpus *corpus, const char *path, const char *npy_path, olk_token_file *earlier,
                          const olk_dataset_options *options, olk_error *error) {
    if (!npy_path)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "npy_path is NULL");
    olk_status status = olk_corpus_configure(corpus, options, error);
    if (status == OLK_OK)
        status = olk_corpus_map(corpus, &path, 1, error);
    if (status == OLK_OK)
        status = check_files(&corpus->sources[0], npy_path, earlier, error);
    if (status == OLK_OK)
        status = olk_corpus_prepare(corpus, error);
    if (status != OLK_OK)
        return status;
    if (corpus->options.check_part != 0)
        return OLK_OK;
    if (!may_replace(earlier))
        return has_same_ids(earlier, corpus) ? OLK_OK : refuse_to_replace(npy_path, error);
    olk_mapping_close(&earlier->map);
    return olk_file_replace(npy_path, path, write_ids, &(conversion){corpus, npy_path}, error);
}

olk_status olk_dataset_write_npy(const char *path, const char *npy_path, const olk_dataset_options *options,
                                 olk_dataset_info *info, olk_error *error) {
    if (info && info->size <= sizeof info->size)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "info gives its size as %zu: set it with OLK_DATASET_INFO_INIT", info->size);
    olk_corpus corpus = {0};
    olk_token_file earlier = {0};
    olk_error ignored;
    olk_status status = convert(&corpus, path, npy_path, &earlier, options, error ? error : &ignored);
    olk_mapping_close(&earlier.map);
    olk_dataset_info found = olk_corpus_describe(&corpus);
    if (status == OLK_OK && info)
        olk_sized_write(info, &found);
    olk_corpus_close(&corpus);
    return status;
}
