/* One metric over any number of steps, in fixed memory. Each bin covers the same number of steps, which
 * doubles whenever the bins run out. A bin keeps its extremes, so that no spike is lost. */
#ifndef OLK_TOOLS_CLI_REPORT_SERIES_H
#define OLK_TOOLS_CLI_REPORT_SERIES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct bin {
    int64_t count;
    double mean, min, max;
    int64_t first_step, last_step, min_step, max_step;
} bin;

typedef struct series {
    bin *bins;
    int capacity;  /* even */
    int64_t start; /* the first step that it was given */
    int64_t width; /* the number of steps in a bin */
    double last;
} series;

/* Returns false if memory has run out. The series may be freed either way. */
bool series_create(series *metric, int capacity);
void series_free(series *metric);

/* Steps count from 1. A step before the series' first goes in the first bin, and a value that is not finite
 * is left out. */
void series_add(series *metric, int64_t step, double value);

/* Merges all bins into one. */
bin series_summary(const series *metric);

/* Writes a JSON array with [first step, last step, mean, min, max, step of the max, count] for each bin that
 * has values, or [step, value] for a bin that has only one. */
void series_write(const series *metric, FILE *to);

#endif
