/* plain.c: trains until the first error. */
#include "network.h"

void train(olk_job *job, const network *net) {
    for (int step = 1; step <= STEPS; step++)
        if (run_step(job, net, step) != OLK_OK)
            return;
}
