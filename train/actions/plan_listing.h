/* What `oarlock plan` prints. */
#ifndef OLK_TOOLS_CLI_PLAN_LISTING_H
#define OLK_TOOLS_CLI_PLAN_LISTING_H

#include "tools/cli/train/workload.h"

typedef struct listing {
    const workload *step;
    const olk_plan *plan;
    bool named_gpu;     /* and not this machine */
    bool network_given; /* else it is the data sheet's, or assumed */
    bool memory_given;
    int64_t most;         /* layouts to show to people */
    int ranks_needed;     /* if there are none; 0 if no number would do */
    long_text remedy;     /* the same in words */
    long_text batch_hint; /* empty unless the batch is what limits the layouts */
    int word_count;       /* the command line, from which `train`'s is made */
    const char **words;
} listing;

/* Each returns false if the host has run out of memory. */
bool listing_print(const listing *list);
bool listing_print_json(const listing *list);

#endif
