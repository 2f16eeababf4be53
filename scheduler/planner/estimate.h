/* Estimating one layout's peak memory and step time. */
#ifndef OLK_SCHEDULER_PLANNER_ESTIMATE_H
#define OLK_SCHEDULER_PLANNER_ESTIMATE_H

#include "scheduler/planner/plan.h"

/* A cost model for the plan's hardware, with its clocks at zero and no correction from measurements. */
olk_cost_model olk_plan_cost_model(const olk_plan *plan);

/* Fills in a layout from its `config`. It stops at the first sign that the layout does not fit, and only
 * olk_layout_fits then has a meaning. */
olk_status olk_estimate(const olk_plan *plan, olk_cost_model cost_model, olk_candidate_layout *layout,
                        olk_error *error);

bool olk_layout_fits(const olk_plan *plan, const olk_candidate_layout *layout);

#endif
