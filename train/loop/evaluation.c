#include "tools/cli/train/evaluation.h"

#include <inttypes.h>
#include <math.h>

#include "tools/cli/common/console.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/outcome.h"

bool validation_is_due(const train_plan *plan, const run_position *position) {
    int64_t step = position->step, every = plan->options.eval_every;
    if (!plan->val_data || position->validated_step == step)
        return false;
    if (step == 0)
        return !plan->trial_steps;
    return step == plan->options.steps || (every > 0 && step % every == 0);
}

int64_t validation_rows_done(const train_plan *plan, const run_position *position) {
    const partial_validation *partial = &position->scores.sets[0].partial;
    return plan->val_data && partial->step == position->step ? partial->rows : 0;
}

olk_status validation_add_batch(batch_reader *reader, olk_model *model, const train_plan *plan,
                                run_position *position) {
    partial_validation *partial = &position->scores.sets[0].partial;
    partial_validation next =
        partial->step == position->step ? *partial : (partial_validation){.step = position->step};
    olk_status status =
        batch_add_loss(reader, model, plan->val_data, next.rows, plan->val_rows, &next.sum, &next.count);
    next.rows += reader->rows;
    if (status == OLK_OK)
        *partial = next;
    return status;
}

void validation_record(train_output *output, run_position *position) {
    validation_set *set = &position->scores.sets[0];
    int64_t step = position->step;
    double loss = set->partial.count > 0 ? set->partial.sum / set->partial.count : NAN;
    set->last = (score){step, loss};
    position->validated_step = step;
    position->val_loss = loss;
    if (step == 0) {
        set->start_loss = loss;
        console_note("validation before the first step: loss %.4f", loss);
    } else {
        console_note("validation after step %" PRId64 ": loss %.4f", step, loss);
    }
    output_add_metrics(output,
                       json_pack("{ss sI so sI}", "event", "eval", "step", (json_int_t)step, "val_loss",
                                 json_from_real(loss), "tokens", (json_int_t)set->partial.count));
}

bool fit_is_due(const train_plan *plan, const run_position *position) {
    return !plan->trial_steps && position->step == plan->options.steps &&
           !validation_is_due(plan, position) && position->scores.fit.step != position->step &&
           outcome_is_in_doubt(plan, position);
}

/* NaN if the batch has no targets. */
static olk_status measure_batch(batch_reader *reader, olk_model *model, const train_plan *plan, int64_t row,
                                double *loss) {
    double sum = 0, count = 0;
    olk_status status = batch_add_loss(reader, model, plan->data, row, plan->total_rows, &sum, &count);
    *loss = count > 0 ? sum / count : NAN;
    return status;
}

static int64_t row_of_last_batch(const train_plan *plan) {
    return plan->total_rows > plan->options.batch ? plan->total_rows - plan->options.batch : 0;
}

bool baseline_is_due(const train_plan *plan, const run_position *position) {
    return !plan->trial_steps && !plan->val_data && position->step == 0 &&
           position->scores.last.row == NO_ROW && row_of_last_batch(plan) > 0 &&
           (plan->options.no_shuffle || plan->options.steps >= FEWEST_STEPS_FOR_A_BASELINE);
}

olk_status baseline_measure(batch_reader *reader, olk_model *model, const train_plan *plan,
                            run_position *position) {
    baseline last = {.row = row_of_last_batch(plan)};
    olk_status status = measure_batch(reader, model, plan, last.row, &last.loss);
    if (status == OLK_OK)
        position->scores.last = last;
    return status;
}

/* The batch whose loss has risen least counts, since a model may forget its first data as it learns its last.
 * Comparing a batch with itself is free of noise. A last batch with no baseline goes by the first's. */
olk_status fit_measure(batch_reader *reader, olk_model *model, const train_plan *plan,
                       run_position *position) {
    run_scores *scores = &position->scores;
    const baseline batches[] = {scores->first, {row_of_last_batch(plan), scores->first.loss}, scores->last};
    double best = INFINITY, best_start = scores->first.loss;
    for (int i = 0; i < (isfinite(scores->last.loss) ? 3 : 2); i++) {
        double loss;
        olk_status status = measure_batch(reader, model, plan, batches[i].row, &loss);
        if (status != OLK_OK)
            return status;
        if (isnan(best_start) ? loss < best : loss - batches[i].loss < best - best_start) {
            best = loss;
            best_start = batches[i].loss;
        }
    }
    scores->fit = (score){position->step, best};
    scores->fit_start = best_start;
    return OLK_OK;
}
