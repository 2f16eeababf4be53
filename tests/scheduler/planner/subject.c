#include "tests/scheduler/planner/subject.h"

static olk_model *make(olk_job *job, const olk_model_options *options, void *context) {
    subject *planned = context;
    planned->model.model = options;
    planned->lm = olk_lm_create(job, planned->source, &planned->model);
    return olk_lm_model(planned->lm);
}

static void unmake(olk_model *model, void *context) {
    subject *planned = context;
    assert_ptr_equal(model, olk_lm_model(planned->lm));
    olk_lm_destroy(planned->lm);
}

void subject_open(subject *planned, const char *folder, int ranks, int64_t samples, int64_t tokens) {
    *planned = (subject){OLK_PLAN_OPTIONS_INIT, OLK_HARDWARE_INIT, OLK_BATCH_INIT, OLK_LM_OPTIONS_INIT,
                         .source = olk_lm_source_open(folder, NULL, NULL)};
    assert_non_null(planned->source);
    assert_int_equal(olk_hardware_named("h100", &planned->hardware, NULL), OLK_OK);
    planned->batch.rows = samples;
    for (int field = OLK_FIELD_TOKENS; field <= OLK_FIELD_LABELS; field++)
        planned->batch.fields[field] = (olk_field){NULL, OLK_I32, OLK_SHAPE(tokens), true};
    planned->options.ranks = ranks;
    planned->options.make = make;
    planned->options.unmake = unmake;
    planned->options.context = planned;
    planned->options.batch = &planned->batch;
    planned->options.hardware = &planned->hardware;
}

void subject_close(subject *planned) {
    olk_lm_source_close(planned->source);
}

olk_plan *subject_plan(const subject *planned) {
    olk_error error;
    olk_plan *plan = olk_plan_create(&planned->options, &error);
    if (!plan)
        fail_msg("%s", error.message);
    return plan;
}

olk_planned_layout layout_at(const olk_plan *plan, int index) {
    olk_planned_layout layout = OLK_PLANNED_LAYOUT_INIT;
    assert_int_equal(olk_plan_layout(plan, index, &layout), OLK_OK);
    return layout;
}
