/* test_checkpoints [PATTERN] runs the tests whose names match, with * and ? as wildcards. */
#include <limits.h>
#include <unistd.h>

#include "tests/scheduler/checkpoint/fixture.h"

int world_rank, world_ranks;

int main(int argc, char **argv) {
    void *scratch = NULL;
    char folder[PATH_MAX] = "";
    olk_job_options on_cpu = {sizeof on_cpu, OLK_DEVICE_CPU};
    olk_job *meeting =
        olk_world_start(&world_rank, &world_ranks, NULL) == OLK_OK ? olk_job_create(&on_cpu, NULL) : NULL;
    if (!meeting || (world_rank == 0 && (scratch_enter(&scratch) != 0 || !getcwd(folder, sizeof folder))) ||
        olk_broadcast_host(meeting, folder, sizeof folder, OLK_AXIS_WORLD, 0) != OLK_OK ||
        chdir(folder) != 0 || olk_job_destroy(meeting, NULL) != OLK_OK)
        return 1;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = test_round_trips() + test_writing();
    if (world_ranks == 1)
        failed += test_damage();
    return failed != 0 || (world_rank == 0 && scratch_leave(&scratch) != 0);
}
