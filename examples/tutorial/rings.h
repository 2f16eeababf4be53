/* rings.h: the task, which is to tell which of three rings a point lies in. */
#include <math.h>
#include <oarlock.h>
#include <stdio.h>

#define BATCH 64
#define HIDDEN 32
#define RINGS 3
#define STEPS 60

typedef struct samples {
    int64_t count;
    float points[BATCH][2];
    int32_t rings[BATCH];
} samples;

/* This rank's share of a step's batch. */
static inline samples load_samples(olk_job *job, int64_t step) {
    samples share;
    int64_t first;
    olk_job_share(job, BATCH, &first, &share.count);
    for (int64_t i = 0; i < share.count; i++) {
        int64_t number = step * BATCH + first + i;
        share.rings[i] = (int32_t)(number % RINGS);
        share.points[i][0] = (float)((1 + share.rings[i]) * cos((double)number));
        share.points[i][1] = (float)((1 + share.rings[i]) * sin((double)number));
    }
    return share;
}

static inline void print_step(olk_job *job, olk_optimizer *optimizer) {
    olk_step_info info = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(optimizer, &info);
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0 && info.step % 20 == 0)
        printf("step %d  loss %.4f\n", (int)info.step, info.loss);
}

/* All ranks have the same error, so one prints it. After a fatal error that one may be gone. */
static inline int print_failure(int rank, const olk_error *error) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    if (rank == 0 || error->fatal)
        fprintf(stderr, "%s\n", text);
    return 1;
}
