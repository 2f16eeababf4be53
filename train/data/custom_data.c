#include "train/data/custom_data.h"

#include <inttypes.h>

#include "io/dataset/permutation.h"
#include "runtime/core/arithmetic.h"
#include "train/output/summary.h"

/* A batch's bytes must fit in 64 bits. */
#define MAX_SAMPLE_BYTES ((int64_t)1 << 36)
#define MAX_SAMPLES ((int64_t)1 << 53)

/* Returns -1 for a dtype or a shape that is not valid. */
static int64_t bytes_per_sample(const olk_field *field) {
    int64_t bytes = (int64_t)olk_dtype_size(field->dtype);
    if (bytes == 0 || field->row_shape.dims < 0 || field->row_shape.dims >= OLK_MAX_DIMS)
        return -1;
    for (int dim = 0; dim < field->row_shape.dims; dim++) {
        int64_t size = field->row_shape.size[dim];
        if (size < 1 || size > MAX_SAMPLE_BYTES / bytes)
            return -1;
        bytes *= size;
    }
    return bytes;
}

olk_status custom_data_check(const olk_batch_source *source, olk_error *error) {
    if (!source->read)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a batch source needs a `read` function");
    if (source->samples < 1 || source->samples > MAX_SAMPLES)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a batch source has %" PRId64 " samples, but needs from 1 to 2^53",
                             source->samples);
    bool has_field = false;
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        if (!source->fields[i].present)
            continue;
        if (bytes_per_sample(&source->fields[i]) < 0)
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "field %d of a batch source needs a dtype, and a row_shape of fewer than %d "
                                 "positive sizes that takes at most %s",
                                 i, OLK_MAX_DIMS, format_size(MAX_SAMPLE_BYTES).text);
        has_field = true;
    }
    if (!has_field)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a batch source needs a field that is `present`");
    return OLK_OK;
}

static olk_status read_samples(const sample_source *source, int64_t position, int64_t most,
                               void *const *buffers, int64_t *count, olk_error *error) {
    const olk_batch_source *callers = source->context;
    int64_t epoch = position / source->samples, first = position % source->samples;
    *count = olk_min_i64(most, source->samples - first);
    if (source->shuffles) {
        first = olk_permute(first, source->samples, source->seed, (uint64_t)epoch);
        *count = 1;
    }
    error->message[0] = '\0';
    olk_status status = callers->read(first, *count, buffers, callers->context, error);
    if (status != OLK_OK && !error->message[0])
        olk_error_set(error, status, "the batch source failed to read sample %" PRId64, first);
    error->kind = status;
    return status;
}

static sample_source wrap(const olk_batch_source *callers) {
    /* The count is mixed in, so that a source with no fingerprint is still told from one of another size. */
    const uint64_t odd_multiplier = 0x9e3779b97f4a7c15;
    sample_source source = {.samples = callers->samples,
                            .tokens = callers->samples,
                            .fingerprint = callers->fingerprint ^ (uint64_t)callers->samples * odd_multiplier,
                            .read = read_samples,
                            .context = callers};
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        if (!callers->fields[i].present)
            continue;
        source.fields[i] = callers->fields[i];
        source.fields[i].data = NULL;
        source.sample_bytes[i] = bytes_per_sample(&callers->fields[i]);
    }
    return source;
}

void custom_data_attach(train_run *run) {
    run->data = wrap(&run->trainer->data);
    if (run->trainer->val_data.read)
        run->val_data = wrap(&run->trainer->val_data);
}

bool data_is_given(const train_run *run) {
    return run->config.data.count > 0 || run->data.samples > 0;
}

/* A language model has taken its sequence length from the fields by now. */
static olk_status open_data(train_run *run, olk_job *preflight, olk_error *error) {
    (void)preflight, (void)error;
    run->data.shuffles = run->config.shuffle;
    run->data.seed = (uint64_t)run->config.seed;
    run->data.tokens = run->data.samples * run_sample_length(run);
    run->val_data.tokens = run->val_data.samples * run_sample_length(run);
    return OLK_OK;
}

static json_t *settings(const train_run *run) {
    return json_pack("{sI sI ss ss}", "data_tokens", (json_int_t)run->data.tokens, "val_data_tokens",
                     (json_int_t)run->val_data.tokens, "data_fingerprint",
                     format_fingerprint(run->data.fingerprint).text, "val_data_fingerprint",
                     format_fingerprint(run->val_data.fingerprint).text);
}

static void summarise(const train_run *run) {
    SUMMARY_LINE("data", "%s", run_format_samples(run, run->data.samples).text);
    if (!run_validates(run))
        return;
    SUMMARY_LINE("validation", "%s", run_format_samples(run, run->val_data.samples).text);
    summary_log_validation_schedule(run);
}

static void describe_changes(long_text *to, const json_t *state, const char *folder, const train_run *run) {
    (void)state, (void)folder;
    text_append(to, "\n  the batch source, of %s, has another fingerprint or size than before",
                run_format_samples(run, run->data.samples).text);
}

const data_provider custom_data_provider = {
    .open = open_data,
    .settings = settings,
    .summarise = summarise,
    .describe_changes = describe_changes,
};
