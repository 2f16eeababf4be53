#include "tools/cli/report/history.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/fs/path.h"
#include "util/gpu.h"
#include "util/run_files.h"

/* A chart has about this many pixels. */
#define CHART_BINS 1024
#define RANK_BINS 96

const char *const metric_names[METRICS] = {"loss",     "grad_norm", "lr",      "tokens_per_s", "peak_bytes",
                                           "val_loss", "mfu",       "skipped", "recovered",    "resumed"};
const char *const event_names[EVENT_KINDS] = {"skipped", "recovered", "resumed", "eval",
                                              "saved",   "warning",   "other"};

const char *text_in(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static int64_t as_count(double number) {
    return number > 0 && number < 0x1p53 ? (int64_t)number : 0;
}

int64_t count_in(const json_t *object, const char *key) {
    return as_count(number_in(object, key));
}

static void forget_ranks(waiting *waits) {
    for (int rank = 0; rank < waits->ranks; rank++)
        series_free(&waits->of_rank[rank].share);
    series_free(&waits->mean_share);
    free(waits->of_rank);
    *waits = (waiting){.seconds_pending = waits->seconds_pending};
}

static bool begin_ranks(waiting *waits, int ranks, int64_t step) {
    forget_ranks(waits);
    waits->first_step = step;
    waits->of_rank = calloc((size_t)ranks, sizeof *waits->of_rank);
    while (waits->of_rank && waits->ranks < ranks &&
           series_create(&waits->of_rank[waits->ranks].share, RANK_BINS))
        waits->ranks++;
    return waits->ranks == ranks && series_create(&waits->mean_share, RANK_BINS);
}

static void add_waiting(history *run, int64_t step, const double *waited, int ranks) {
    waiting *waits = &run->waits;
    if (ranks < 2 || !(waits->seconds_pending > 0))
        return;
    if (ranks != waits->ranks && !begin_ranks(waits, ranks, step)) {
        run->out_of_memory = true;
        return;
    }
    int slowest = 0;
    double sum = 0, least = INFINITY;
    for (int rank = 0; rank < waits->ranks; rank++) {
        double seconds = waited[rank];
        waits->of_rank[rank].waited += seconds;
        series_add(&waits->of_rank[rank].share, step, seconds / waits->seconds_pending);
        sum += seconds;
        if (seconds < least)
            slowest = rank;
        least = fmin(least, seconds);
    }
    series_add(&waits->mean_share, step, sum / waits->ranks / waits->seconds_pending);
    waits->of_rank[slowest].times_slowest++;
    waits->lines++;
    waits->seconds += waits->seconds_pending;
    waits->seconds_pending = 0;
}

/* Ranks do not count their waiting while they evaluate or save. */
static void add_phases(history *run, int64_t step, const double *seconds) {
    for (olk_phase phase = 0; phase < PHASES; phase++) {
        double spent = fmax(0, seconds[phase]);
        series_add(&run->phases[phase], step, spent);
        if (phase != OLK_PHASE_EVALUATING && phase != OLK_PHASE_SAVING)
            run->waits.seconds_pending += spent;
    }
}

/* The peak FLOP/s of a rank comes from the command line, or else from the run's records, or else from the
 * data sheet of its device. */
static double peak_of(const history *run, const json_t *hardware) {
    if (run->given.flops > 0)
        return run->given.flops;
    olk_hardware gpu = run->given.gpu;
    if (!gpu.from_data_sheet && number_in(hardware, "peak_flops") > 0)
        return number_in(hardware, "peak_flops");
    if (!gpu.from_data_sheet)
        olk_hardware_named(text_in(hardware, "device_name"), &gpu, NULL);
    return gpu_peak_flops(&gpu, strcmp(text_in(hardware, "dtype"), "bf16") == 0 ? OLK_BF16 : OLK_F32);
}

static void set_hardware(history *run, const json_t *hardware) {
    run->rank_peak = peak_of(run, hardware);
    run->job_peak = run->rank_peak * (double)count_in(hardware, "ranks");
    run->waits.seconds_pending = 0;
    if (count_in(hardware, "ranks") != run->waits.ranks)
        forget_ranks(&run->waits);
}

static void add_step(history *run, int64_t step, const metrics_line *line) {
    if (line->record)
        set_hardware(run, json_object_get(line->record, "hardware"));
    double speed = line->fields[FIELD_TOKENS_PER_S];
    if (speed > 0) {
        run->steps_with_speed++;
        run->seconds_per_token += 1 / speed;
    }
    if (run->job_peak > 0)
        series_add(&run->metrics[METRIC_MFU], step,
                   speed * number_in(run->run, "flops_per_token") / run->job_peak);
    run->time = fmax(run->time, line->fields[FIELD_TIME]);
    if (line->has_seconds)
        add_phases(run, step, line->seconds);
    add_waiting(run, step, line->waited, line->ranks);
}

static void add_event(history *run, int64_t step, const metrics_line *line) {
    event_kind kind = 0;
    while (kind < EVENT_OTHER && strcmp(text_in(line->record, "event"), event_names[kind]) != 0)
        kind++;
    int64_t count = run->event_counts[kind]++;
    /* The second half of the array is a ring of the latest events. */
    int64_t index = count < EVENTS_AT_EACH_END ? count : EVENTS_AT_EACH_END + count % EVENTS_AT_EACH_END;
    event *slot = &run->events[kind][index];
    json_decref(slot->record);
    *slot = (event){.line = line->number, .kind = kind, .record = json_incref(line->record)};
    if (kind == EVENT_SAVED || kind == EVENT_RESUMED)
        run->saved_step = step;
    if (step > 0 && kind <= EVENT_RESUMED)
        series_add(&run->metrics[METRIC_SKIPPED + kind], step, 1);
}

static void add_damaged_line(history *run, const metrics_line *line) {
    if (run->damaged_lines == 0)
        run->first_damaged_line = line->number;
    run->damaged_lines++;
}

static void add_line(void *context, const metrics_line *line) {
    history *run = context;
    if (run->out_of_memory)
        return;
    int64_t step = as_count(line->fields[FIELD_STEP]);
    run->step = olk_max_i64(run->step, step);
    /* Only a validation comes before the first step. */
    for (line_field field = step > 0 ? 0 : FIELD_VAL_LOSS; field <= FIELD_VAL_LOSS; field++) {
        if (line->has[field] && isnan(line->fields[field]))
            run->not_finite++;
        series_add(&run->metrics[field], step, line->fields[field]);
    }
    if (json_object_get(line->record, "event"))
        add_event(run, step, line);
    else if (step > 0)
        add_step(run, step, line);
    else
        add_damaged_line(run, line);
}

/* Reads run.json and the error files, and returns whether any of them exists. */
static bool read_documents(history *run, const char *folder) {
    static const char *const names[] = {RUN_FILE, ERROR_FILE, EARLIER_ERROR_FILE};
    json_t **documents[] = {&run->run, &run->error, &run->earlier_error};
    bool found = false;
    for (int i = 0; i < COUNT_OF(names); i++) {
        olk_path name = olk_path_in(folder, "%s", names[i]);
        if (!olk_path_exists(name.text))
            continue;
        found = true;
        *documents[i] = json_load_file(name.text, LENIENT_JSON, NULL);
        run->unreadable[i] = json_is_object(*documents[i]) ? NULL : names[i];
    }
    return found;
}

static olk_status read_folder(history *run, const char *folder, olk_error *error) {
    olk_path metrics = olk_path_in(folder, METRICS_FILE), resolved;
    if (!realpath(folder, resolved.text)) {
        olk_error_from_errno(error, "find", folder);
        error->kind = OLK_ERROR_ARGUMENT;
        return error->kind;
    }
    run->name = json_from_bytes(basename(resolved.text));
    /* This is checked first, so that a run that ends meanwhile is not mistaken for one that was killed. */
    run->is_running = folder_is_locked(folder);
    bool has_documents = read_documents(run, folder);
    run->unit = json_is_null(json_object_get(run->run, "seq_len")) ? "sample" : "token";
    set_hardware(run, run->run);
    if (olk_path_exists(metrics.text))
        return metrics_read(metrics.text, add_line, run, error);
    if (has_documents)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.900s has no " METRICS_FILE ", " RUN_FILE " or " ERROR_FILE
                         ": name the folder that was train's --out",
                         folder);
}

