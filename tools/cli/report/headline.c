/* The top of the page: what the run is, its status, and its main metrics. */
#include <math.h>
#include <time.h>

#include "tools/cli/command.h"
#include "tools/cli/report/html.h"
#include "tools/cli/report/page.h"

static bool has_failed(const history *run) {
    return run->error || run->unreadable[1];
}

static bool is_complete(const history *run) {
    return json_is_true(json_object_get(run->run, "exported"));
}

static const char *state_of(const history *run) {
    if (has_failed(run))
        return "Failed";
    if (is_complete(run))
        return "Complete";
    if (run->is_running)
        return "Running";
    return run->step > 0 && run->saved_step == run->step ? "Stopped" : "Unfinished";
}

static void write_state(FILE *page, const history *run) {
    const char *state = state_of(run);
    fprintf(page, "<p class=standing><span class='state %s'>%s</span>", state, state);
    if (run->step > 0)
        fprintf(page, " step %s", format_count(run->step).text);
    int64_t steps = count_in(run->run, "steps");
    if (run->step > 0 && steps > 0)
        fprintf(page, " of %s", format_count(steps).text);
    if (!is_complete(run) && run->saved_step > 0)
        fprintf(page, ", with a checkpoint of step %s", format_count(run->saved_step).text);
    char when[64];
    time_t seconds = (time_t)fmin(run->time, 1e11);
    struct tm parts;
    if (seconds > 0 && gmtime_r(&seconds, &parts) && strftime(when, sizeof when, "%F %R", &parts))
        fprintf(page, " <span class=quiet>· last step %s UTC</span>", when);
    fputs("</p>\n", page);
}

static void write_subject(FILE *page, const json_t *settings) {
    if (!json_is_object(settings))
        return;
    fputs("<p class=subject><span><bdi>", page);
    html_text(page, text_in(settings, text_in(settings, "model")[0] ? "model" : "family"));
    fputs("</bdi>", page);
    if (count_in(settings, "parameters"))
        fprintf(page, ", %s parameters", format_count(count_in(settings, "parameters")).text);
    if (count_in(settings, "ranks")) {
        fprintf(page, "</span><span>%s on <bdi>", format_counted(count_in(settings, "ranks"), "rank").text);
        html_text(page, text_in(settings, text_in(settings, "device_name")[0] ? "device_name" : "device"));
        fputs("</bdi>, ", page);
        html_text(page, text_in(settings, "dtype"));
    }
    if (count_in(settings, "ranks") > 1 && count_in(settings, "tp"))
        fprintf(page, "</span><span>ZeRO %s, TP %s, PP %s", format_count(count_in(settings, "zero")).text,
                format_count(count_in(settings, "tp")).text, format_count(count_in(settings, "pp")).text);
    int64_t batch = count_in(settings, "batch"), seq_len = count_in(settings, "seq_len");
    if (batch > 0)
        fprintf(page, "</span><span>global batch size %s", format_count(batch).text);
    if (seq_len > 0)
        fprintf(page, ", sequence length %s", format_count(seq_len).text);
    fputs("</span></p>\n", page);
}

static void write_warnings(FILE *page, const history *run) {
    for (int i = 0; i < COUNT_OF(run->unreadable); i++)
        if (run->unreadable[i])
            fprintf(page, "<p class=warning>%s is there, but could not be read.</p>\n", run->unreadable[i]);
    if (run->damaged_lines > 0)
        fprintf(page,
                "<p class=warning>The report leaves out %s of metrics.jsonl that could not be read, the "
                "first being line "
                "%s.</p>\n",
                format_counted(run->damaged_lines, "line").text, format_count(run->first_damaged_line).text);
    if (run->not_finite > 0)
        fprintf(page, "<p class=warning>The charts leave out what is not finite: %s.</p>\n",
                format_counted(run->not_finite, "value").text);
}

#define TILE(page, label, value, remark, ...)                                                                \
    fprintf(page, "<div><dt>" label "</dt><dd>" value "</dd><dd class=quiet>" remark "</dd></div>\n",        \
            __VA_ARGS__)

static void write_speed_tiles(FILE *page, const history *run) {
    if (run->steps_with_speed == 0)
        return;
    double speed = run->steps_with_speed / run->seconds_per_token;
    double flops = speed * number_in(run->run, "flops_per_token");
    bin mfu = series_summary(&run->metrics[METRIC_MFU]);
    TILE(page, "Throughput", "%s", "%ss/s, all ranks", format_scaled(speed, "").text, run->unit);
    if (mfu.count > 0)
        TILE(page, "MFU", "%s", "%sFLOP/s", format_percent(mfu.mean).text, format_scaled(flops, " ").text);
    else if (isfinite(flops))
        TILE(page, "Model FLOP/s", "%s", "%s", format_scaled(flops, "").text, "peak not known");
}

static void write_tiles(FILE *page, const history *run) {
    const series *metrics = run->metrics;
    fputs("<dl class=tiles>\n", page);
    if (isfinite(metrics[METRIC_LOSS].last))
        TILE(page, "Loss", "%.4g", "lowest %.4g", metrics[METRIC_LOSS].last,
             series_summary(&metrics[METRIC_LOSS]).min);
    bin validations = series_summary(&metrics[METRIC_VAL_LOSS]);
    if (validations.count > 0)
        TILE(page, "Validation loss", "%.4g", "lowest %.4g, at step %s", metrics[METRIC_VAL_LOSS].last,
             validations.min, format_count(validations.min_step).text);
    write_speed_tiles(page, run);
    double peak = series_summary(&metrics[METRIC_PEAK_BYTES]).max, seconds = 0;
    int64_t limit = count_in(run->run, "memory_limit"), steps = series_summary(&run->phases[0]).count;
    char remark[64] = "the most";
    if (limit > 0)
        snprintf(remark, sizeof remark, "of %s", format_size(limit).text);
    if (peak > 0)
        TILE(page, "Peak memory", "%s", "%s per rank", format_size((int64_t)fmin(peak, 0x1p62)).text, remark);
    for (int phase = 0; phase < PHASES; phase++)
        seconds += series_summary(&run->phases[phase]).mean;
    if (steps > 0)
        TILE(page, "Time", "%s", "%s per step", format_seconds(seconds * (double)steps).text,
             format_seconds(seconds).text);
    fputs("</dl>\n", page);
}

void page_write_headline(FILE *page, const history *run) {
    fputs("<header><p class=brand>Oarlock run</p><h1>", page);
    html_value(page, run->name);
    fputs("</h1>\n", page);
    write_subject(page, run->run);
    write_state(page, run);
    fputs("</header>\n", page);
    if (json_is_object(run->error)) {
        fputs("<section class=failure><h2>The error that ended it</h2>", page);
        page_write_error(page, run->error);
        fputs("</section>\n", page);
    }
    write_warnings(page, run);
    write_tiles(page, run);
}
