#include "train/layout/workload.h"

#include "runtime/core/arithmetic.h"
#include "train/data/dataloader.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/options/config.h"

#define CPU_RANKS_PER_HOST 64

static olk_model *make_model(olk_job *job, const olk_model_options *options, void *context) {
    const train_run *run = ((const workload *)context)->run;
    return run->model_provider->make(run, job, options, WEIGHTS_UNUSED);
}

static void destroy_model(olk_model *model, void *context) {
    const train_run *run = ((const workload *)context)->run;
    if (model)
        run->model_provider->destroy(run, model);
}

void workload_describe(workload *step, const train_run *run, const olk_hardware *hardware, int ranks) {
    *step = (workload){.run = run,
                       .options = OLK_PLAN_OPTIONS_INIT,
                       .hardware = *hardware,
                       .batch = batch_outline(&run->data, run->config.batch),
                       .optimizer = config_optimizer_options(&run->config)};
    step->optimizer.learning_rate = 0; /* It may not have been resolved, and it costs nothing. */
    olk_plan_options *options = &step->options;
    olk_parallel_to_plan_options(run->given.parallel, options);
    options->ranks = ranks;
    options->make = make_model;
    options->unmake = destroy_model;
    options->context = step;
    options->batch = &step->batch;
    options->optimizer = &step->optimizer;
    options->hardware = &step->hardware;
    options->deterministic = run->config.deterministic;
}

void workload_leave_room_on_host(olk_hardware *hardware) {
    int room = hardware->device == OLK_DEVICE_CUDA ? hardware->gpus : CPU_RANKS_PER_HOST;
    if (room > hardware->ranks_per_host)
        hardware->ranks_per_host = room;
}

void workload_note_unknown_gpu(const olk_hardware *hardware) {
    if (hardware->device == OLK_DEVICE_CUDA && !hardware->from_data_sheet)
        log_note("there is no data sheet for %s, so the plan assumes %.3g TFLOP/s in bf16, memory at "
                 "%.4g GB/s and links of %.3g GB/s; {gpu} FILE gives the real rates",
                 hardware->name, hardware->bf16_rate / 1e12, hardware->memory_rate / 1e9,
                 hardware->link_rate / 1e9);
}

olk_planned_layout workload_ranked_layout(const workload *step, const olk_plan *plan, int place) {
    const bool lacks_heads[] = {false, true};
    olk_planned_layout layout = OLK_PLANNED_LAYOUT_INIT;
    int passed = 0;
    for (int group = 0; group < COUNT_OF(lacks_heads); group++) {
        for (int i = 0; olk_plan_layout(plan, i, &layout) == OLK_OK; i++) {
            if (layout_lacks_heads(step->run, layout.tensor_ranks) != lacks_heads[group])
                continue;
            if (passed == place)
                return layout;
            passed++;
        }
    }
    return (olk_planned_layout)OLK_PLANNED_LAYOUT_INIT;
}

olk_status workload_say_ranks_needed(const olk_plan *plan, int *ranks, long_text *to, olk_error *error) {
    *ranks = 0;
    olk_status status = olk_plan_ranks_needed(plan, ranks, error);
    if (*ranks > 0)
        text_append(to, "%s with as much memory each would do", format_counted(*ranks, "rank").text);
    else
        text_append(to, "no number of such ranks would do");
    return status;
}
