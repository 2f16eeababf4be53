#include "tools/topo/show.h"

#include "tools/console.h"

exit_status topo_show(world place, const topo_options *options, json_t *result) {
    (void)result;
    (void)place;
    (void)options;
    console_note("oarlock: topo cannot describe a machine yet");
    return STATUS_JOB_FAILED;
}
