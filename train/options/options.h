/* The options of `oarlock train`, which `verify` takes too. */
#ifndef OLK_TOOLS_CLI_TRAIN_OPTIONS_H
#define OLK_TOOLS_CLI_TRAIN_OPTIONS_H

#include "tools/cli/common/option_parser.h"
#include "util/json.h"

/* An option that was not given, and whose default depends on the model, the data or the device (plan.h). */
#define UNSET (-1)

enum {
    LAYOUT_AUTO
};

typedef struct train_options {
    char *model; /* NULL for the built-in one */
    bool from_scratch;
    bool truncate, keep_line_ends;
    int chat_format; /* an index into olk_chat_formats, or UNSET for the model's own */
    path_list data;
    path_list val_data;
    char *chat_date; /* these two are NULL unless given */
    char *cache;
    char *out;

    int64_t steps;
    double epochs; /* stays UNSET if the run is measured in steps */
    int64_t seq_len;
    int64_t batch;
    int64_t micro_batch;
    bool no_shuffle;

    int optimizer; /* olk_optimizer_kind */
    double momentum;
    double weight_decay;
    double clip;
    double lr;
    int schedule; /* olk_schedule_kind */
    int64_t warmup;
    double min_lr;
    double dropout;
    int64_t seed;
    bool deterministic;

    int64_t zero;
    int64_t tp;
    int64_t pp;
    bool recompute;
    int layout; /* LAYOUT_AUTO, or UNSET */
    struct {
        int64_t zero, tp, pp, micro_batch;
    } given; /* those four as the command line has them, or UNSET */

    int device;           /* olk_device_kind */
    char *gpu;            /* NULL unless given */
    int dtype;            /* olk_dtype */
    int export_dtype;     /* olk_dtype */
    int64_t memory_limit; /* these two are 0 until the job has chosen */
    int64_t threads;
    double timeout;

    int64_t eval_every;
    int64_t eval_tokens;
    int progress; /* progress_style */
    char *trace;  /* NULL unless given */

    int64_t save_every; /* stays UNSET if saves go by the clock */
    int64_t keep;
    double max_time; /* 0 for none */
    bool restart;
    bool dry_run;
    bool only_plans; /* set before parsing, by the subcommand that needs no --data */
} train_options;

/* Each value's name on the command line. */
extern const char *const optimizer_names[], *const schedule_names[], *const export_dtype_names[];

#define MOST_EXTRA_OPTIONS 8

/* Fills `options`, which the caller frees whatever the result. `helped` says that the help was printed.
 * A subcommand may add `extras` rows of its own, up to MOST_EXTRA_OPTIONS. */
olk_status train_options_parse(train_options *options, const option *extra, int extras, int count,
                               const char **words, bool *helped, olk_error *error);
/* The same for a subcommand that takes only the options in `names`, which ends in NULL. */
olk_status train_options_parse_some(train_options *options, const char *const *names, const option *extra,
                                    int extras, int count, const char **words, bool *helped,
                                    olk_error *error);
void train_options_free(train_options *options);

/* A new object of the options that all ranks must share, or NULL if memory has run out. */
json_t *train_options_to_json(const train_options *options);

#endif
