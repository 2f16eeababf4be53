#include <math.h>

#include "oarlock/optimizer.h"
#include "runtime/sized.h"

double olk_schedule_rate(const olk_schedule *schedule, int64_t step) {
    olk_schedule plan = OLK_SCHEDULE_INIT;
    if (!schedule || olk_sized_read(&plan, schedule, NULL) != OLK_OK || step < 1 || plan.warmup_steps < 0 ||
        plan.steps < 0 || (unsigned)plan.kind > OLK_SCHEDULE_CONSTANT)
        return NAN;
    if (step <= plan.warmup_steps)
        return plan.peak_rate * (double)step / (double)plan.warmup_steps;
    if (plan.kind == OLK_SCHEDULE_CONSTANT)
        return plan.peak_rate;
    if (step > plan.steps)
        return plan.final_rate;
    double progress = (double)(step - 1 - plan.warmup_steps) / (double)(plan.steps - plan.warmup_steps);
    double remaining = plan.kind == OLK_SCHEDULE_COSINE ? (1 + cos(M_PI * progress)) / 2 : 1 - progress;
    return plan.final_rate + (plan.peak_rate - plan.final_rate) * remaining;
}
