/* recovering.c: saves checkpoints, continues from the last, and recovers from errors. */
#include <unistd.h>

#include "network.h"

#define SAVE_EVERY 20
#define MOST_RECOVERIES 3

static const char *folder_of(int64_t step) {
    static char folder[32];
    snprintf(folder, sizeof folder, "step-%d", (int)step);
    return folder;
}

static olk_status save(olk_job *job, const network *net, int64_t step) {
    olk_checkpoint_contents contents = OLK_CHECKPOINT_CONTENTS_INIT;
    contents.model = net->model;
    contents.optimizer = net->adamw;
    return olk_checkpoint_save(job, folder_of(step), &contents);
}

/* Loads the newest checkpoint and returns its step, or 0 if there is none. */
static int64_t resume(olk_job *job, const network *net) {
    int64_t step = STEPS;
    while (step > 0 && access(folder_of(step), F_OK) != 0)
        step -= SAVE_EVERY;
    if (step == 0)
        return 0;
    olk_error error;
    olk_checkpoint *checkpoint = olk_checkpoint_open(folder_of(step), &error);
    if (!checkpoint)
        olk_raise(job, &error);
    else if (olk_checkpoint_load(checkpoint, net->model, net->adamw) == OLK_OK &&
             olk_job_rank(job, OLK_AXIS_WORLD) == 0)
        printf("continuing from %s\n", folder_of(step));
    olk_checkpoint_close(checkpoint);
    return step;
}

/* Returns whether the job can go on. All ranks have the same error, so they decide alike. */
static bool recover(olk_job *job, int64_t *next_step) {
    static int recoveries;
    do {
        const olk_error *error = olk_job_error(job);
        if (error->fatal || ++recoveries > MOST_RECOVERIES)
            return false;
        if (olk_job_rank(job, OLK_AXIS_WORLD) == 0)
            printf("recovering from %s on rank %d\n", olk_status_name(error->kind), error->rank);
    } while (olk_recover(job, next_step) != OLK_OK);
    return true;
}

void train(olk_job *job, const network *net) {
    int64_t saved = resume(job, net), next = saved + 1;
    if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_OK)
        return; /* A bad layout or a damaged checkpoint would only fail again. */

    while (saved < STEPS) {
        bool save_is_due = next > saved + SAVE_EVERY;
        if ((save_is_due ? save(job, net, next - 1) : run_step(job, net, next)) != OLK_OK) {
            if (!recover(job, &next))
                return;
        } else if (save_is_due) {
            saved = next - 1;
        } else {
            next++;
        }
    }
}
