/* Reading this rank's shard of a global batch into host memory. Ranks with the same data-parallel index read
 * the same samples. Functions that return a status return the job's, and make their failure the job's. */
#ifndef OLK_TRAIN_DATA_DATALOADER_H
#define OLK_TRAIN_DATA_DATALOADER_H

#include "train/run.h"

typedef struct dataloader {
    olk_job *job;
    int64_t batch;                /* the global batch size */
    olk_parallel_config parallel; /* whose micro-batch shrinks when memory runs out */
    int64_t local_batch;          /* the most samples that a rank had of the last batch */
    bool prefetches;              /* the device works while the host reads */
    void *buffers[OLK_MAX_FIELDS];
    struct {
        const sample_source *source; /* NULL if the buffers hold no whole batch */
        int64_t first, samples;
    } loaded;
} dataloader;

/* The most samples of a global batch that one rank has. Local. */
int64_t largest_local_batch(const olk_job *job, int64_t batch);

/* A batch of the source, with its fields but none of their values. */
olk_batch batch_outline(const sample_source *source, int64_t samples);

/* For the run's training and validation data. The caller closes the loader whatever the result. Local. */
olk_status dataloader_open(dataloader *loader, const train_run *run, olk_job *job, int64_t batch);
void dataloader_close(dataloader *loader);

/* The batch that starts at position `first`: a full one, unless position `end` comes sooner. It is valid
 * until the next read. Local. */
olk_status dataloader_read(dataloader *loader, const sample_source *source, int64_t first, int64_t end,
                           olk_batch *batch);

/* Reads what the next dataloader_read will ask for, if the host would otherwise only wait for the device. The
 * batch before is then invalid. A failure is left for that read to meet. Local. */
void dataloader_prefetch(dataloader *loader, const sample_source *source, int64_t first, int64_t end);

/* Halves the micro-batch that the last batch had, or returns false if that was one sample. Local. */
bool dataloader_halve_micro_batch(dataloader *loader);

/* Evaluates the batch that starts at `first`, and adds to a loss's sum and count. It succeeds on every rank
 * or on none. Collective. */
olk_status dataloader_add_loss(dataloader *loader, olk_model *model, const sample_source *source,
                               int64_t first, int64_t end, double *sum, double *count);

#endif
