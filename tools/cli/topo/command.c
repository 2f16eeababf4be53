/* `oarlock topo`: the machine, and where ranks sit on it. */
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
    /* A host that cannot even be described is the one whose verdict is wanted most. */
    exit_status examined = topo_examine(place, options, result);
    status = examined == STATUS_DONE ? status : examined;
    if (json_object_size(result) > 0)
        console_json(json_incref(result));
    json_decref(result);
    return status;
}

exit_status topo_command(world place, int count, const char **words) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
    topo_options options = {.tensor_ranks = 1};
    const option table[] = {
        {"input", "FILE.xml", "another machine, from `lstopo FILE.xml` there; it needs no flag",
         .path = &options.input, .takes_bare_word = true},
        {"ranks", "N", "show where N ranks on the machine would go", .integer = &options.ranks, .least = 1,
         .most = 4096},
        {"tp", "N", "with tensor groups of N ranks (default 1)", .integer = &options.tensor_ranks, .least = 1,
         .most = 4096},
        {"threads", "N", "with N threads for each cpu rank (default: its share of the cores)",
         .integer = &options.threads, .least = 1, .most = 1024},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &options.device, .choices = devices},
        {"svg", "FILE", "draw the machine", .path = &options.svg},
        {"measure", NULL, "time each device's matmul and each pair of ranks, and name the slow",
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
