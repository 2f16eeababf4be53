#include "train/actions/verify_verdict.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"
#include "util/json.h"

typedef enum measure {
    LOSS,
    GRAD_NORM,
    VAL_LOSS,
    WEIGHTS,
    MEASURES
} measure;

/* Relative differences. docs/guides/verify.md sets them beside those that sound and faulty runs give. */
static const struct {
    const char *name;
    double f32, bf16;
} measures[MEASURES] = {
    [LOSS] = {"loss", 3e-5, 0x1p-6},
    [GRAD_NORM] = {"grad_norm", 2e-4, 0x1p-5},
    [VAL_LOSS] = {"val_loss", 3e-5, 0x1p-6},
    [WEIGHTS] = {"weights", 1e-3, 0x1p-2},
};

typedef struct verdict {
    bool ok;
    struct {
        bool taken, ok;
        double difference, tolerance;
    } of[MEASURES];
} verdict;

/* NaN for a step that was skipped. */
static double metric_of(const olk_step_info *step, measure which) {
    if (step->outcome != OLK_STEP_UPDATED)
        return NAN;
    return which == LOSS ? step->loss : step->grad_norm;
}

/* Infinite if only one of the two is a number. */
static double relative_difference(double value, double reference) {
    if (value == reference || (isnan(value) && isnan(reference)))
        return 0;
    double difference = fabs(value / reference - 1);
    return isnan(difference) ? INFINITY : difference;
}

