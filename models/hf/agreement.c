/* Checks that all ranks have the same model. Every copy of the weights is read in full, since stages that
 * each loaded a part of a different copy would never notice. The ranks that share a copy, as on a shared file
 * system, divide its tensors among them. */
#include "models/hf/agreement.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "models/hf/description.h"
#include "models/language_model.h"
#include "oarlock/collectives.h"
#include "runtime/core/arithmetic.h"

#define ADVICE "all ranks need the same model"

/* The sidecars that decide what a rank does. The others are only exported, by rank 0. */
static const char *const compared_files[] = {OLK_TOKENIZER_FILE,        OLK_TEMPLATE_FILE,
                                             OLK_TOKENIZER_CONFIG_FILE, OLK_SPECIAL_TOKENS_FILE,
                                             OLK_ADDED_TOKENS_FILE,     OLK_GENERATION_FILE};
enum {
    COMPARED_FILES = COUNT_OF(compared_files)
};

/* Hashes, which are 0 for a file that is not there. */
typedef struct summary {
    uint64_t config;
    uint64_t files[COMPARED_FILES];
    uint64_t has_weights;
} summary;

/* Takes the object. Returns 0 if it is NULL, or memory has run out. */
static uint64_t hash_json(json_t *object, uint64_t seed) {
    char *text = json_dumps(object, JSON_SORT_KEYS | JSON_COMPACT);
    uint64_t hash = text ? XXH3_64bits_withSeed(text, strlen(text), seed) : 0;
    free(text);
    json_decref(object);
    return hash;
}

typedef enum hashing {
    HASH_BYTES,
    HASH_PARSED_JSON /* so that a JSON file's whitespace and the order of its keys do not count */
} hashing;

static uint64_t hash_file(const olk_sidecar *file, hashing how) {
    if (!file)
        return 0;
    uint64_t hash = 0;
    if (how == HASH_PARSED_JSON)
        hash = hash_json(olk_parse_json_object(file->content, file->name, NULL), 0);
    return hash ? hash : XXH3_64bits(file->content.bytes, file->content.size);
}

/* Gives this rank's summary and rank 0's. A failure is the job's. */
static olk_status summarise(const olk_origin *origin, olk_job *job, const olk_lm_source *source, hashing how,
                            summary *ours, summary *first) {
    *ours = (summary){.config = hash_json(olk_lm_essential_config(source), source->trained_on_bytes),
                      .has_weights = !source->random_weights};
    for (int i = 0; i < COMPARED_FILES; i++)
        ours->files[i] = hash_file(olk_sidecars_find(&source->sidecars, compared_files[i]), how);
    *first = *ours;
    if (!ours->config) {
        return olk_lm_raise_no_host_memory(origin, job);
    }
    return olk_broadcast_host_at(OLK_SITE_OF(origin), job, first, sizeof *first, OLK_AXIS_WORLD, 0);
}

static olk_status compare_file(const olk_lm_source *source, const char *name, uint64_t ours, uint64_t first,
                               olk_error *error) {
    if (ours == first)
        return OLK_OK;
    char path[PATH_MAX] = "the built-in model";
    if (source->folder[0])
        olk_folder_path(path, source->folder, name, NULL);
    const char *difference = "differs from rank 0's";
    if (!ours)
        difference = "is missing, though rank 0 has it";
    else if (!first)
        difference = "is missing on rank 0";
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s %s; " ADVICE, path, difference);
}

static olk_status compare_summaries(const olk_lm_source *source, const summary *ours, const summary *first,
                                    olk_error *error) {
    olk_status status = compare_file(source, OLK_CONFIG_FILE, ours->config, first->config, error);
    for (int i = 0; i < COMPARED_FILES && status == OLK_OK; i++)
        status = compare_file(source, compared_files[i], ours->files[i], first->files[i], error);
    if (status != OLK_OK)
        return status;
    return compare_file(source, OLK_WEIGHTS_FILE, ours->has_weights, first->has_weights, error);
}

/* A difference becomes the job's error. */
static void compare_parsed_files(const olk_origin *origin, olk_job *job, const olk_lm_source *source) {
    summary ours, first;
    if (summarise(origin, job, source, HASH_PARSED_JSON, &ours, &first) != OLK_OK)
        return;
    olk_error error;
    if (compare_summaries(source, &ours, &first, &error) != OLK_OK)
        olk_lm_raise(origin, job, &error);
}

