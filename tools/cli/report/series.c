#include "tools/cli/report/series.h"
#include "runtime/core/arithmetic.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Values are clamped to this, so that sums and axes stay finite. */
#define LARGEST 1e100

bool series_create(series *metric, int capacity) {
    *metric = (series){
        .bins = calloc((size_t)capacity, sizeof(bin)), .capacity = capacity, .width = 1, .last = NAN};
    return metric->bins != NULL;
}

void series_free(series *metric) {
    free(metric->bins);
    metric->bins = NULL;
}

static bin merged(bin a, bin b) {
    if (a.count == 0 || b.count == 0)
        return a.count ? a : b;
    double weight = (double)b.count / (double)(a.count + b.count);
    return (bin){.count = a.count + b.count,
                 .mean = a.mean * (1 - weight) + b.mean * weight,
                 .min = fmin(a.min, b.min),
                 .max = fmax(a.max, b.max),
                 .first_step = olk_min_i64(a.first_step, b.first_step),
                 .last_step = olk_max_i64(a.last_step, b.last_step),
                 .min_step = b.min <= a.min ? b.min_step : a.min_step,
                 .max_step = b.max > a.max ? b.max_step : a.max_step};
}

static void widen(series *metric) {
    bin *bins = metric->bins;
    for (int i = 0; i < metric->capacity; i++)
        bins[i] = 2 * i < metric->capacity ? merged(bins[2 * i], bins[2 * i + 1]) : (bin){0};
    metric->width *= 2;
}

void series_add(series *metric, int64_t step, double value) {
    if (!isfinite(value))
        return;
    value = fmax(-LARGEST, fmin(value, LARGEST));
    if (isnan(metric->last))
        metric->start = step;
    int64_t distance = olk_max_i64(step - metric->start, 0);
    while (distance / metric->width >= metric->capacity)
        widen(metric);
    bin *slot = &metric->bins[distance / metric->width];
    bin single = {.count = 1,
                  .mean = value,
                  .min = value,
                  .max = value,
                  .first_step = step,
                  .last_step = step,
                  .min_step = step,
                  .max_step = step};
    *slot = merged(*slot, single);
    metric->last = value;
}

bin series_summary(const series *metric) {
    bin summary = {0};
    for (int i = 0; i < metric->capacity; i++)
        summary = merged(summary, metric->bins[i]);
    return summary;
}

void series_write(const series *metric, FILE *to) {
    const char *comma = "";
    fputc('[', to);
    for (const bin *part = metric->bins; part < metric->bins + metric->capacity; part++) {
        if (part->count == 1)
            fprintf(to, "%s[%" PRId64 ",%.5g]", comma, part->first_step, part->mean);
        else if (part->count > 1)
            fprintf(to, "%s[%" PRId64 ",%" PRId64 ",%.5g,%.5g,%.5g,%" PRId64 ",%" PRId64 "]", comma,
                    part->first_step, part->last_step, part->mean, part->min, part->max, part->max_step,
                    part->count);
        if (part->count > 0)
            comma = ",";
    }
    fputc(']', to);
}
