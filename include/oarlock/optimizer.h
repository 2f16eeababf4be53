/* Optimizers, the optimizer step, and learning-rate schedules.
 *
 * A step's number and its loss belong to the job, so a job trains one model at a time. */
#ifndef OARLOCK_OPTIMIZER_H
#define OARLOCK_OPTIMIZER_H

#include "oarlock/model.h"

typedef struct olk_optimizer olk_optimizer; /* A rule for updating one model, and its state. */

/* Each follows the class of its name in PyTorch. docs/reference/optimizers.md has the formulas. */
typedef enum olk_optimizer_kind {
    OLK_ADAMW = 0,  /* Adam with decoupled weight decay */
    OLK_SGD = 1,    /* gradient descent, with or without momentum */
    OLK_ADAM = 2,   /* its weight decay is added to the gradient */
    OLK_RMSPROP = 3 /* plain or centred */
} olk_optimizer_kind;

/* The settings of an optimizer, or of one group of its parameters. */
typedef struct olk_optimizer_options {
    size_t size;
    olk_optimizer_kind kind; /* the update rule */
    double learning_rate;    /* until olk_optimizer_set_rate */
    double weight_decay;     /* on parameters of two or more dimensions, unless `decay_all` */
    double clip;      /* the largest gradient norm, as in PyTorch's clip_grad_norm_; 0 means no limit */
    double beta1;     /* Adam and AdamW */
    double beta2;     /* Adam and AdamW */
    double epsilon;   /* all but SGD */
    double momentum;  /* SGD and RMSprop */
    double dampening; /* SGD with momentum */
    bool nesterov;    /* SGD with momentum and no dampening */
    bool centred;     /* RMSprop */
    bool decay_all;   /* decay biases and norms too, as PyTorch does */
    double alpha;     /* RMSprop's smoothing constant */
} olk_optimizer_options;

/* AdamW as language models use it. */
#define OLK_OPTIMIZER_OPTIONS_INIT OLK_OPTIMIZER_INIT_WITH(OLK_ADAMW, 1e-3, 0.1, 1.0, 0.95, false)

/* PyTorch's defaults for each kind, with no clipping. */
#define OLK_SGD_INIT OLK_OPTIMIZER_INIT_WITH(OLK_SGD, 1e-3, 0, 0, 0.999, true)
#define OLK_ADAM_INIT OLK_OPTIMIZER_INIT_WITH(OLK_ADAM, 1e-3, 0, 0, 0.999, true)
#define OLK_ADAMW_INIT OLK_OPTIMIZER_INIT_WITH(OLK_ADAMW, 1e-3, 0.01, 0, 0.999, true)
#define OLK_RMSPROP_INIT OLK_OPTIMIZER_INIT_WITH(OLK_RMSPROP, 1e-2, 0, 0, 0.999, true)

/* What those are made of. */
#define OLK_OPTIMIZER_INIT_WITH(kind, rate, decay, clip, beta2, decay_all)                                   \
    {                                                                                                        \
        sizeof(olk_optimizer_options), kind, rate, decay, clip, 0.9, beta2, 1e-8, 0, 0, false, false,        \
            decay_all, 0.99                                                                                  \
    }

/* How many f32 values of state such an optimizer keeps for each weight: 2 for AdamW, 0 for plain SGD. NULL
 * options mean the defaults, and it is -1 for a struct of the wrong size. Local. */
OLK_API int olk_optimizer_state_arrays(const olk_optimizer_options *options);

/* Whether a step changed the weights. */
typedef enum olk_step_outcome {
    OLK_STEP_UPDATED = 0,    /* it did */
    OLK_STEP_NO_TARGETS = 1, /* the loss's count was zero on every rank, so nothing changed */
    OLK_STEP_NON_FINITE = 2  /* the loss or a gradient was not finite, so nothing changed */
} olk_step_outcome;

/* The same on every rank. */
typedef struct olk_step_info {
    size_t size;
    olk_step_outcome outcome; /* whether the weights changed */
    int64_t step;             /* from 1; skipped steps count */
    double loss;              /* the mean over all micro-batches and ranks */
    double count;             /* the loss terms in that mean, such as tokens */
    double grad_norm;         /* of the mean loss, before clipping */
    int64_t peak_bytes;       /* the most tensor memory that any rank has used */
} olk_step_info;
#define OLK_STEP_INFO_INIT OLK_INIT(olk_step_info)

