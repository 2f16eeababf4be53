#include "train/actions/verify_weights.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"

#define SLICE_VALUES ((int64_t)1 << 20)

/* Goes through a model's weights a slice at a time, so that no rank needs room for a whole parameter. */
typedef struct weight_reader {
    const train_session *session;
    float *values;
    int parameter;  /* the slice's */
    int64_t first;  /* its place in that parameter... */
    int64_t offset; /* ...and in the whole model */
    int64_t count;
} weight_reader;

static olk_parameter *parameter_at(const train_session *session, int index) {
    return olk_model_parameter(session->model, index);
}

/* Zeros, or NULL with the job's error. */
static float *allocate_values(olk_job *job, int64_t count) {
    float *values = calloc(count, sizeof *values);
    if (!values) {
        olk_error error;
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no room for %s of weights to compare",
                      format_size(count * (int64_t)sizeof *values).text);
        olk_raise(job, &error);
    }
    return values;
}

static weight_reader start_reading(const train_session *session) {
    return (weight_reader){.session = session, .values = allocate_values(session->job, SLICE_VALUES)};
}

/* Returns false at the end, or on an error. */
static bool read_slice(weight_reader *reader) {
    reader->first += reader->count;
    reader->offset += reader->count;
    olk_parameter *parameter = parameter_at(reader->session, reader->parameter);
    if (reader->first == parameter_values(parameter)) {
        reader->parameter++;
        parameter = parameter_at(reader->session, reader->parameter);
        reader->first = 0;
    }
    if (!parameter || !reader->values)
        return false;
    int64_t left = parameter_values(parameter) - reader->first;
    reader->count = olk_min_i64(left, SLICE_VALUES);
    return olk_parameter_read(parameter, reader->first, reader->count, reader->values) == OLK_OK;
}

static olk_status finish_reading(weight_reader *reader) {
    free(reader->values);
    return olk_barrier(reader->session->job, OLK_AXIS_WORLD);
}

/* Updates that agree closely may still round to neighbouring floats. Where the rate is small that would
 * outweigh them, so a weight's last bit does not count. */
static double squared_distance(const float *values, const float *others, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double gap = fabs((double)values[i] - others[i]) - FLT_EPSILON * fabs((double)others[i]);
        sum += gap < 0 ? 0 : gap * gap;
    }
    return sum;
}

olk_status weights_keep(kept_weights *kept, const train_session *session) {
    if (!kept->values) {
        int64_t total = parameter_values(parameter_at(session, 0));
        for (int i = 1; parameter_at(session, i); i++)
            total += parameter_values(parameter_at(session, i));
        kept->values = allocate_values(session->job, total);
    }
    kept->squared_change = 0;
    weight_reader reader = start_reading(session);
    while (kept->values && read_slice(&reader)) {
        kept->squared_change += squared_distance(reader.values, kept->values + reader.offset, reader.count);
        memcpy(kept->values + reader.offset, reader.values, reader.count * sizeof *reader.values);
    }
    return finish_reading(&reader);
}

olk_status weights_compare(const kept_weights *kept, const train_session *session,
                           weight_difference *difference) {
    double total = 0, of_parameter = 0, most = 0;
    const char *furthest = "";
    weight_reader reader = start_reading(session);
    while (read_slice(&reader)) {
        if (!kept->values)
            continue;
        double of_slice = squared_distance(reader.values, kept->values + reader.offset, reader.count);
        total += of_slice;
        of_parameter = of_slice + (reader.first > 0 ? of_parameter : 0);
        if (of_parameter > most) {
            most = of_parameter;
            furthest = olk_parameter_name(parameter_at(session, reader.parameter));
        }
    }
    *difference = (weight_difference){.relative = total == 0 ? 0 : sqrt(total / kept->squared_change)};
    text_append(&difference->furthest, "%s", furthest);
    return finish_reading(&reader);
}

void weights_free(kept_weights *kept) {
    free(kept->values);
}
