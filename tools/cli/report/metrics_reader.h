/* Reading metrics.jsonl, at any length and while it may still be growing.
 *
 * A million steps hold some twenty million numbers, and building a tree of each line would take a third of a
 * minute. The numbers are therefore picked out in a single scan, and only a line with text in it is parsed in
 * full. */
#ifndef OLK_TOOLS_CLI_REPORT_METRICS_READER_H
#define OLK_TOOLS_CLI_REPORT_METRICS_READER_H

#include "oarlock.h"
#include "util/json.h"

/* Whole numbers are read as reals, so that none is too large. */
#define LENIENT_JSON (JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)

#define PHASES (OLK_PHASE_SAVING + 1)
#define MAX_RANKS 16384

/* The fields that are one number. */
typedef enum line_field {
    FIELD_LOSS,
    FIELD_GRAD_NORM,
    FIELD_LR,
    FIELD_TOKENS_PER_S,
    FIELD_PEAK_BYTES,
    FIELD_VAL_LOSS,
    FIELD_STEP,
    FIELD_TIME,
    LINE_FIELDS
} line_field;

typedef struct metrics_line {
    int64_t number; /* from 1 */
    bool has[LINE_FIELDS];
    double fields[LINE_FIELDS]; /* NaN for one that is absent or not a number */
    bool has_seconds;
    double seconds[PHASES];
    int ranks; /* in `waited`; 0 if it has more than MAX_RANKS */
    double *waited;
    json_t *record; /* the whole line, if it has an event or hardware */
} metrics_line;

/* The line is borrowed. One that is not a JSON object, or is over 1 MiB, has only its number. */
typedef void line_reader(void *context, const metrics_line *line);

/* Calls `reader` for each line in order, except blank lines and a last one that is only half written. */
olk_status metrics_read(const char *name, line_reader *reader, void *context, olk_error *error);

#endif