static olk_status agree_on_files(const olk_origin *origin, olk_job *job, const olk_lm_source *source) {
    summary ours, first;
    summarise(origin, job, source, HASH_BYTES, &ours, &first);
    int64_t differing_ranks = memcmp(&ours, &first, sizeof ours) == 0 ? 0 : 1;
    olk_status status = olk_all_reduce_host_at(OLK_SITE_OF(origin), job, &differing_ranks, OLK_I64, 1,
                                               OLK_AXIS_WORLD, OLK_SUM);
    /* A tokenizer is slow to parse, so that waits until some rank's bytes differ. */
    if (status == OLK_OK && differing_ranks > 0)
        compare_parsed_files(origin, job, source);
    return olk_barrier_at(OLK_SITE_OF(origin), job, OLK_AXIS_WORLD);
}

/* The ranks that have the same copy of the weights as this one, and this rank's index among them. */
typedef struct copy_readers {
    int index, ranks;
    bool has_first_copy; /* it is rank 0's copy */
} copy_readers;

static copy_readers find_copy_readers(const olk_origin *origin, olk_job *job, const olk_lm_weights *weights,
                                      uint64_t *copies) {
    uint64_t ours = 0;
    for (int i = 0; i < weights->file_count; i++)
        ours = XXH3_64bits_withSeed(&weights->files[i].stamp, sizeof weights->files[i].stamp, ours);
    olk_all_gather_host_at(OLK_SITE_OF(origin), job, &ours, copies, sizeof ours, OLK_AXIS_WORLD);
    copy_readers found = {.has_first_copy = copies[0] == ours};
    for (int rank = 0; rank < olk_job_ranks(job, OLK_AXIS_WORLD); rank++) {
        if (copies[rank] != ours)
            continue;
        found.ranks++;
        if (rank < olk_job_rank(job, OLK_AXIS_WORLD))
            found.index++;
    }
    return found;
}

/* `first` and `ours` are zeroed, and have a digest for each tensor. */
static void digest_copies(const olk_origin *origin, olk_job *job, const olk_lm_source *source,
                          copy_readers readers, olk_lm_digest *first, olk_lm_digest *ours) {
    int count = source->tensor_map.count;
    olk_error error;
    if (olk_lm_digest_tensors(job, source, readers.index, readers.ranks, ours, &error) != OLK_OK)
        olk_lm_raise(origin, job, &error);
    if (readers.has_first_copy)
        memcpy(first, ours, count * sizeof *first);
    olk_all_reduce_host_at(OLK_SITE_OF(origin), job, first, OLK_I64, 2 * count, OLK_AXIS_WORLD, OLK_SUM);
    for (int i = readers.index; i < count && olk_job_status(job) == OLK_OK; i += readers.ranks) {
        if (ours[i].hash != first[i].hash) {
            olk_error_set(&error, OLK_ERROR_ARGUMENT, "%s differs from rank 0's in tensor %s; " ADVICE,
                          source->weights.stored[i].file->path, source->tensor_map.tensors[i].name);
            olk_lm_raise(origin, job, &error);
        }
    }
}

olk_status olk_lm_agree(const olk_origin *origin, olk_job *job, const olk_lm_source *source,
                        olk_lm_digest **digests) {
    olk_status status = agree_on_files(origin, job, source);
    if (status != OLK_OK || !digests)
        return status;
    olk_lm_digest *first = calloc(source->tensor_map.count, sizeof *first);
    olk_lm_digest *ours = calloc(source->tensor_map.count, sizeof *ours);
    uint64_t *copies = calloc(olk_job_ranks(job, OLK_AXIS_WORLD), sizeof *copies);
    if (first && ours && copies) {
        digest_copies(origin, job, source, find_copy_readers(origin, job, &source->weights, copies), first,
                      ours);
    } else {
        olk_lm_raise_no_host_memory(origin, job);
    }
    free(copies);
    free(ours);
    status = olk_barrier_at(OLK_SITE_OF(origin), job, OLK_AXIS_WORLD);
    if (status == OLK_OK)
        *digests = first;
    else
        free(first);
    return status;
}

olk_status olk_lm_source_agree_at(OLK_SITE, olk_job *job, olk_lm_source *source) {
    const olk_origin origin = {"olk_lm_source_agree", file, line};
    if (!source) {
        olk_error error;
        olk_error_set(&error, OLK_ERROR_ARGUMENT, "source is NULL");
        return olk_lm_raise(&origin, job, &error);
    }
    free(source->digests);
    source->digests = NULL;
    olk_status status = olk_lm_agree(&origin, job, source, source->random_weights ? NULL : &source->digests);
    source->agreed = status == OLK_OK;
    return status;
}
