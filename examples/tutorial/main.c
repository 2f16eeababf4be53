/* main.c: takes the layout from the command line. */
#include <stdlib.h>

#include "network.h"

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s TENSOR_RANKS PIPELINE_RANKS ZERO_STAGE\n", argv[0]);
        return 2;
    }
    olk_job_options mesh = OLK_JOB_OPTIONS_INIT;
    mesh.tensor_ranks = atoi(argv[1]);
    mesh.pipeline_ranks = atoi(argv[2]);
    int rank = 0;
    olk_error error;
    olk_job *job = olk_world_start(&rank, NULL, &error) == OLK_OK ? olk_job_create(&mesh, &error) : NULL;
    if (!job)
        return print_failure(rank, &error);

    network net;
    build_network(&net, job, atoi(argv[3]));
    train(job, &net);
    olk_optimizer_destroy(net.adamw);
    olk_model_destroy(net.model);
    return olk_job_destroy(job, &error) == OLK_OK ? 0 : print_failure(rank, &error);
}
