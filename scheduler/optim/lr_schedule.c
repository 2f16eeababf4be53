/* Learning-rate schedules: a linear warm-up, and then a cosine, linear or constant curve. */
#include <math.h>

#include "oarlock/optimizer.h"
#include "runtime/core/sized.h"

/* A short run's own warm-up is a step or two, which would be a jump. */
#define FEWEST_REWARMUP_STEPS 20

static bool read_schedule(olk_schedule *ours, const olk_schedule *schedule) {
    if (!schedule || olk_sized_read(ours, schedule, NULL) != OLK_OK)
        return false;
    return ours->warmup_steps >= 0 && ours->steps >= 0 && ours->extended_after >= 0 &&
           (unsigned)ours->kind <= OLK_SCHEDULE_CONSTANT;
}

static double rate_on_curve(const olk_schedule *ours, int64_t step) {
    if (step <= ours->warmup_steps)
        return ours->peak_rate * (double)step / (double)ours->warmup_steps;
    if (ours->kind == OLK_SCHEDULE_CONSTANT)
        return ours->peak_rate;
    if (step > ours->steps)
        return ours->final_rate;
    double progress = (double)(step - 1 - ours->warmup_steps) / (double)(ours->steps - ours->warmup_steps);
    double remaining = ours->kind == OLK_SCHEDULE_COSINE ? (1 + cos(M_PI * progress)) / 2 : 1 - progress;
    return ours->final_rate + (ours->peak_rate - ours->final_rate) * remaining;
}

/* An annealed rate is so near 0 that even a linear warm-up's first step would be many times as large. The
 * rate therefore doubles until it has reached the slope, and then rises by that. */
static double rewarmup_rate(const olk_schedule *ours, int64_t step) {
    double slope = ours->peak_rate / fmax((double)ours->warmup_steps, FEWEST_REWARMUP_STEPS);
    double rate = ours->extended_from;
    int64_t steps_left = step - ours->extended_after;
    for (; steps_left > 0 && rate > 0 && rate < slope; steps_left--)
        rate *= 2;
    return rate + slope * (double)steps_left;
}

double olk_schedule_rate(const olk_schedule *schedule, int64_t step) {
    olk_schedule ours = OLK_SCHEDULE_INIT;
    if (!read_schedule(&ours, schedule) || step < 1)
        return NAN;
    double rate = rate_on_curve(&ours, step);
    if (ours.extended_after > 0 && step > ours.extended_after)
        return fmin(rate, rewarmup_rate(&ours, step));
    return rate;
}

olk_status olk_schedule_extend(olk_schedule *schedule, int64_t steps_done, int64_t steps) {
    olk_schedule ours = OLK_SCHEDULE_INIT;
    if (!read_schedule(&ours, schedule) || steps_done < 0 || steps <= steps_done)
        return OLK_ERROR_ARGUMENT;
    /* The first warm-up does not depend on the length, and goes on as it was. */
    if (steps_done > 0 && steps_done >= ours.warmup_steps) {
        ours.extended_from = olk_schedule_rate(&ours, steps_done);
        ours.extended_after = steps_done;
    }
    ours.steps = steps;
    return olk_sized_write(schedule, &ours);
}
