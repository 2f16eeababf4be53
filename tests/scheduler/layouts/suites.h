/* Each adds those of its tests that suit the number of ranks. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_SUITES_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_SUITES_H

#include "tests/scheduler/layouts/parity.h"

/* With `exhaustive`, every model in every layout; otherwise the models alternate, as do recomputation and
 * micro-batches on larger meshes. */
void add_matrix(bool exhaustive);
/* Only these layouts of the matrix, with the models in turn. */
void add_matrix_sample(char **layouts, int count);
void add_random_models(int count);

void add_precision_and_files(void);
void add_awkward_sizes(void);
void add_blocks(void);
void add_forward(void);
void add_ranges(void);
void add_replicas(void);
void add_refusals(void);
void add_stages(void);
void add_memory(void);
void add_overlap(void);

#endif
