/* Hashes a source's weights and finds their range, so that ranks and runs can tell whether they have the same
 * model. */
#include "models/hf/digest.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "io/formats/safetensors_format.h"
#include "models/hf/source.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/core/thread.h"
#include "runtime/tensor/scalar.h"

enum {
    CHUNK = 32768,   /* values hashed at a time, in the cache; checkpoints' fingerprints depend on it */
    MOST_THREADS = 8 /* more would only compete for memory bandwidth */
};

#define LARGEST_F16 65504.0f

static olk_safetensors_entry describe(olk_lm_stored stored) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    olk_safetensors_describe(stored.file->tensors, stored.index, &entry);
    return entry;
}

static olk_dtype stored_dtype(olk_lm_stored stored) {
    return olk_lm_dtype_of(describe(stored).type);
}

/* The bits of a magnitude compare as the magnitude does, with infinity and NaN the greatest. */
static int32_t magnitude_bits(float value) {
    return (int32_t)(olk_float_bits(value) & INT32_MAX);
}

static bool bf16s_fit_f16(const uint16_t *values, int64_t count) {
    int16_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        int16_t bits = (int16_t)(values[i] & INT16_MAX);
        largest = (int16_t)(bits > largest ? bits : largest);
    }
    return olk_from_bf16((uint16_t)largest) <= LARGEST_F16;
}

/* The bits of the greatest magnitude, or 0 if every dtype can hold them all. */
static int32_t largest_bits(const float *values, int64_t count) {
    /* A subtraction's sign finds that usual case faster than a comparison does. */
    int32_t limit = magnitude_bits(LARGEST_F16), margins = 0, largest = 0;
#pragma omp simd reduction(| : margins)
    for (int64_t i = 0; i < count; i++)
        margins |= limit - magnitude_bits(values[i]);
    for (int64_t i = 0; margins < 0 && i < count; i++)
        largest = magnitude_bits(values[i]) > largest ? magnitude_bits(values[i]) : largest;
    return largest;
}

/* Returns false at the first value that bf16 cannot hold exactly. */
static bool narrow_exactly(const float *values, int64_t count, uint16_t *narrow) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = olk_float_bits(values[i]);
        if (bits & UINT16_MAX)
            return false;
        narrow[i] = (uint16_t)(bits >> 16);
    }
    return true;
}

/* Values that bf16 holds exactly are hashed as bf16, and others as f32. The stored type then does not matter,
 * and the usual one needs no conversion. */
static olk_status digest_chunk(olk_lm_stored stored, int64_t first, int64_t count, olk_lm_digest *digest,
                               olk_error *error) {
    uint16_t narrow[CHUNK];
    int64_t element_bytes = sizeof *narrow;
    if (stored_dtype(stored) == OLK_BF16) {
        olk_status status = olk_safetensors_read_bytes(
            stored.file->tensors, stored.index, first * element_bytes, narrow, count * element_bytes, error);
        if (status != OLK_OK)
            return status;
        if (bf16s_fit_f16(narrow, count)) {
            digest->hash = XXH3_64bits_withSeed(narrow, count * element_bytes, digest->hash);
            return OLK_OK;
        }
    }
    float values[CHUNK];
    olk_status status = olk_safetensors_read(stored.file->tensors, stored.index, first, count, values, error);
    if (status != OLK_OK)
        return status;
    int32_t largest = largest_bits(values, count);
    if (!isfinite(olk_bits_float(largest)))
        return olk_error_set(error, OLK_ERROR_NON_FINITE,
                             "%s: tensor %s holds %s: the file is damaged, or is from a run that diverged",
                             stored.file->path, describe(stored).name,
                             isnan(olk_bits_float(largest)) ? "a NaN" : "a value that is infinite in f32");
    digest->largest = largest > digest->largest ? largest : digest->largest;
    if (narrow_exactly(values, count, narrow))
        digest->hash = XXH3_64bits_withSeed(narrow, count * element_bytes, digest->hash);
    else
        digest->hash = XXH3_64bits_withSeed(values, count * sizeof *values, digest->hash);
    return OLK_OK;
}

/* Leaves `digest` as it was if it fails. */
static olk_status digest_tensor(const olk_lm_source *source, int index, olk_progress progress,
                                olk_lm_digest *digest, olk_error *error) {
    const olk_lm_tensor *tensor = &source->tensor_map.tensors[index];
    int64_t elements = tensor->parts * olk_lm_parameter_elements(tensor);
    olk_lm_digest sum = {0};
    for (int64_t first = 0; first < elements; first += CHUNK) {
        if (first % OLK_LM_MAX_SLICE == 0)
            olk_progress_report(progress);
        olk_status status = digest_chunk(source->weights.stored[index], first,
                                         olk_min_i64(elements - first, CHUNK), &sum, error);
        if (status != OLK_OK)
            return status;
    }
    *digest = sum;
    return OLK_OK;
}

/* The tensors that a rank's threads divide among them. */
typedef struct tensor_queue {
    const olk_lm_source *source;
    olk_progress progress;
    olk_lm_digest *digests;
    int stride;
    atomic_int next;
} tensor_queue;

static bool digest_next(tensor_queue *queue) {
    int index = atomic_fetch_add(&queue->next, queue->stride);
    return index < queue->source->tensor_map.count &&
           digest_tensor(queue->source, index, queue->progress, &queue->digests[index], NULL) == OLK_OK;
}

