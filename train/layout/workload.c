#include "tools/cli/train/workload.h"

#include <inttypes.h>

#include "tools/cli/common/batches.h"
#include "tools/cli/common/console.h"
#include "tools/cli/train/session.h"

#define CPU_RANKS_A_HOST 64

// NOLINTNEXTLINE(misc-redundant-expression)
_Static_assert(UNSET == OLK_PLAN_ANY, "an option that was not given is the planner's to choose");

static olk_model *make_model(olk_job *job, const olk_model_options *layout, void *context) {
    workload *step = context;
    olk_lm_options options = session_model_options(step->plan, layout);
    options.zero_weights = true;
    step->lm = olk_lm_create(job, step->plan->source, &options);
    return olk_lm_model(step->lm);
}

static void unmake_model(olk_model *model, void *context) {
    (void)model;
    olk_lm_destroy(((workload *)context)->lm);
}

void workload_describe(workload *step, const train_plan *plan, const olk_hardware *hardware, int ranks) {
    const train_options *given = &plan->options;
    *step =
        (workload){OLK_PLAN_OPTIONS_INIT, *hardware, batch_outline(plan->data, given->batch, given->seq_len),
                   session_optimizer_options(given), .plan = plan};
    step->optimizer.learning_rate = 0; /* which may not have been resolved, and costs nothing */
    olk_plan_options *options = &step->options;
    options->ranks = ranks;
    options->tensor_ranks = (int)given->given.tp;
    options->pipeline_ranks = (int)given->given.pp;
    options->zero = (int)given->given.zero;
    options->recompute = given->recompute ? 1 : OLK_PLAN_ANY;
    options->micro_rows = given->given.micro_batch;
    options->make = make_model;
    options->unmake = unmake_model;
    options->context = step;
    options->batch = &step->batch;
    options->optimizer = &step->optimizer;
    options->hardware = &step->hardware;
    options->deterministic = given->deterministic;
}

void workload_leave_room_on_host(olk_hardware *hardware) {
    int room = hardware->device == OLK_DEVICE_CUDA ? hardware->gpus : CPU_RANKS_A_HOST;
    if (room > hardware->ranks_per_host)
        hardware->ranks_per_host = room;
}

olk_planned_layout workload_ranked_layout(const workload *step, const olk_plan *plan, int place) {
    olk_planned_layout layout = OLK_PLANNED_LAYOUT_INIT;
    for (int lacks_heads = 0; lacks_heads <= 1; lacks_heads++)
        for (int i = 0; olk_plan_layout(plan, i, &layout) == OLK_OK; i++)
            if ((layout.tensor_ranks > step->plan->model.kv_heads) == lacks_heads && place-- == 0)
                return layout;
    return (olk_planned_layout)OLK_PLANNED_LAYOUT_INIT;
}

long_text workload_layout_flags(const olk_planned_layout *layout) {
    long_text flags = {""};
    text_append(&flags, "--tp %d --pp %d --zero %d%s --micro-batch %" PRId64, layout->tensor_ranks,
                layout->pipeline_ranks, layout->zero, layout->recompute ? " --recompute" : "",
                layout->micro_rows);
    return flags;
}

olk_status workload_say_ranks_needed(const olk_plan *plan, int *ranks, long_text *to, olk_error *error) {
    olk_status status = olk_plan_ranks_needed(plan, ranks, error);
    if (*ranks > 0)
        text_append(to, "%s with as much memory each would do", format_counted(*ranks, "rank").text);
    else
        text_append(to, "no number of such ranks would do");
    return status;
}

void gpu_warn_if_unknown(const olk_hardware *hardware) {
    if (hardware->device == OLK_DEVICE_CUDA && !hardware->from_data_sheet)
        console_note(
            "note: there is no data sheet for %s, so the plan assumes %.3g TFLOP/s in bf16, memory at "
            "%.4g GB/s and links of %.3g GB/s; --gpu FILE gives the real figures",
            hardware->name, hardware->bf16_rate / 1e12, hardware->memory_rate / 1e9,
            hardware->link_rate / 1e9);
}
