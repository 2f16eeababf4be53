/* Checkpoints: weights, optimizer, step and random state, with whatever else the caller needs to go on.
 *
 * A checkpoint is a folder that all ranks see. It is written atomically, and can be loaded with any parallel
 * layout on any device, whatever saved it. docs/reference/checkpoints.md has the format. */
#ifndef OARLOCK_CHECKPOINT_H
#define OARLOCK_CHECKPOINT_H

#include "oarlock/optimizer.h"

typedef struct olk_checkpoint olk_checkpoint;               /* A checkpoint that is open for reading. */
typedef struct olk_checkpoint_writer olk_checkpoint_writer; /* A checkpoint that is being written. */

/* A tensor to save. */
typedef struct olk_named_tensor {
    const char *name;   /* UTF-8, and different from every parameter's name */
    olk_tensor *tensor; /* f32 or bf16; replicated or sharded */
} olk_named_tensor;

/* What to save. Any member may be left out, and the caller keeps ownership of all of them. */
typedef struct olk_checkpoint_contents {
    size_t size;
    olk_model *model;                /* a built model */
    olk_optimizer *optimizer;        /* the model's optimizer */
    const olk_named_tensor *tensors; /* any other tensors to save */
    int tensor_count;                /* the length of `tensors` */
    const char *state;               /* UTF-8 text, such as the position in the data; rank 0's is kept */
    /* Writes and syncs more files, or folders of them, in `folder`, which is empty. They move from there into
     * the checkpoint, which also takes that folder's mode. Rank 0 calls it, perhaps on another thread, at
     * some time until the checkpoint is written. If it may outlast the job's timeout, it calls
     * olk_report_progress, and puts olk_io_begin and olk_io_end around its file calls. */
    olk_status (*add_files)(const char *folder, void *context, olk_error *error);
    void *context; /* passed to `add_files` */
    /* The most host memory for the copy of this rank's shard; 0 means half of the free memory available to
     * this rank. A larger shard is written synchronously, before olk_checkpoint_begin returns. */
    int64_t copy_limit;
    /* Keep the copy in host memory, and write nothing before olk_checkpoint_finish: for a checkpoint that may
     * never be needed, such as the best so far. If any rank has no room for its copy, olk_checkpoint_begin
     * writes and finishes the checkpoint instead. */
    bool deferred;
} olk_checkpoint_contents;
#define OLK_CHECKPOINT_CONTENTS_INIT OLK_INIT(olk_checkpoint_contents)

/* Between steps, starts an asynchronous save to `folder`, which must not exist, though its parent must. Each
 * rank copies its shard to host memory, and a thread writes that while training goes on. Weights that are not
 * finite are refused, and so are replicas that differ (olk_model_check_replicas). Returns a writer that the
 * caller destroys before the job, or NULL on every rank with the job's error. Collective. */
#define olk_checkpoint_begin(...) olk_checkpoint_begin_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_checkpoint_writer *olk_checkpoint_begin_at(OLK_SITE, olk_job *job, const char *folder,
                                                       const olk_checkpoint_contents *contents);

/* Whether this rank's writing has succeeded or failed, so that olk_checkpoint_finish would not wait for it.
 * Local. */
OLK_API bool olk_checkpoint_written(const olk_checkpoint_writer *writer);

/* Waits for the writing, and makes the folder appear. Returns OLK_OK on every rank once it is on disk, or the
 * job's error on every rank. If that error did not come from the writing, or the checkpoint is deferred, this
 * may be called again after olk_recover. Collective. */
#define olk_checkpoint_finish(...) olk_checkpoint_finish_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_checkpoint_finish_at(OLK_SITE, olk_checkpoint_writer *writer);

/* Stops and removes a checkpoint that was not finished. After a fatal error it
 * leaves the files, and waits for no disk. NULL is allowed. Local. */
OLK_API void olk_checkpoint_writer_destroy(olk_checkpoint_writer *writer);

/* Saves synchronously: begins a checkpoint, finishes it and destroys the writer. Collective. */
#define olk_checkpoint_save(...) olk_checkpoint_save_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_checkpoint_save_at(OLK_SITE, olk_job *job, const char *folder,
                                          const olk_checkpoint_contents *contents);

/* Reading. Wherever a checkpoint is read, damage is OLK_ERROR_PARSE and names the file. Values are checked as
 * they are read. */

/* Reads a checkpoint's manifest and checks the added files. Returns a checkpoint that the caller closes, or
 * NULL, which may be closed. Local, and needs no job. */
OLK_API olk_checkpoint *olk_checkpoint_open(const char *folder, olk_error *error);
OLK_API void olk_checkpoint_close(olk_checkpoint *checkpoint);

/* What olk_checkpoint_describe fills. */
typedef struct olk_checkpoint_info {
    size_t size;
    int64_t step;      /* the number of steps that were done */
    const char *state; /* owned by the checkpoint; "" if there is none */
} olk_checkpoint_info;
#define OLK_CHECKPOINT_INFO_INIT OLK_INIT(olk_checkpoint_info)

/* Fills a struct that was set with its initialiser. Local. */
OLK_API olk_status olk_checkpoint_describe(const olk_checkpoint *checkpoint, olk_checkpoint_info *info);

/* Sets a built model's weights, the state of its optimizer unless that is NULL, and the job's step and seed.
 * The model must have exactly the saved parameters, and the optimizer be of the saved kind, with momentum and
 * centring where they were. Its settings, groups and rates stay the caller's. Returns OLK_OK on every rank,
 * or the job's error on every rank; the weights may then be a mixture until another load. Collective. */
#define olk_checkpoint_load(...) olk_checkpoint_load_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_checkpoint_load_at(OLK_SITE, olk_checkpoint *checkpoint, olk_model *model,
                                          olk_optimizer *optimizer);

/* A saved tensor or parameter, in the innermost open scope, with the dtype, shape and placements of `like`.
 * Each rank reads only its shard. Local. */
#define olk_checkpoint_tensor(...) olk_checkpoint_tensor_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_checkpoint_tensor_at(OLK_SITE, olk_checkpoint *checkpoint, const char *name,
                                             olk_tensor *like);

/* Gets `count` of the values of a saved tensor or parameter, whose shape must be `shape`, from row-major
 * index `first`. Local, and needs no job. */
OLK_API olk_status olk_checkpoint_read(olk_checkpoint *checkpoint, const char *name, olk_shape shape,
                                       int64_t first, int64_t count, float *values, olk_error *error);

/* Whether a folder holds a checkpoint or what is left of one, judged by its contents. Local, and needs no
 * job. */
OLK_API bool olk_is_checkpoint(const char *folder);

/* Deletes a checkpoint, and whatever an interrupted save or removal of that name has left. A partly deleted
 * checkpoint never looks complete. Files that were put in it or edited since it was saved stay, in their
 * folder, which for an interrupted save is renamed FOLDER.kept-N. A link, or a folder that is no checkpoint,
 * is refused. Local, for one rank, and needs no job. */
OLK_API olk_status olk_checkpoint_remove(const char *folder, olk_progress progress, olk_error *error);

#endif