static bool create_series(history *run) {
    for (int i = 0; i < METRICS; i++)
        if (!series_create(&run->metrics[i], CHART_BINS))
            return false;
    for (int i = 0; i < PHASES; i++)
        if (!series_create(&run->phases[i], CHART_BINS))
            return false;
    return true;
}

static olk_status report_no_memory(olk_error *error) {
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the report");
}

static olk_status fill_history(history *run, const char *folder, const given_peak *given, olk_error *error) {
    if (!run || !create_series(run))
        return report_no_memory(error);
    run->given = *given;
    olk_status status = read_folder(run, folder, error);
    if (status == OLK_OK && (run->out_of_memory || !run->name))
        return report_no_memory(error);
    return status;
}

history *history_read(const char *folder, const given_peak *given, olk_error *error) {
    history *run = calloc(1, sizeof *run);
    if (fill_history(run, folder, given, error) == OLK_OK)
        return run;
    history_free(run);
    return NULL;
}

void history_free(history *run) {
    if (!run)
        return;
    for (int i = 0; i < METRICS; i++)
        series_free(&run->metrics[i]);
    for (int i = 0; i < PHASES; i++)
        series_free(&run->phases[i]);
    for (int kind = 0; kind < EVENT_KINDS; kind++)
        for (int i = 0; i < 2 * EVENTS_AT_EACH_END; i++)
            json_decref(run->events[kind][i].record);
    forget_ranks(&run->waits);
    json_decref(run->name);
    json_decref(run->run);
    json_decref(run->error);
    json_decref(run->earlier_error);
    free(run);
}
