/* The page's list of events and errors. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/report/html.h"
#include "tools/cli/report/page.h"

static const char *const titles[EVENT_KINDS] = {"Skipped", "Recovered", "Resumed", "Validated",
                                                "Saved",   "Warning",   "Other"};

static void write_member(FILE *page, const json_t *object, const char *before, const char *key,
                         const char *after) {
    if (!text_in(object, key)[0] && !(number_in(object, key) >= 0))
        return;
    fprintf(page, "%s<bdi>", before);
    html_value(page, json_object_get(object, key));
    fprintf(page, "</bdi>%s", after);
}

void page_write_error(FILE *page, const json_t *error) {
    fputs("<p>", page);
    write_member(page, error, "<strong>", "kind", "</strong>");
    write_member(page, error, " on rank ", "rank", "");
    write_member(page, error, " (", "host", ")");
    if (count_in(error, "step"))
        write_member(page, error, ", step ", "step", "");
    write_member(page, error, ", in <code>", "op", "</code>");
    write_member(page, error, " at ", "file", "");
    if (count_in(error, "line"))
        write_member(page, error, ":", "line", "");
    if (count_in(error, "attempts") > 1)
        write_member(page, error, ", after ", "attempts", " attempts");
    write_member(page, error, "; the micro-batch is now ", "micro_batch", "");
    write_member(page, error, "</p><pre>", "message", "</pre>");
}

static void write_warning(FILE *page, const json_t *record) {
    write_member(page, record, "rank ", "rank", "");
    if (count_in(record, "ranks") > 1)
        fprintf(page, " and %s", format_counted(count_in(record, "ranks") - 1, "other").text);
    write_member(page, record, ": ", "message", "");
}

static void write_details(FILE *page, const history *run, const event *one) {
    const json_t *record = one->record;
    const char *reason = text_in(record, "reason");
    if (one->kind == EVENT_RECOVERED)
        page_write_error(page, record);
    else if (one->kind == EVENT_WARNING)
        write_warning(page, record);
    else if (one->kind == EVENT_EVAL && isfinite(number_in(record, "val_loss")))
        fprintf(page, "loss %.4f over %s", number_in(record, "val_loss"),
                format_counted(count_in(record, "tokens"), run->unit).text);
    else if (one->kind == EVENT_EVAL)
        fputs("the loss was not finite", page);
    else if (one->kind == EVENT_SAVED || one->kind == EVENT_RESUMED)
        fprintf(page, "%scheckpoints/step-%lld", one->kind == EVENT_RESUMED ? "from " : "",
                (long long)count_in(record, "step"));
    else if (one->kind == EVENT_SKIPPED && strcmp(reason, "non_finite") == 0)
        fputs("the loss or a gradient was not finite", page);
    else if (one->kind == EVENT_SKIPPED && strcmp(reason, "no_targets") == 0)
        fputs("the batch had no targets to train on", page);
    else
        html_value(page, record);
}

static void begin_row(FILE *page, const char *kind, const char *title, const json_t *record) {
    fprintf(page, "<tr class=%s><td>%s<th><i></i>%s<td>", kind, format_count(count_in(record, "step")).text,
            title);
}

static void write_error_row(FILE *page, const char *title, const json_t *error) {
    if (!json_is_object(error))
        return;
    begin_row(page, "error", title, error);
    page_write_error(page, error);
    fputc('\n', page);
}

static int by_line(const void *a, const void *b) {
    const event *first = *(const event *const *)a, *second = *(const event *const *)b;
    return (first->line > second->line) - (first->line < second->line);
}

static void write_rows(FILE *page, const history *run) {
    const event *kept[EVENT_KINDS * 2 * EVENTS_AT_EACH_END];
    size_t count = 0;
    for (int kind = 0; kind < EVENT_KINDS; kind++)
        for (int i = 0; i < 2 * EVENTS_AT_EACH_END && run->events[kind][i].record; i++)
            kept[count++] = &run->events[kind][i];
    qsort(kept, count, sizeof *kept, by_line);
    write_error_row(page, "Failed", run->error);
    write_error_row(page, "Failed earlier", run->earlier_error);
    for (int i = (int)count - 1; i >= 0; i--) {
        begin_row(page, event_names[kept[i]->kind], titles[kept[i]->kind], kept[i]->record);
        write_details(page, run, kept[i]);
        fputc('\n', page);
    }
}

void page_write_events(FILE *page, const history *run) {
    bool any = run->error || run->earlier_error;
    fputs("<section class=wide id=events><h2>Events and errors</h2><p class=filters>", page);
    for (int kind = 0; kind < EVENT_KINDS; kind++) {
        if (run->event_counts[kind] == 0)
            continue;
        any = true;
        fprintf(page, "<label><input type=checkbox checked value=%s>%s <span class=quiet>%s</span></label>",
                event_names[kind], titles[kind], format_count(run->event_counts[kind]).text);
    }
    if (!any) {
        fputs("</p><p class=absent>There have been none.</p></section>\n", page);
        return;
    }
    fputs("</p><div class=scrolls tabindex=0><table class=events><thead><tr><th>Step<th>Event<th>Newest "
          "first<tbody>\n",
          page);
    write_rows(page, run);
    fputs("</table></div>", page);
    for (int kind = 0; kind < EVENT_KINDS; kind++)
        if (run->event_counts[kind] > 2 * EVENTS_AT_EACH_END)
            fprintf(page,
                    "<p class=note>%s: the first and last %d are listed, and metrics.jsonl has the %s "
                    "between.</p>",
                    titles[kind], EVENTS_AT_EACH_END,
                    format_count(run->event_counts[kind] - 2 * EVENTS_AT_EACH_END).text);
    fputs("</section>\n", page);
}
