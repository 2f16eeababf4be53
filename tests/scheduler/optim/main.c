/* test_optimizers [PATTERN] runs the tests whose names match, with * and ? as wildcards. */
#include <limits.h>
#include <unistd.h>

#include "tests/io/scratch.h"
#include "tests/scheduler/optim/network.h"

int main(int argc, char **argv) {
    void *scratch = NULL;
    char folder[PATH_MAX] = "";
    olk_job_options on_cpu = {sizeof on_cpu, .device = OLK_DEVICE_CPU};
    olk_job *meeting = olk_job_create(&on_cpu, NULL);
    bool is_first = olk_job_rank(meeting, OLK_AXIS_WORLD) == 0;
    if (!meeting || (is_first && (scratch_enter(&scratch) != 0 || !getcwd(folder, sizeof folder))) ||
        olk_broadcast_host(meeting, folder, sizeof folder, OLK_AXIS_WORLD, 0) != OLK_OK ||
        chdir(folder) != 0 || olk_job_destroy(meeting, NULL) != OLK_OK)
        return 1;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = test_parity();
    failed += test_settings();
    failed += test_gradients();
    return failed != 0 || (is_first && scratch_leave(&scratch) != 0);
}
