/* Teaches a small language model which of two answers is preferred, with a DPO-style loss in a head of its
 * own. docs/guides/custom-loss.md explains it. Run it alone, or under mpirun for data parallelism. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <oarlock.h>

enum {
    PAIRS = 3,
    LENGTH = 24, /* the tokens of a prompt with one answer, padding included */
    STEPS = 20,
    FIELD_REFERENCE = 4 /* the first field that language models leave free */
};
#define BETA 0.1

static const char *const prompts[PAIRS] = {"Row on? ", "The tide is ", "Two oars are "};
static const char *const answers[PAIRS][2] = {
    {"Aye.", "No."}, {"turning.", "a lie."}, {"a pair.", "a crowd."}};

/* One sample packs the chosen text and then the rejected one, so that no rank or micro-batch splits
 * a pair. */
static int32_t tokens[PAIRS][2][LENGTH], labels[PAIRS][2][LENGTH];
static int32_t positions[PAIRS][2][LENGTH], documents[PAIRS][2][LENGTH];
static float reference[PAIRS][2][LENGTH];

/* min(x, 0) - log(1 + exp(-|x|)), which stays finite where sigmoid(x) would underflow to 0. */
static olk_tensor *log_sigmoid(olk_tensor *x) {
    olk_tensor *correction = olk_log(olk_shift(olk_exp(olk_negate(olk_abs(x))), 1));
    return olk_subtract(olk_minimum(x, olk_scalar(x, 0)), correction);
}

static olk_tensor *preference_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    olk_tensor *log_probs = olk_lm_log_probs(output, olk_block_field(block, OLK_FIELD_LABELS));
    olk_tensor *log_ratios = olk_subtract(log_probs, olk_block_field(block, FIELD_REFERENCE));
    olk_tensor *chosen = olk_slice(log_ratios, 1, 0, LENGTH);
    olk_tensor *rejected = olk_slice(log_ratios, 1, LENGTH, LENGTH);
    olk_tensor *margins = olk_sum(olk_subtract(chosen, rejected), OLK_AXES(1), /*keep_dims=*/false);
    return olk_loss_from(olk_negate(log_sigmoid(olk_scale(margins, BETA))), NULL);
}

/* The built-in model's tokens are bytes. Only the answer's have labels. */
static void encode(int pair, int side) {
    char text[LENGTH + 1] = "";
    int length = snprintf(text, sizeof text, "%s%s", prompts[pair], answers[pair][side]);
    int answer_start = (int)strlen(prompts[pair]);
    for (int i = 0; i < LENGTH; i++) {
        bool predicts_answer = i + 1 >= answer_start && i + 1 < length;
        tokens[pair][side][i] = (unsigned char)text[i];
        labels[pair][side][i] = predicts_answer ? (unsigned char)text[i + 1] : OLK_IGNORE;
        positions[pair][side][i] = i;
        documents[pair][side][i] = side;
    }
}

static olk_field per_token(const void *data, olk_dtype dtype) {
    return (olk_field){.data = data, .dtype = dtype, .row_shape = OLK_SHAPE(2 * LENGTH), .present = true};
}

/* The batch points at this rank's share of the pairs. Its reference is the model before any training. */
static olk_batch make_batch(olk_job *job, olk_lm *lm) {
    for (int pair = 0; pair < PAIRS; pair++)
        for (int side = 0; side < 2; side++)
            encode(pair, side);
    int64_t first, count;
    olk_job_share(job, PAIRS, &first, &count);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = PAIRS;
    batch.fields[OLK_FIELD_TOKENS] = per_token(tokens + first, OLK_I32);
    batch.fields[OLK_FIELD_LABELS] = per_token(labels + first, OLK_I32);
    batch.fields[OLK_FIELD_POSITIONS] = per_token(positions + first, OLK_I32);
    batch.fields[OLK_FIELD_DOCUMENTS] = per_token(documents + first, OLK_I32);
    olk_lm_read(lm, &batch, OLK_LM_LOG_PROBS, (float *)(reference + first), count * 2 * LENGTH);
    batch.fields[FIELD_REFERENCE] = per_token(reference + first, OLK_F32);
    return batch;
}

static void train(olk_job *job) {
    olk_lm_source *source = olk_lm_source_open(NULL, NULL, NULL);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = preference_head;
    olk_lm *lm = olk_lm_create(job, source, &options);
    olk_optimizer *adamw = olk_optimizer_create(olk_lm_model(lm), NULL);
    olk_batch batch = make_batch(job, lm);

    for (int step = 1; step <= STEPS; step++) {
        olk_forward_backward(olk_lm_model(lm), &batch);
        if (olk_optimizer_step(adamw) != OLK_OK)
            break;
        olk_step_info info = OLK_STEP_INFO_INIT;
        olk_optimizer_last_step(adamw, &info);
        if (olk_job_rank(job, OLK_AXIS_WORLD) == 0)
            printf("step %2d  loss %.3f\n", step, info.loss);
    }
    olk_optimizer_destroy(adamw);
    olk_lm_destroy(lm);
    olk_lm_source_close(source);
}

int main(void) {
    olk_error error;
    olk_job *job = olk_job_create(NULL, &error);
    if (job) {
        train(job);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return EXIT_SUCCESS;
    }
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    fprintf(stderr, "preferences: %s\n", text);
    return EXIT_FAILURE;
}
