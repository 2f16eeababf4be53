/* A language model to plan for. */
#ifndef OLK_TESTS_SCHEDULER_PLANNER_SUBJECT_H
#define OLK_TESTS_SCHEDULER_PLANNER_SUBJECT_H

#include "tests/support/support.h"

/* `options` points into it. */
typedef struct subject {
    olk_plan_options options;
    olk_hardware hardware;
    olk_batch batch;
    olk_lm_options model;
    olk_lm_source *source;
    olk_lm *lm;
} subject;

/* A NULL folder means the built-in model. The hardware is a host of H100s. */
void subject_open(subject *planned, const char *folder, int ranks, int64_t samples, int64_t tokens);
void subject_close(subject *planned);

/* These fail the test unless all is well. */
olk_plan *subject_plan(const subject *planned);
olk_planned_layout layout_at(const olk_plan *plan, int index);

#endif
