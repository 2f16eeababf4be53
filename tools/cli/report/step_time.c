/* The sections on where a step's time goes, and on stragglers: the ranks that the others wait for. */
#include <math.h>
#include <stdlib.h>

#include "tools/cli/report/html.h"
#include "tools/cli/report/page.h"

/* Ranks whose waiting differs by less than this fraction of a step count as even. */
#define NOTABLE_SHARE 0.05
#define MAX_RANKS_SHOWN 16
#define MAX_RANKS_NAMED 4

void page_write_phases(FILE *page, const history *run) {
    double means[PHASES], total = 0;
    for (int phase = 0; phase < PHASES; phase++) {
        means[phase] = series_summary(&run->phases[phase]).mean;
        total += means[phase];
    }
    fputs("<section class=wide><h2>Where a step’s time goes</h2>", page);
    if (!(total > 0)) {
        fputs("<p class=absent>No step of this run has recorded its times.</p></section>\n", page);
        return;
    }
    fputs("<div class=beside><table class=phases>", page);
    /* "Other" comes last. */
    for (int i = 1; i <= PHASES; i++) {
        const char *name = olk_phase_name(i % PHASES);
        double mean = means[i % PHASES];
        if (mean > 0)
            fprintf(page, "<tr data-phase=%s><th><i style='background:var(--%s)'></i>%s<td>%s<td>%s", name,
                    name, name, format_seconds(mean).text, format_percent(mean / total).text);
    }
    fprintf(page,
            "<tr class=total><th>a step<td>%s<td></table><div class=chart data-chart=phases></div></div>"
            "<p class=note>Times are means over ranks. Waiting is time spent on other ranks, and on "
            "communication "
            "that does not overlap with computation.</p></section>\n",
            format_seconds(total).text);
}

static int by_waiting(const void *a, const void *b, void *of_rank) {
    int first = *(const int *)a, second = *(const int *)b;
    double difference = ((rank_record *)of_rank)[first].waited - ((rank_record *)of_rank)[second].waited;
    if (difference == 0)
        return first - second;
    return difference < 0 ? -1 : 1;
}

/* run.json describes only the latest job. */
static void write_host_and_stage(FILE *page, const history *run, int rank) {
    const json_t *hosts = json_object_get(run->run, "hosts");
    int64_t ranks = run->waits.ranks, stages = count_in(run->run, "pp");
    if (count_in(run->run, "ranks") != ranks)
        return;
    fputs(" <span class=quiet><bdi>", page);
    if (json_array_get(hosts, (size_t)rank))
        html_value(page, json_array_get(hosts, (size_t)rank));
    fputs("</bdi>", page);
    if (stages > 1 && stages <= ranks)
        fprintf(page, " stage %d", (int)(rank * stages / ranks));
    fputs("</span>", page);
}

static double share_of(const waiting *waits, int rank) {
    return waits->of_rank[rank].waited / waits->seconds;
}

/* Counts the stragglers, which are the ranks at the start of `order` that wait about as little as the
 * slowest. */
static int count_stragglers(const waiting *waits, const int *order, double *others_share) {
    double least = share_of(waits, order[0]), most = share_of(waits, order[waits->ranks - 1]);
    int slow = 1;
    while (slow < waits->ranks - 1 && share_of(waits, order[slow]) < least + (most - least) / 4)
        slow++;
    *others_share = 0;
    for (int i = slow; i < waits->ranks; i++)
        *others_share += share_of(waits, order[i]) / (waits->ranks - slow);
    return *others_share - least >= NOTABLE_SHARE ? slow : 0;
}

static int write_verdict(FILE *page, const history *run, const int *order) {
    const waiting *waits = &run->waits;
    double others_share, least = share_of(waits, order[0]);
    int slow = count_stragglers(waits, order, &others_share);
    fputs("<p class=verdict><strong>", page);
    if (slow == 0) {
        fprintf(page,
                "No rank holds the others up over the run.</strong> They wait for %s to %s of the time.</p>",
                format_percent(least).text, format_percent(share_of(waits, order[waits->ranks - 1])).text);
        return 0;
    }
    fprintf(page, "The others wait for rank%s %d", slow > 1 ? "s" : "", order[0]);
    for (int i = 1; i < slow && i < MAX_RANKS_NAMED; i++)
        fprintf(page, "%s%d", i == slow - 1 ? " and " : ", ", order[i]);
    if (slow > MAX_RANKS_NAMED)
        fprintf(page, " and %d more", slow - MAX_RANKS_NAMED);
    fprintf(page,
            ".</strong> Rank %d waits for %s of the time and they for %s. It was the slowest in %s of the "
            "steps.</p>",
            order[0], format_percent(least).text, format_percent(others_share).text,
            format_percent((double)waits->of_rank[order[0]].times_slowest / (double)waits->lines).text);
    return slow;
}

static void write_rank(FILE *page, const history *run, int rank, bool is_slow, double most) {
    double share = share_of(&run->waits, rank), length = most > 0 ? fmax(0, 100 * share / most) : 0;
    fprintf(page, "<tr%s><th>rank %d", is_slow ? " class=slow" : "", rank);
    write_host_and_stage(page, run, rank);
    fprintf(page, "<td>%s<td class=bar><i style='width:%.1f%%'></i><td class=strip data-shares='",
            format_percent(share).text, length);
    series_write(&run->waits.of_rank[rank].share, page);
    fputs("'>\n", page);
}

static void write_rank_table(FILE *page, const history *run, const int *order) {
    const waiting *waits = &run->waits;
    int slow = write_verdict(page, run, order), last = waits->ranks - 1;
    fputs("<table class=ranks data-shares='", page);
    series_write(&waits->mean_share, page);
    fprintf(page, "'><tr><th><th colspan=2>Time waiting<th class=strip>Holding others up, steps %s to %s\n",
            format_count(waits->first_step).text,
            format_count(series_summary(&waits->mean_share).last_step).text);
    for (int i = 0; i <= last; i++) {
        if (i < MAX_RANKS_SHOWN - 1 || i == last)
            write_rank(page, run, order[i], i < slow, share_of(waits, order[last]));
        else if (i == last - 1)
            fprintf(page, "<tr><td colspan=4 class='quiet gap'>%s between these\n",
                    format_counted(waits->ranks - MAX_RANKS_SHOWN, "rank").text);
    }
    fputs("</table><p class=note>The rank that waits least is the one that the others wait for. A strip is "
          "coloured where its rank waited less than the mean.</p>",
          page);
}

void page_write_ranks(FILE *page, const history *run) {
    const waiting *waits = &run->waits;
    fputs("<section class=wide><h2>Stragglers: which rank the others wait for</h2>", page);
    int *order = waits->lines > 0 ? calloc((size_t)waits->ranks, sizeof *order) : NULL;
    if (order) {
        for (int rank = 0; rank < waits->ranks; rank++)
            order[rank] = rank;
        qsort_r(order, (size_t)waits->ranks, sizeof *order, by_waiting, waits->of_rank);
        write_rank_table(page, run, order);
    } else {
        fprintf(page, "<p class=absent>%s</p>",
                count_in(run->run, "ranks") == 1 ? "The job has only one rank."
                                                 : "No step of this run has recorded its ranks’ waiting.");
    }
    fputs("</section>\n", page);
    free(order);
}
