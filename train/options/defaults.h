/* The numbers behind the defaults that depend on the model, the data or the device. Fixed defaults are in
 * options.def. */
#ifndef OLK_TRAIN_OPTIONS_DEFAULTS_H
#define OLK_TRAIN_OPTIONS_DEFAULTS_H

/* The built-in model. With little time to train, many small steps beat a few large ones. */
#define BUILT_IN_BATCH_TOKENS 2048
#define BUILT_IN_STEPS 400 /* about a minute on a laptop; fewer if a larger batch is given */
#define BUILT_IN_LR 3e-3

/* A model of the caller's own gets the values that most PyTorch programs start from. */
#define CUSTOM_MODEL_BATCH 64
#define CUSTOM_MODEL_LR 1e-3

#define MAX_DEFAULT_SEQ_LEN 2048

/* A language model's batch has a token for every so many parameters, within these bounds. */
#define PARAMETERS_PER_BATCH_TOKEN 1024
#define MIN_BATCH_TOKENS 2048
#define MAX_BATCH_TOKENS 65536
/* Any default batch shrinks until an epoch takes this many steps. */
#define MIN_STEPS_PER_EPOCH 32

/* Micro-batches for what the planner does not cover: evaluation, and the reference of a verification. */
#define CPU_MICRO_BATCH_TOKENS 2048
#define CUDA_MICRO_BATCH_TOKENS 8192
/* With p stages and m micro-batches, the pipeline bubble is (p - 1) / (m + p - 1): here under a fifth. */
#define MICRO_BATCHES_PER_STAGE 4

#define FINE_TUNING_LR 2e-5
/* From random weights the rate falls with the cube root of the size: 6e-4 at 125 million parameters. */
#define SMALL_MODEL_LR 3e-3
#define SMALL_MODEL_PARAMETERS 1e6
#define WARMUP_FRACTION 0.03
#define DEFAULT_WEIGHT_DECAY 0.1

#define VALIDATIONS_PER_RUN 10
#define VALIDATION_TOKENS 10000000

#define SECONDS_BETWEEN_SAVES (30 * 60)

#endif
