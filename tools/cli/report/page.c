#include "tools/cli/report/page.h"

#include <inttypes.h>
#include <math.h>

#include "tools/cli/command.h"
#include "tools/cli/report/html.h"
#include "util/run_files.h"

#define MAX_SETTINGS 200

static void write_head(FILE *page, const history *run) {
    fputs(REPORT_SIGNATURE
          "script-src 'unsafe-inline'; img-src data:\">\n<link rel=icon href=data:,>\n<title>",
          page);
    html_value(page, run->name);
    fprintf(page, " · Oarlock</title>\n<style>\n%s</style>\n<main>\n", (const char *)page_style);
}

/* Leaves the section open, inside its note. */
static void begin_chart(FILE *page, const history *run, metric_kind kind, const char *title) {
    fprintf(page, "<section%s><h2>%s</h2>", kind == METRIC_LOSS ? " class=wide" : "", title);
    if (isfinite(run->metrics[kind].last) ||
        (kind == METRIC_LOSS && isfinite(run->metrics[METRIC_VAL_LOSS].last)))
        fprintf(page, "<div class=chart data-chart=%s></div>", metric_names[kind]);
    else
        fputs("<p class=absent>No step has recorded this metric.</p>", page);
    fputs("<p class=note>", page);
}

static void write_chart(FILE *page, const history *run, metric_kind kind, const char *title,
                        const char *note) {
    begin_chart(page, run, kind, title);
    fprintf(page, "%s</p></section>\n", note);
}

static void write_speed(FILE *page, const history *run) {
    double flops = number_in(run->run, "flops_per_token");
    begin_chart(page, run, METRIC_TOKENS_PER_S, "Throughput and MFU");
    fprintf(page, "The chart shows %ss per second, over all ranks. ", run->unit);
    if (!(flops > 0)) {
        fputs("This run did not record its model’s FLOPs, so it has no MFU.</p></section>\n", page);
        return;
    }
    fprintf(page, "The model takes %sFLOP per token, not counting activation checkpointing. ",
            format_scaled(flops, " ").text);
    if (run->rank_peak > 0)
        fprintf(page, "Model FLOPs utilization (MFU) is relative to a peak of %sFLOP/s per rank, %s.",
                format_scaled(run->rank_peak, " ").text,
                run->given.flops > 0 ? "as given by --peak-tflops"
                                     : "the data sheet’s dense peak for the run’s dtype");
    else
        fputs(
            "This hardware’s peak is not known; <code>--gpu</code> or <code>--peak-tflops</code> gives one.",
            page);
    fputs("</p></section>\n", page);
}

static void write_charts(FILE *page, const history *run) {
    begin_chart(page, run, METRIC_LOSS, "Loss");
    if (run->metrics[METRIC_LOSS].width > 1)
        fprintf(page,
                "In each chart the line is the mean of %s, and the band reaches their lowest and highest.",
                format_counted(run->metrics[METRIC_LOSS].width, "step").text);
    fputs("</p></section>\n", page);
    write_chart(page, run, METRIC_GRAD_NORM, "Gradient norm", "This is the norm before clipping.");
    write_chart(page, run, METRIC_LR, "Learning rate", "");
    write_speed(page, run);
    write_chart(page, run, METRIC_PEAK_BYTES, "Memory",
                "This is the most tensor memory that any rank has used so far.");
    page_write_phases(page, run);
    page_write_ranks(page, run);
}

static void write_settings(FILE *page, json_t *settings) {
    if (json_object_size(settings) == 0)
        return;
    fputs("<section class=wide><details><summary><h2>Settings</h2></summary><dl class=settings>\n", page);
    const char *key;
    const json_t *value;
    int count = 0;
    json_object_foreach(settings, key, value) {
        if (count == MAX_SETTINGS)
            break;
        count++;
        fputs("<div><dt>", page);
        html_text(page, key);
        fputs("</dt><dd>", page);
        html_value(page, value);
        fputs("</dd></div>\n", page);
    }
    fputs("</dl></details></section>\n", page);
}

static double or_zero(double number) {
    return isfinite(number) ? number : 0;
}

/* The charts' data needs no escaping, since nothing but numbers comes from the run's files. */
static void write_data(FILE *page, const history *run) {
    fprintf(page,
            "<script type=application/json id=data>\n{\"step\":%" PRId64
            ",\"clip\":%g,\"memory_limit\":%" PRId64 ",\"flops_per_token\":%g,\"unit\":\"%s\",\"series\":{",
            run->step, or_zero(number_in(run->run, "clip")), count_in(run->run, "memory_limit"),
            or_zero(number_in(run->run, "flops_per_token")), run->unit);
    for (int i = 0; i < METRICS; i++) {
        fprintf(page, "%s\"%s\":", i > 0 ? "," : "", metric_names[i]);
        series_write(&run->metrics[i], page);
    }
    for (olk_phase phase = 0; phase < PHASES; phase++) {
        fprintf(page, ",\"%s\":", olk_phase_name(phase));
        series_write(&run->phases[phase], page);
    }
    fputs("}}\n</script>\n", page);
}

void page_write(FILE *page, const history *run) {
    write_head(page, run);
    page_write_headline(page, run);
    fputs("<noscript><p class=warning>The charts need JavaScript.</p></noscript><div class=cards>\n", page);
    if (run->step > 0)
        write_charts(page, run);
    else
        fputs("<section class=wide><p class=absent>No step has been recorded.</p></section>\n", page);
    page_write_events(page, run);
    write_settings(page, run->run);
    fprintf(page, "</div><footer>Made by oarlock report %s</footer></main>\n", olk_version());
    write_data(page, run);
    fprintf(page, "<script>\n%s</script>\n</html>\n", (const char *)page_script);
}
