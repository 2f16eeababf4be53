/* All that a run's folder says of it, in memory that does not grow with its steps. */
#ifndef OLK_TOOLS_CLI_REPORT_HISTORY_H
#define OLK_TOOLS_CLI_REPORT_HISTORY_H

#include "tools/cli/report/metrics_reader.h"
#include "tools/cli/report/series.h"
#include "util/json.h"

typedef enum figure_kind {
    FIGURE_LOSS = FIELD_LOSS,
    FIGURE_GRAD_NORM = FIELD_GRAD_NORM,
    FIGURE_LR = FIELD_LR,
    FIGURE_TOKENS_PER_S = FIELD_TOKENS_PER_S,
    FIGURE_PEAK_BYTES = FIELD_PEAK_BYTES,
    FIGURE_VAL_LOSS = FIELD_VAL_LOSS,
    FIGURE_UTILISATION,
    FIGURE_SKIPPED, /* these three have a 1 for each such event */
    FIGURE_RECOVERED,
    FIGURE_RESUMED,
    FIGURES
} figure_kind;
extern const char *const figure_names[FIGURES];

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

/* Of each kind, the first this many events are kept, and the last as many. */
#define EVENTS_AT_EACH_END 500

typedef struct event {
    int64_t line;
    event_kind kind;
    json_t *record;
} event;

typedef struct rank_record {
    double waited;
    int64_t times_slowest;
    series share; /* of its time that it waited */
} rank_record;

/* Since the number of ranks last changed. */
typedef struct waiting {
    int ranks;
    rank_record *of_rank;
    series mean_share;
    int64_t first_step, lines;
    double seconds, seconds_pending;
} waiting;

/* What the command line says of a rank's peak. */
typedef struct given_peak {
    double flops;     /* a second, or 0 */
    olk_hardware gpu; /* only initialised, unless it is `from_data_sheet` */
} given_peak;

typedef struct history {
    json_t *name;                        /* the folder's own */
    json_t *run, *error, *earlier_error; /* each may be NULL */
    bool is_running;
    const char *unreadable[3]; /* the names of those three, if they are there but damaged */
    int64_t damaged_lines, first_damaged_line;

    int64_t step, saved_step; /* the last of each */
    int64_t not_finite;       /* figures */
    double time;
    double steps_with_speed, seconds_a_token; /* the second is a sum over the first */
    series figures[FIGURES], phases[PHASES];
    waiting waits;
    event events[EVENT_KINDS][2 * EVENTS_AT_EACH_END];
    int64_t event_counts[EVENT_KINDS];

    given_peak given;
    double rank_peak, job_peak;
    bool out_of_memory;
} history;

/* Returns a history that the caller frees, or NULL. A folder that is no run's is an OLK_ERROR_ARGUMENT. */
history *history_read(const char *folder, const given_peak *given, olk_error *error);
void history_free(history *run);

/* A member of an object, which may be NULL: "" if it is no string. */
const char *text_in(const json_t *object, const char *key);
/* The same for a step or another count; 0 if there is none. */
int64_t count_in(const json_t *object, const char *key);

#endif
