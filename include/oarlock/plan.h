/* The planner: which layouts (parallel configurations) of a model fit in memory, and their step times.
 *
 * It runs the real training step on the meta device, so it needs no GPU, no other rank and no weights. Memory
 * is counted, and time is estimated: see docs/reference/planner.md. Everything here is local. */
#ifndef OARLOCK_PLAN_H
#define OARLOCK_PLAN_H

#include "oarlock/optimizer.h"

typedef struct olk_plan olk_plan; /* The layouts that were found. */

/* What each rank runs on. Rates are in FLOPs or bytes per second: on cuda a GPU's peak, and on cpu one
 * thread's. */
typedef struct olk_hardware {
    size_t size;
    olk_device_kind device;     /* cpu or cuda */
    int ranks_per_host;         /* that share its links and its network */
    int threads;                /* of a rank on cpu */
    int cores;                  /* of a host, which its ranks' threads share */
    int gpus;                   /* that a rank sees; the planner does not read it */
    int64_t memory;             /* bytes that a rank has for tensors */
    int64_t device_memory;      /* a GPU's total memory by its data sheet, or 0 */
    int64_t logits_chunk_bytes; /* as in olk_job_options */
    double f32_rate;            /* of matmuls in f32 */
    double bf16_rate;           /* of matmuls in bf16 */
    double memory_rate;         /* the device's memory bandwidth */
    double link_rate;           /* the bandwidth each way between a rank and the others on its host */
    double network_rate;        /* the network bandwidth each way, for a whole host */
    bool fast_bf16;             /* as in olk_job_info */
    bool from_data_sheet;       /* else the rates are only assumed */
    char name[128];             /* to show in reports */
} olk_hardware;
#define OLK_HARDWARE_INIT OLK_INIT(olk_hardware)

/* The GPUs that olk_hardware_named knows, as static strings that end in NULL. */
OLK_API const char *const *olk_hardware_names(void);

/* Fills a struct that was set with its initialiser: for hosts of eight such GPUs, each with its own NIC.
 * Its memory is what a job would take once CUDA and NCCL have had OLK_GPU_RESERVE. The name is one of those,
 * or such a GPU's `device_name` in olk_job_info. */
OLK_API olk_status olk_hardware_named(const char *name, olk_hardware *hardware, olk_error *error);
#define OLK_GPU_RESERVE ((int64_t)3 << 30)

/* The same for a GPU that a JSON file describes, as docs/reference/planner.md shows. */
OLK_API olk_status olk_hardware_read(const char *path, olk_hardware *hardware, olk_error *error);

/* The same for what this rank of a job has. A GPU with no data sheet gets assumed rates. */
OLK_API olk_status olk_job_hardware(const olk_job *job, olk_hardware *hardware);

/* Makes a built model in a meta job, configured with `options`, or returns NULL with the job's error, which
 * fails the plan. If the model does not support an option, fix that option in olk_plan_options. */
typedef olk_model *olk_model_maker(olk_job *job, const olk_model_options *options, void *context);
/* Destroys the model that was made last. */
typedef void olk_model_unmaker(olk_model *model, void *context);

/* An option that the planner is to choose. */
#define OLK_PLAN_ANY (-1)

/* For olk_plan_create. Whatever it points to must outlive the plan. */
typedef struct olk_plan_options {
    size_t size;
    int ranks;                              /* in the whole job */
    int tensor_ranks;                       /* the TP size; these five are fixed, unless OLK_PLAN_ANY */
    int pipeline_ranks;                     /* the number of pipeline stages */
    int zero;                               /* the ZeRO stage */
    int recompute;                          /* activation checkpointing: 0 or 1 */
    int64_t micro_rows;                     /* the micro-batch size */
    olk_model_maker *make;                  /* called for each layout that is tried */
    olk_model_unmaker *unmake;              /* called for each model that was made */
    void *context;                          /* passed to both */
    const olk_batch *batch;                 /* the global batch size, and the fields without their data */
    const olk_optimizer_options *optimizer; /* NULL for the defaults */
    const olk_hardware *hardware;           /* what each rank runs on */
    bool deterministic;                     /* as in olk_job_options */
    olk_progress progress;                  /* for long plans */
} olk_plan_options;
#define OLK_PLAN_OPTIONS_INIT                                                                                \
    OLK_INIT_WITH(olk_plan_options,                                                                          \
                  OLK_DEFAULT(ranks, 1) OLK_DEFAULT(tensor_ranks, OLK_PLAN_ANY)                              \
                      OLK_DEFAULT(pipeline_ranks, OLK_PLAN_ANY) OLK_DEFAULT(zero, OLK_PLAN_ANY)              \
                          OLK_DEFAULT(recompute, OLK_PLAN_ANY) OLK_DEFAULT(micro_rows, OLK_PLAN_ANY))

/* The most ranks that can be planned for. */
#define OLK_PLAN_MAX_RANKS (1 << 20)

/* A layout that fits. */
typedef struct olk_planned_layout {
    size_t size;
    int tensor_ranks;       /* the tensor-parallel size */
    int pipeline_ranks;     /* the number of pipeline stages */
    int zero;               /* the ZeRO stage */
    bool recompute;         /* activation checkpointing */
    int64_t micro_rows;     /* the fastest micro-batch size that fits */
    int64_t peak_bytes;     /* as olk_step_info will give it */
    olk_memory_split split; /* what the peak is made of */
    double step_seconds;    /* an estimate */
} olk_planned_layout;
#define OLK_PLANNED_LAYOUT_INIT OLK_INIT(olk_planned_layout)

/* Finds the layouts that fit, the fastest first; there may be none. The same options give the same plan.
 * Returns a plan that the caller destroys, or NULL. NULL may be destroyed. */
OLK_API olk_plan *olk_plan_create(const olk_plan_options *options, olk_error *error);
OLK_API void olk_plan_destroy(olk_plan *plan);

/* How many layouts fit, and one of them, in a struct that was set with its initialiser. */
OLK_API int olk_plan_count(const olk_plan *plan);
OLK_API olk_status olk_plan_layout(const olk_plan *plan, int index, olk_planned_layout *layout);

/* For a plan of this machine's own device: times the first layout's main kernels on it, for about half a
 * second, and scales all step times to match. Their order stays. */
OLK_API olk_status olk_plan_measure(olk_plan *plan, olk_error *error);

/* Sets `ranks` to a job size, larger than the plan's, at which some layout with the plan's fixed options
 * would fit, although none would with one host fewer. It is 0 if no size would do. */
OLK_API olk_status olk_plan_ranks_needed(const olk_plan *plan, int *ranks, olk_error *error);

#endif
