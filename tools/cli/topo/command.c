/* `oarlock topo` shows a machine's topology, and the GPU, cores and NIC that each rank would use. */
#include <stdlib.h>

#include "tools/cli/command.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/option_parser.h"
#include "tools/cli/topo/check.h"
#include "tools/cli/topo/options.h"
#include "tools/cli/topo/show.h"
#include "util/json.h"

static exit_status run(world place, const topo_options *options) {
    json_t *result = options->json ? json_object() : NULL;
    exit_status status = topo_show(options, result);
    /* The checks run even if the host could not be described, since that is when their verdict is needed
     * most. */
    exit_status examined = topo_examine(place, options, result);
    if (examined != STATUS_DONE)
        status = examined;
    if (json_object_size(result) > 0)
        console_json(json_incref(result));
    json_decref(result);
    return status;
}

exit_status topo_command(world place, int count, const char **words) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
    topo_options options = {.tensor_ranks = 1};
    const option table[] = {
        {"input", "FILE.xml", "show another machine, from `lstopo FILE.xml` there; the flag may be left out",
         .path = &options.input, .takes_bare_word = true},
        {"ranks", "N", "show the GPU, cores and NIC that each of N ranks would use",
         .integer = &options.ranks, .least = 1, .most = 4096},
        {"tp", "N", "the tensor-parallel size (default 1)", .integer = &options.tensor_ranks, .least = 1,
         .most = 4096},
        {"threads", "N", "the threads of each cpu rank (default: its share of the cores)",
         .integer = &options.threads, .least = 1, .most = 1024},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &options.device, .choices = devices},
        {"svg", "FILE", "draw the machine as an SVG picture", .path = &options.svg},
        {"measure", NULL,
         "time a matmul on each rank and the bandwidth of each pair, and name any stragglers",
         .flag = &options.measure},
        {"check", NULL, "look for faults: status 0 if healthy, 1 if faulty, 3 if not all could be checked",
         .flag = &options.check},
        {"expect-gpus", "N", "with --check: a host with fewer GPUs is faulty",
         .integer = &options.expected_gpus, .least = 1, .most = 4096},
        {"expect-ports", "N", "with --check: a host with fewer network ports up is faulty",
         .integer = &options.expected_ports, .least = 1, .most = 4096},
        {"json", NULL, "print one JSON object", .flag = &options.json},
        timeout_option(&options.timeout),
    };
    olk_error error;
    bool helped = false;
    exit_status status = STATUS_DONE;
    if (options_parse(table, COUNT_OF(table), "[mpirun -np RANKS] oarlock topo [OPTION...]", count, words,
                      &helped, &error) != OLK_OK ||
        topo_examine_refuses(&options, &error) != OLK_OK) {
        console_note("oarlock: %s", error.message);
        status = STATUS_BAD_INPUT;
    } else if (!helped) {
        status = run(place, &options);
    }
    free(options.input);
    free(options.svg);
    return status;
}