static int by_size(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The largest of the steps' differences. In bf16 one sensitive step can magnify earlier rounding a
 * hundredfold, so there it is the median, or the first step's, for which both sides have the same weights. */
static double difference_over_steps(const comparison *found, measure which, olk_dtype dtype) {
    double differences[MAX_VERIFY_STEPS] = {0};
    int count = found->layout.count;
    for (int i = 0; i < count; i++)
        differences[i] = relative_difference(metric_of(&found->layout.steps[i], which),
                                             metric_of(&found->reference.steps[i], which));
    double first = differences[0];
    qsort(differences, count, sizeof *differences, by_size);
    double largest = differences[count - 1];
    return dtype == OLK_BF16 && isfinite(largest) ? fmax(first, differences[(count - 1) / 2]) : largest;
}

static double difference_in(const comparison *found, measure which, olk_dtype dtype) {
    if (which == WEIGHTS)
        return found->weights.relative;
    if (which == VAL_LOSS)
        return relative_difference(found->layout.val_loss, found->reference.val_loss);
    return difference_over_steps(found, which, dtype);
}

/* Steps that ended early leave no final weights and no validation. */
static bool was_taken(const comparison *found, const train_run *run, measure which) {
    if (which == LOSS || which == GRAD_NORM)
        return true;
    return !found->replicas_differ && (which == WEIGHTS || run_validates(run));
}

static verdict judge(const comparison *found, const train_run *run) {
    verdict result = {.ok = !found->replicas_differ};
    for (measure i = 0; i < MEASURES; i++) {
        result.of[i].taken = was_taken(found, run, i);
        if (!result.of[i].taken)
            continue;
        result.of[i].difference = difference_in(found, i, run->config.dtype);
        result.of[i].tolerance = run->config.dtype == OLK_BF16 ? measures[i].bf16 : measures[i].f32;
        result.of[i].ok = result.of[i].difference <= result.of[i].tolerance;
        result.ok = result.ok && result.of[i].ok;
    }
    return result;
}

static void append_metrics(long_text *line, double value, double reference) {
    const double both[] = {value, reference};
    for (int i = 0; i < COUNT_OF(both); i++) {
        if (isnan(both[i]))
            text_append(line, "%13s", "skipped");
        else
            text_append(line, "%#13.7g", both[i]);
    }
    text_append(line, "%12.1e", relative_difference(value, reference));
}

static void log_steps(const comparison *found) {
    log_result("%4s%13s%13s%12s%13s%13s%12s", "step", "loss", "one rank", "difference", "grad_norm",
               "one rank", "difference");
    for (int i = 0; i < found->layout.count; i++) {
        long_text line = {""};
        for (measure which = LOSS; which <= GRAD_NORM; which++)
            append_metrics(&line, metric_of(&found->layout.steps[i], which),
                           metric_of(&found->reference.steps[i], which));
        log_result("%4d%s", i + 1, line.text);
    }
}

static void log_table(const comparison *found, const train_run *run, const verdict *result) {
    log_steps(found);
    log_result("\n%-10s%12s%12s", "", "difference", "tolerance");
    for (measure i = 0; i < MEASURES; i++) {
        bool names_parameter = i == WEIGHTS && !result->of[i].ok && found->weights.furthest.text[0];
        if (result->of[i].taken)
            log_result("%-10s%12.1e%12.1e  %s%s%s", measures[i].name, result->of[i].difference,
                       result->of[i].tolerance, result->of[i].ok ? "ok" : "FAILED",
                       names_parameter ? ", most of all in " : "",
                       names_parameter ? found->weights.furthest.text : "");
    }
    if (found->replicas_differ)
        log_result("%-10s%24s  FAILED after step %d: %s", "replicas", "the same bits", found->layout.count,
                   found->layout.error.message);
    else
        log_result("%-10s%24s  ok", "replicas", "the same bits");

    const train_options *options = &run->config;
    log_result("\n{zero} %d {tp} %d {pp} %d%s %s one rank in %s", options->parallel.zero,
               options->parallel.tp, options->parallel.pp,
               spell_options(options->parallel.recompute ? " {recompute}" : "").text,
               result->ok ? "matches" : "does NOT match", olk_dtype_name(options->dtype));
    if (options->dtype != OLK_BF16 || found->replicas_differ)
        return;
    if (result->ok)
        log_result("bf16's rounding hides all but gross faults; {dtype} f32 proves a layout");
    else
        log_result("An unstable run magnifies bf16's rounding; {dtype} f32 tells that from a fault");
}

static json_t *describe_steps(const comparison *found) {
    json_t *steps = json_array();
    for (int i = 0; i < found->layout.count; i++) {
        const olk_step_info *step = &found->layout.steps[i], *reference = &found->reference.steps[i];
        json_array_append_new(
            steps, json_pack("{si so so so so}", "step", i + 1, "loss", json_from_real(metric_of(step, LOSS)),
                             "reference_loss", json_from_real(metric_of(reference, LOSS)), "grad_norm",
                             json_from_real(metric_of(step, GRAD_NORM)), "reference_grad_norm",
                             json_from_real(metric_of(reference, GRAD_NORM))));
    }
    return steps;
}

static json_t *describe_verdict(const comparison *found, const train_run *run, const verdict *result) {
    json_t *differences = json_object(), *tolerances = json_object();
    for (measure i = 0; i < MEASURES; i++) {
        if (!result->of[i].taken)
            continue;
        json_object_set_new(differences, measures[i].name, json_from_real(result->of[i].difference));
        json_object_set_new(tolerances, measures[i].name, json_real(result->of[i].tolerance));
    }
    const char *furthest = found->weights.furthest.text;
    return json_pack("{sb so so so so ss so}", "ok", result->ok, "differences", differences, "tolerances",
                     tolerances, "furthest_parameter", json_from_bytes(furthest[0] ? furthest : NULL),
                     "replica_mismatch",
                     json_from_bytes(found->replicas_differ ? found->layout.error.message : NULL), "dtype",
                     olk_dtype_name(run->config.dtype), "steps", describe_steps(found));
}

bool verdict_report(const comparison *found, const train_run *run) {
    verdict result = judge(found, run);
    log_table(found, run, &result);
    trainer_keep_details(run->trainer, describe_verdict(found, run, &result), NULL);
    return result.ok;
}
