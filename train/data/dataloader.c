#include "train/data/dataloader.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"

int64_t largest_local_batch(const olk_job *job, int64_t batch) {
    return olk_divide_up(batch, olk_job_ranks(job, OLK_AXIS_DATA));
}

olk_batch batch_outline(const sample_source *source, int64_t samples) {
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = samples;
    memcpy(batch.fields, source->fields, sizeof batch.fields);
    return batch;
}

olk_status dataloader_open(dataloader *loader, const train_run *run, olk_job *job, int64_t batch) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    *loader = (dataloader){.job = job,
                           .batch = batch,
                           .parallel = run->config.parallel,
                           .local_batch = largest_local_batch(job, batch),
                           .prefetches = info.device == OLK_DEVICE_CUDA};
    bool allocated = true;
    double total = 0;
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        int64_t bytes =
            loader->local_batch * olk_max_i64(run->data.sample_bytes[i], run->val_data.sample_bytes[i]);
        if (bytes == 0)
            continue;
        loader->buffers[i] = malloc(bytes);
        allocated = allocated && loader->buffers[i];
        total += (double)bytes;
    }
    if (allocated)
        return olk_job_status(job);
    olk_error error;
    option_error(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no room for a batch, of %s: lower {batch}",
                 format_size((int64_t)fmin(total, 0x1p62)).text);
    return olk_raise(job, &error);
}

void dataloader_close(dataloader *loader) {
    for (int i = 0; i < OLK_MAX_FIELDS; i++)
        free(loader->buffers[i]);
}

static int64_t batch_size_at(const dataloader *loader, int64_t first, int64_t end) {
    return olk_min_i64(end - first, loader->batch);
}

static olk_status load(dataloader *loader, const sample_source *source, int64_t first, int64_t samples,
                       olk_error *error) {
    if (loader->loaded.source == source && loader->loaded.first == first && loader->loaded.samples == samples)
        return OLK_OK;
    loader->loaded.source = NULL;
    int64_t offset, local;
    olk_job_share(loader->job, samples, &offset, &local);
    for (int64_t done = 0, count; done < local; done += count) {
        void *places[OLK_MAX_FIELDS] = {NULL};
        for (int i = 0; i < OLK_MAX_FIELDS; i++)
            if (source->sample_bytes[i] > 0)
                places[i] = (char *)loader->buffers[i] + done * source->sample_bytes[i];
        if (source->read(source, first + offset + done, local - done, places, &count, error) != OLK_OK)
            return error->kind;
        olk_report_progress(loader->job);
    }
    loader->loaded.source = source;
    loader->loaded.first = first;
    loader->loaded.samples = samples;
    return OLK_OK;
}

olk_status dataloader_read(dataloader *loader, const sample_source *source, int64_t first, int64_t end,
                           olk_batch *batch) {
    *batch = batch_outline(source, batch_size_at(loader, first, end));
    olk_parallel_to_batch(loader->parallel, batch);
    for (int i = 0; i < OLK_MAX_FIELDS; i++)
        batch->fields[i].data = loader->buffers[i];
    loader->local_batch = largest_local_batch(loader->job, batch->rows);
    olk_error error = {0};
    if (load(loader, source, first, batch->rows, &error) != OLK_OK)
        return olk_raise(loader->job, &error);
    return olk_job_status(loader->job);
}

void dataloader_prefetch(dataloader *loader, const sample_source *source, int64_t first, int64_t end) {
    if (!loader->prefetches || first >= end)
        return;
    olk_error ignored;
    olk_span_begin(loader->job, "next batch", OLK_PHASE_DATA);
    load(loader, source, first, batch_size_at(loader, first, end), &ignored);
    olk_span_end(loader->job);
}

bool dataloader_halve_micro_batch(dataloader *loader) {
    int64_t in_use = olk_min_i64(loader->parallel.micro_batch, loader->local_batch);
    if (in_use <= 1)
        return false;
    loader->parallel.micro_batch = olk_divide_up(in_use, 2);
    return true;
}

olk_status dataloader_add_loss(dataloader *loader, olk_model *model, const sample_source *source,
                               int64_t first, int64_t end, double *sum, double *count) {
    olk_batch batch;
    double batch_sum = 0, batch_count = 0;
    dataloader_read(loader, source, first, end, &batch);
    olk_status status = olk_evaluate(model, &batch, &batch_sum, &batch_count);
    *sum += batch_sum;
    *count += batch_count;
    return status;
}
