#include "scheduler/pipeline/schedules.h"

enum {
    SEND = 1,
    RECEIVE = 2
};

static void add(const olk_call *call, olk_pipeline_schedule *schedule, olk_pipeline_action action) {
    if (olk_host_grow(call, &schedule->actions, &schedule->capacity, schedule->count, sizeof action))
        schedule->actions[schedule->count++] = action;
}

static void add_pass(const olk_call *call, olk_pipeline_schedule *schedule, olk_pipeline_action_kind kind,
                     int64_t micro_batch) {
    add(call, schedule, (olk_pipeline_action){.kind = kind, .micro_batch = micro_batch});
}

/* Adds nothing where the pipeline ends, and the neighbour does not exist. */
static void add_p2p(const olk_call *call, olk_pipeline_schedule *schedule, olk_pipeline_action_kind kind,
                    int directions) {
    int neighbor = kind == OLK_P2P_WITH_NEXT ? schedule->stage + 1 : schedule->stage - 1;
    if (neighbor >= 0 && neighbor < schedule->stages)
        add(call, schedule,
            (olk_pipeline_action){
                .kind = kind, .sends = directions & SEND, .receives = directions & RECEIVE});
}

static void add_forward_passes(const olk_call *call, olk_pipeline_schedule *schedule, int64_t count) {
    for (int64_t i = 0; i < count && olk_ok(call); i++) {
        add_p2p(call, schedule, OLK_P2P_WITH_PREVIOUS, RECEIVE);
        add_pass(call, schedule, OLK_FORWARD, i);
        add_p2p(call, schedule, OLK_P2P_WITH_NEXT, SEND);
    }
}

void olk_schedule_1f1b(const olk_call *call, olk_pipeline_schedule *schedule) {
    int64_t total = schedule->micro_batches, later_stages = schedule->stages - 1 - schedule->stage;
    int64_t warmup = olk_min_i64(later_stages, total);
    bool has_steady_state = warmup < total;
    schedule->max_in_flight = (int)(has_steady_state ? warmup + 1 : warmup);
    add_forward_passes(call, schedule, warmup);
    if (has_steady_state)
        add_p2p(call, schedule, OLK_P2P_WITH_PREVIOUS, RECEIVE);
    /* Once the forward passes have run out, the same loop is the cool-down. */
    for (int64_t backward = 0; backward < total && olk_ok(call); backward++) {
        int64_t forward = warmup + backward;
        if (forward < total)
            add_pass(call, schedule, OLK_FORWARD, forward);
        add_p2p(call, schedule, OLK_P2P_WITH_NEXT, forward < total ? SEND | RECEIVE : RECEIVE);
        add_pass(call, schedule, OLK_BACKWARD, backward);
        add_p2p(call, schedule, OLK_P2P_WITH_PREVIOUS, forward + 1 < total ? SEND | RECEIVE : SEND);
    }
}

void olk_schedule_forward_only(const olk_call *call, olk_pipeline_schedule *schedule) {
    schedule->max_in_flight = 1;
    add_forward_passes(call, schedule, schedule->micro_batches);
}
