/* Everything that a run's folder records about it, summarised in memory that does not grow with the number of
 * steps. */
#ifndef OLK_TOOLS_CLI_REPORT_HISTORY_H
#define OLK_TOOLS_CLI_REPORT_HISTORY_H

#include "tools/cli/report/metrics_reader.h"
#include "tools/cli/report/series.h"
#include "util/json.h"

typedef enum metric_kind {
    METRIC_LOSS = FIELD_LOSS,
    METRIC_GRAD_NORM = FIELD_GRAD_NORM,
    METRIC_LR = FIELD_LR,
    METRIC_TOKENS_PER_S = FIELD_TOKENS_PER_S,
    METRIC_PEAK_BYTES = FIELD_PEAK_BYTES,
    METRIC_VAL_LOSS = FIELD_VAL_LOSS,
    METRIC_MFU,
    METRIC_SKIPPED, /* These three have a 1 for each such event. */
    METRIC_RECOVERED,
    METRIC_RESUMED,
    METRICS
} metric_kind;
extern const char *const metric_names[METRICS];

typedef enum event_kind {
    EVENT_SKIPPED,
    EVENT_RECOVERED,
    EVENT_RESUMED,
    EVENT_EVAL,
    EVENT_SAVED,
    EVENT_WARNING,
    EVENT_OTHER,
    EVENT_KINDS
} event_kind;
extern const char *const event_names[EVENT_KINDS];

/* For each kind of event, this many of the first are kept, and as many of the last. */
#define EVENTS_AT_EACH_END 500

typedef struct event {
    int64_t line;
    event_kind kind;
    json_t *record;
} event;

typedef struct rank_record {
    double waited;
    int64_t times_slowest;
    series share; /* the fraction of its time that it waited */
} rank_record;

/* How long each rank has waited for the others, since the number of ranks last changed. */
typedef struct waiting {
    int ranks;
    rank_record *of_rank;
    series mean_share;
    int64_t first_step, lines;
    double seconds, seconds_pending;
} waiting;

/* A rank's peak FLOP/s, as the command line gives it. */
typedef struct given_peak {
    double flops;     /* from --peak-tflops, or 0 */
    olk_hardware gpu; /* from --gpu, if it is `from_data_sheet` */
} given_peak;

typedef struct history {
    json_t *name;                        /* the folder's name */
    json_t *run, *error, *earlier_error; /* each may be NULL */
    bool is_running;
    const char *unit; /* what the run counts: "token", or "sample" if it is not of a language model */
    const char *unreadable[3]; /* the names of those three, if they are there but damaged */
    int64_t damaged_lines, first_damaged_line;

    int64_t step, saved_step; /* the last of each */
    int64_t not_finite;       /* the number of values that are NaN or infinite */
    double time;
    double steps_with_speed, seconds_per_token; /* The second is summed over those steps. */
    series metrics[METRICS], phases[PHASES];
    waiting waits;
    event events[EVENT_KINDS][2 * EVENTS_AT_EACH_END];
    int64_t event_counts[EVENT_KINDS];

    given_peak given;
    double rank_peak, job_peak;
    bool out_of_memory;
} history;

/* Returns a history that the caller frees, or NULL. A folder that holds no run is an OLK_ERROR_ARGUMENT. */
history *history_read(const char *folder, const given_peak *given, olk_error *error);
void history_free(history *run);

/* Returns a string member of an object, which may be NULL, or "" if there is none. */
const char *text_in(const json_t *object, const char *key);
/* Returns a positive count, such as a step, or 0 if there is none. */
int64_t count_in(const json_t *object, const char *key);

#endif