/* An optimizer for a built model, or NULL with the job's error. NULL options mean the defaults. The caller
 * destroys it, before the model, and after olk_recover if the model is to be used again; NULL may be
 * destroyed. Local. */
#define olk_optimizer_create(...) olk_optimizer_create_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_optimizer *olk_optimizer_create_at(OLK_SITE, olk_model *model,
                                               const olk_optimizer_options *options);
OLK_API void olk_optimizer_destroy(olk_optimizer *optimizer);

/* Gives some of the model's parameters settings of their own, between steps. Start `options` as a copy of the
 * optimizer's: the kind and the clip, which covers all groups together, must be the same. NULL entries are
 * skipped, and a parameter joins one group at most; the rest are group 0. Returns the group's number, from 1,
 * on every rank, or -1 on every rank with the job's error and nothing changed. Collective. */
#define olk_optimizer_add_group(...) olk_optimizer_add_group_at(OLK_HERE, __VA_ARGS__)
OLK_API int olk_optimizer_add_group_at(OLK_SITE, olk_optimizer *optimizer, olk_parameter *const *parameters,
                                       int count, const olk_optimizer_options *options);

/* Sets the rate of the steps to come, even while the job has an error; every rank must set the same. Groups
 * follow it, each in the ratio of its options' rate to the optimizer's, or equally if that was 0. Local. */
#define olk_optimizer_set_rate(...) olk_optimizer_set_rate_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_optimizer_set_rate_at(OLK_SITE, olk_optimizer *optimizer, double learning_rate);

/* The same for one group alone, until either function sets it again. Local. */
#define olk_optimizer_set_group_rate(...) olk_optimizer_set_group_rate_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_optimizer_set_group_rate_at(OLK_SITE, olk_optimizer *optimizer, int group,
                                             double learning_rate);

/* Ends the step: all-reduces gradients and losses over the ranks, divides by the count, clips, updates the
 * weights and clears the gradients. A parameter that no rank used is left alone. The ranks first vote, which
 * means that they agree on whether any of them has failed. It therefore returns OLK_OK on every rank, for a
 * skipped step too, or the job's error on every rank with nothing changed. An error after the vote surfaces
 * in the next call, and olk_recover finishes the update. Some steps first compare the replicas, as
 * olk_model_check_replicas does. Collective. */
#define olk_optimizer_step(...) olk_optimizer_step_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_optimizer_step_at(OLK_SITE, olk_optimizer *optimizer);

/* Describes the last step, in a struct that was set with its initialiser. Local. */
OLK_API olk_status olk_optimizer_last_step(const olk_optimizer *optimizer, olk_step_info *info);

/* How the learning rate falls after the warm-up. */
typedef enum olk_schedule_kind {
    OLK_SCHEDULE_COSINE = 0,  /* along half a cosine */
    OLK_SCHEDULE_LINEAR = 1,  /* in a straight line */
    OLK_SCHEDULE_CONSTANT = 2 /* not at all */
} olk_schedule_kind;

/* A learning rate for each step. */
typedef struct olk_schedule {
    size_t size;
    olk_schedule_kind kind; /* how it falls */
    double peak_rate;       /* at the end of the warm-up */
    double final_rate;      /* after the last step */
    int64_t warmup_steps;   /* over which the rate rises from 0 */
    int64_t steps;          /* in total, including the warm-up */
    int64_t extended_after; /* the step after which `steps` was last raised, or 0; see olk_schedule_extend */
    double extended_from;   /* that step's rate */
} olk_schedule;
#define OLK_SCHEDULE_INIT OLK_INIT(olk_schedule)

/* The rate of a step, from 1. Warm-up step s has peak_rate * s / warmup_steps. The next has the peak rate,
 * which then decays so as to reach final_rate as the last step ends. NaN for a bad schedule. Local. */
OLK_API double olk_schedule_rate(const olk_schedule *schedule, int64_t step);

/* Stretches a schedule to `steps` steps, once `steps_done` have been taken. The rate warms up again, from
 * that of the last step taken until it meets the stretched curve: a step at most doubles it, and adds at most
 * peak_rate over warmup_steps or over 20, whichever is less. Fails with OLK_ERROR_ARGUMENT, and changes
 * nothing, for a bad schedule or steps that are not ahead. Local. */
OLK_API olk_status olk_schedule_extend(olk_schedule *schedule, int64_t steps_done, int64_t steps);

#endif