static void *run_worker(void *queue) {
    while (digest_next(queue))
        continue;
    return NULL;
}

olk_status olk_lm_digest_tensors(olk_job *job, const olk_lm_source *source, int first, int stride,
                                 olk_lm_digest *digests, olk_error *error) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    tensor_queue queue = {.source = source,
                          .progress = olk_job_progress(job),
                          .digests = digests,
                          .stride = stride,
                          .next = first};
    pthread_t workers[MOST_THREADS - 1];
    int started = 0;
    while (started < olk_clamp(info.threads, 1, MOST_THREADS) - 1 &&
           olk_thread_start(&workers[started], run_worker, &queue) == 0)
        started++;
    while (olk_job_status(job) == OLK_OK && digest_next(&queue))
        continue;
    queue.next = source->tensor_map.count;
    while (started > 0)
        pthread_join(workers[--started], NULL);

    /* Tensors that failed are read again in order, so that the error does not depend on timing. */
    olk_status status = OLK_OK;
    for (int i = first; i < source->tensor_map.count && status == OLK_OK && olk_job_status(job) == OLK_OK;
         i += stride)
        if (digests[i].hash == 0)
            status = digest_tensor(source, i, queue.progress, &digests[i], error);
    return status;
}

uint64_t olk_lm_digests_fingerprint(const olk_lm_digest *digests, int count, bool unvetted) {
    return digests ? XXH3_64bits_withSeed(digests, count * sizeof *digests, unvetted) : 0;
}

olk_status olk_lm_digests_check_range(const olk_lm_source *source, const olk_lm_digest *digests,
                                      olk_dtype dtype, olk_error *error) {
    for (int i = 0; digests && i < source->tensor_map.count; i++) {
        olk_lm_stored stored = source->weights.stored[i];
        float largest = olk_bits_float(digests[i].largest);
        if (isinf(olk_lm_round_to(dtype, largest)))
            return olk_error_set(
                error, OLK_ERROR_ARGUMENT,
                "%s: tensor %s holds a value of magnitude %g, which is too large for %s; use f32",
                stored.file->path, describe(stored).name, largest, olk_dtype_name(dtype));
    }
    return OLK_OK;
}

olk_status olk_lm_source_check_range(const olk_lm_source *source, olk_dtype dtype, olk_error *error) {
    if (!source || !(source->agreed || source->random_weights))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s",
                             source ? "the weights have not been read: call olk_lm_source_agree first"
                                    : "source is NULL");
    if (dtype != OLK_F32 && dtype != OLK_BF16 && dtype != OLK_F16)
        return olk_error_set(error, OLK_ERROR_DTYPE, "weights are held as f32, bf16 or f16, not %s",
                             olk_dtype_name(dtype));
    return olk_lm_digests_check_range(source, source->digests, dtype, error);
}

olk_status olk_lm_digests_check_unchanged(const olk_lm_source *source, const olk_lm_digest *digests,
                                          olk_progress progress, olk_error *error) {
    for (int i = 0; i < source->tensor_map.count; i++) {
        olk_lm_stored stored = source->weights.stored[i];
        olk_lm_digest now;
        if (olk_lm_weights_file_touched(stored.file) &&
            (digest_tensor(source, i, progress, &now, NULL) != OLK_OK || now.hash != digests[i].hash))
            return olk_error_set(error, OLK_ERROR_IO,
                                 "%s changed while the model was loading, in tensor %s: start again once it "
                                 "has been written",
                                 stored.file->path, describe(stored).name);
    }
    return OLK_OK;
}

static olk_status compare_tensor(const olk_lm_source *source, int index, olk_checkpoint *checkpoint,
                                 olk_progress progress, olk_lm_slice_buffer *buffer, olk_error *error) {
    const olk_lm_tensor *tensor = &source->tensor_map.tensors[index];
    olk_lm_stored stored = source->weights.stored[index];
    olk_dtype dtype = stored_dtype(stored);
    float *saved = buffer->stored; /* is free again once the source's slice has been read */
    olk_status status = OLK_OK;
    for (olk_lm_slice slice = {0}; status == OLK_OK && olk_lm_next_slice(tensor, &slice);) {
        olk_progress_report(progress);
        status = olk_lm_weights_read(&source->weights, index, &slice, buffer, error);
        if (status == OLK_OK)
            status =
                olk_checkpoint_read(checkpoint, olk_lm_parameter_name(tensor, slice.part).text,
                                    olk_lm_parameter_shape(tensor), slice.first, slice.count, saved, error);
        for (int64_t i = 0; status == OLK_OK && i < slice.count; i++)
            if (olk_lm_round_to(dtype, saved[i]) != buffer->values[i])
                status =
                    olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: tensor %s differs from the checkpoint's",
                                  stored.file->path, describe(stored).name);
    }
    return status;
}

olk_status olk_lm_source_compare_weights(const olk_lm_source *source, olk_checkpoint *checkpoint,
                                         olk_progress progress, olk_error *error) {
    if (!source || source->random_weights)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "source %s", source ? "has no weights" : "is NULL");
    olk_lm_slice_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    for (int i = 0; i < source->tensor_map.count && status == OLK_OK; i++)
        status = compare_tensor(source, i, checkpoint, progress, buffer, error);
    free(buffer);
    return status;
}
