/* Judges a layout's trial against the reference's, and prints the result. */
#ifndef OLK_TOOLS_CLI_VERIFY_VERDICT_H
#define OLK_TOOLS_CLI_VERIFY_VERDICT_H

#include "tools/cli/train/loop.h"
#include "tools/cli/verify/weights.h"

typedef struct comparison {
    trial reference;
    trial layout;
    bool replicas_differ; /* the layout's trial then ended early, with its error, and the rest is unknown */
    weight_difference weights;
} comparison;

/* Prints a table, or one JSON object, and returns whether the layout holds. Local. */
bool verdict_print(const comparison *found, const train_plan *plan, bool as_json);

#endif
