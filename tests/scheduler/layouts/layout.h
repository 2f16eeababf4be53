/* Layouts as words, such as "dp2 tp2 pp2 zero3 recompute micro1", and tests that run once in
 * each of several. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_LAYOUT_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_LAYOUT_H

#include "tests/support/support.h"

typedef struct layout {
    int data, tensor, pipeline;
    int zero;
    int micro_batch;
    bool recompute;
} layout;

#define ONE_RANK ((layout){.data = 1, .tensor = 1, .pipeline = 1})

/* That of the running test. Outside those added here it is plain data parallelism, with `data` 0. */
extern layout tested_layout;

/* An axis that is not named has one rank, and the word "any" makes the data axis as long as the launch. */
layout layout_parse(const char *text);
int layout_ranks(layout chosen);
int launched_ranks(void);

/* On the device under test. */
olk_job_options layout_job_options(layout chosen);
/* On meta, as one of the layout's ranks, whatever was launched. */
olk_job_options layout_meta_options(layout chosen, int rank);
/* This process alone, on cpu. */
olk_job_options reference_job_options(void);
olk_model_options layout_model_options(layout chosen);

/* Adds a test, which gets `argument` in its state, unless the layout needs another number of ranks. */
void add_in_layout(const char *name, CMUnitTestFunction test, const void *argument, layout chosen);

/* Adds a test in each layout of two lists, which commas separate. Those of the second are left out on the
 * simulator and on GPUs, where a job costs more. */
#define ADD_IN_LAYOUTS(test, on_all_devices, on_cpu) add_in_layouts(#test, test, on_all_devices, on_cpu)
void add_in_layouts(const char *name, CMUnitTestFunction test, const char *on_all_devices,
                    const char *on_cpu);

/* Runs the tests that were added, and returns how many failed. */
int run_added_tests(const char *group);

#endif
