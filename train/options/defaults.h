/* The figures behind the defaults that depend on the model, the data or the device. */
#ifndef OLK_TOOLS_CLI_TRAIN_DEFAULTS_H
#define OLK_TOOLS_CLI_TRAIN_DEFAULTS_H

/* The built-in model. With little time to train, many small steps beat a few large ones. */
#define BUILT_IN_BATCH_TOKENS 2048
#define BUILT_IN_STEPS 400 /* about a minute on a laptop; fewer if --batch makes a step larger */
#define BUILT_IN_LR 3e-3

#define LONGEST_DEFAULT_ROW 2048

/* A step has a token for every so many parameters, within these bounds... */
#define PARAMETERS_PER_BATCH_TOKEN 1024
#define FEWEST_BATCH_TOKENS 2048
#define MOST_BATCH_TOKENS 65536
/* ...unless a pass over the data would then take fewer steps than this. */
#define FEWEST_STEPS_A_PASS 32

/* For what the planner does not cover: evaluation, and verify's reference. */
#define CPU_MICRO_BATCH_TOKENS 2048
#define CUDA_MICRO_BATCH_TOKENS 8192
/* Of p stages with m micro-batches, each is idle for (p - 1) / (m + p - 1) of a step: here under a fifth. */
#define MICRO_BATCHES_A_STAGE 4

#define FINE_TUNING_LR 2e-5
/* From random weights the rate falls with the cube root of the size: 6e-4 at 125 million parameters. */
#define SMALL_MODEL_LR 3e-3
#define SMALL_MODEL_PARAMETERS 1e6
#define WARMUP_FRACTION 0.03

#define VALIDATIONS_A_RUN 10
#define VALIDATION_TOKENS 10000000

#define SECONDS_BETWEEN_SAVES (30 * 60)
#define CHECKPOINTS_KEPT 2
#define SMALL_CHECKPOINT_BYTES (16 << 20)
#define SECONDS_TO_LINGER 0.5
/* For stopping in time. A host is taken to write this fast until a save has been timed. */
#define ASSUMED_BYTES_A_SECOND 200e6
#define SAVE_TIME_MARGIN 1.5
#define SECONDS_TO_END 1
/* A disk that is full may have room again soon. */
#define SECONDS_BETWEEN_FAILED_SAVES 60
#define MOST_SECONDS_OF_FAILED_SAVES (10 * 60)
#define TIMEOUTS_TO_WAIT_FOR_ROOM 10
#define FIRST_SECONDS_BETWEEN_TRIES 0.25
#define MOST_SECONDS_BETWEEN_TRIES 15
#define MOST_STEPS_PAST_A_STOP 3 /* when other folders have their checkpoints' names */
#define RESCUE_TRIES 4
#define SECONDS_OF_RESCUE_PAUSE 0.5 /* before the second try, and as much again before each further one */

/* By how much a loss must rise, in nats, to be worth a word (2% in perplexity), and to mean ruin (65%). */
#define NOTICEABLE_LOSS 0.02
#define RUINOUS_LOSS 0.5
/* From here on one more forward pass is under 1% of a run. */
#define FEWEST_STEPS_FOR_A_BASELINE 50

#endif
