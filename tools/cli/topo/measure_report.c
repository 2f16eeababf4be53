/* Reports a measurement, as text and as JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli/common/console.h"
#include "tools/cli/topo/measure.h"
#include "util/json.h"
#include "util/values.h"

/* A larger job gets no table, only the range of each kind. */
#define MOST_RANKS_IN_A_TABLE 16

static double percent_below(double share) {
    return 100 * (1 - share);
}

static short_text name_rank(const measurement *taken, int rank) {
    short_text name;
    const char *gpu = taken->members[rank].gpu;
    snprintf(name.text, sizeof name.text, "rank %d%s%.20s", rank, gpu[0] ? " on " : "", gpu);
    return name;
}

static bool add_straggler(json_t *stragglers, const measurement *taken, int rank, const long_text *detail) {
    json_t *straggler = json_pack("{so ss so}", "host", json_from_bytes(taken->members[rank].host), "subject",
                                  name_rank(taken, rank).text, "detail", json_from_bytes(detail->text));
    return json_array_append_new(stragglers, straggler) == 0;
}

static bool add_slow_timing(json_t *stragglers, const measurement *taken, const timing *slow) {
    long_text detail = {""};
    if (slow->second < 0)
        text_append(&detail, "it multiplies at %.1f GFLOP/s", slow->rate / 1e9);
    else
        text_append(&detail, "with %s of %s (%s) it moves %.2f GB/s", name_rank(taken, slow->second).text,
                    taken->members[slow->second].host, slow->link, slow->rate / 1e9);
    text_append(&detail, ", %.0f%% below its peers' %.*f", percent_below(slow->rate / slow->peer_rate),
                slow->second < 0 ? 1 : 2, slow->peer_rate / 1e9);
    return add_straggler(stragglers, taken, slow->first, &detail);
}

static bool add_slow_pairs(json_t *stragglers, const measurement *taken, rank_record *records) {
    bool done = true;
    record_pairs(taken->pairs, taken->pair_count, taken->hosts, records);
    for (int i = 0; done && i < 2 * taken->ranks; i++) {
        if (!is_straggler(&records[i]))
            continue;
        long_text detail = {""};
        text_append(&detail, "%d of its %d pairs %s are slow, on average %.0f%% below their peers",
                    records[i].slow_pairs, records[i].pairs, i % 2 ? "across hosts" : "within its host",
                    percent_below(records[i].slow_shares / records[i].slow_pairs));
        done = add_straggler(stragglers, taken, i / 2, &detail);
    }
    for (const timing *pair = taken->pairs; done && pair < taken->pairs + taken->pair_count; pair++) {
        if (pair->slow && !is_straggler(&records[record_index(taken->hosts, pair->first, pair->second)]) &&
            !is_straggler(&records[record_index(taken->hosts, pair->second, pair->first)]))
            done = add_slow_timing(stragglers, taken, pair);
    }
    return done;
}

json_t *measurement_stragglers(const measurement *taken) {
    json_t *stragglers = json_array();
    rank_record *records = calloc(2 * (size_t)taken->ranks, sizeof *records);
    bool done = stragglers && records;
    for (int i = 0; done && i < taken->ranks; i++)
        if (taken->matmuls[i].slow)
            done = add_slow_timing(stragglers, taken, &taken->matmuls[i]);
    done = done && add_slow_pairs(stragglers, taken, records);
    free(records);
    if (done)
        return stragglers;
    json_decref(stragglers);
    return NULL;
}

static json_t *timing_to_json(const measurement *taken, const timing *each) {
    const measured_rank *member = &taken->members[each->first];
    json_t *peers = each->peer_rate > 0 ? json_from_real(each->peer_rate) : json_null();
    if (each->second >= 0)
        return json_pack("{s[ii] ss so so sb sb}", "ranks", each->first, each->second, "link", each->link,
                         "bytes_per_second", json_from_real(each->rate), "peers", peers, "slow", each->slow,
                         "disturbed", each->disturbed);
    return json_pack(
        "{si so so so so so sb sb}", "rank", each->first, "host", json_from_bytes(member->host), "device",
        json_from_bytes(member->device), "gpu", json_from_bytes(member->gpu[0] ? member->gpu : NULL), "flops",
        json_from_real(each->rate), "peers", peers, "slow", each->slow, "disturbed", each->disturbed);
}

static json_t *timings_to_json(const measurement *taken, const timing *timings, int count) {
    json_t *rows = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(rows, timing_to_json(taken, &timings[i])) != 0) {
            json_decref(rows);
            return NULL;
        }
    return rows;
}

json_t *measurement_to_json(const measurement *taken, json_t *stragglers) {
    return json_pack("{ss sI sI so so sO}", "dtype", olk_dtype_name(taken->dtype), "matmul_side",
                     (json_int_t)taken->matmul_side, "pair_bytes", (json_int_t)taken->pair_bytes, "matmuls",
                     timings_to_json(taken, taken->matmuls, taken->ranks), "pairs",
                     timings_to_json(taken, taken->pairs, taken->pair_count), "slow", stragglers);
}

static void print_ranges(const measurement *taken, const timing *timings, int count) {
    console_result("  %8s %10s %10s %10s  kind", "count", "slowest", "median", "fastest");
    for (int first = 0, peers; first < count; first += peers) {
        const timing *kind = timings + first;
        const measured_rank *member = &taken->members[kind->first];
        peers = count_peers(kind, count - first);
        long_text name = {""};
        text_append(&name, "%s", kind->second < 0 ? member->device : kind->link);
        if (kind->second < 0 && member->threads > 0)
            text_append(&name, ", %s", format_counted(member->threads, "thread").text);
        console_result("  %8d %10.2f %10.2f %10.2f  %s", peers, kind[0].rate / 1e9,
                       (kind[(peers - 1) / 2].rate + kind[peers / 2].rate) / 2e9, kind[peers - 1].rate / 1e9,
                       name.text);
    }
}

static char symbol_of(const timing *each) {
    if (each->slow)
        return '*';
    return each->disturbed ? '?' : ' ';
}

static void append_cell(long_text *row, const timing *timings, int count, int first, int second) {
    for (const timing *each = timings; each < timings + count; each++)
        if ((each->first == first && each->second == second) ||
            (each->first == second && each->second == first)) {
            text_append(row, "%*.*f%c", second < 0 ? 10 : 6, each->rate < 10e9 ? 2 : 1, each->rate / 1e9,
                        symbol_of(each));
            return;
        }
    text_append(row, "%6s ", "-");
}

static void print_table(const measurement *taken) {
    long_text heading = {""};
    text_append(&heading, "  rank   GFLOP/s ");
    for (int rank = 0; rank < taken->ranks; rank++)
        text_append(&heading, "%6d ", rank);
    console_result("\nEach rank's matmul, and its GB/s with each other rank; * is slow\n%s host",
                   heading.text);
    for (int rank = 0; rank < taken->ranks; rank++) {
        long_text row = {""};
        text_append(&row, "  %4d", rank);
        append_cell(&row, taken->matmuls, taken->ranks, rank, -1);
        for (int other = 0; other < taken->ranks; other++)
            append_cell(&row, taken->pairs, taken->pair_count, rank, other);
        console_result("%s %s", row.text, taken->members[rank].host);
    }
}

void measurement_print(const measurement *taken, json_t *stragglers) {
    console_result("\nMatmul of side %s in %s, in GFLOP/s", format_count(taken->matmul_side).text,
                   olk_dtype_name(taken->dtype));
    print_ranges(taken, taken->matmuls, taken->ranks);
    if (taken->pair_count > 0) {
        console_result("\nPairs that swap %s, in GB/s each way", format_size(taken->pair_bytes).text);
        print_ranges(taken, taken->pairs, taken->pair_count);
    }
    if (taken->ranks > 1 && taken->ranks <= MOST_RANKS_IN_A_TABLE)
        print_table(taken);
    console_result("%s", "");
    size_t index;
    json_t *straggler;
    json_array_foreach(stragglers, index, straggler) {
        console_result("slow: %s, %s: %s", json_string_value(json_object_get(straggler, "host")),
                       json_string_value(json_object_get(straggler, "subject")),
                       json_string_value(json_object_get(straggler, "detail")));
    }
    tally matmuls = tally_timings(taken->matmuls, taken->ranks),
          pairs = tally_timings(taken->pairs, taken->pair_count);
    if (matmuls.disturbed + pairs.disturbed > 0)
        console_result("Not judged (?): %s, as other processes took their cores.",
                       format_counted(matmuls.disturbed + pairs.disturbed, "low rate").text);
    else if (matmuls.alone + pairs.alone == taken->ranks + taken->pair_count)
        console_result("No rate has a peer to compare with: start several ranks that are alike.");
    else if (json_array_size(stragglers) == 0)
        console_result("No rate is %.0f%% below its peers.", percent_below(SLOW_SHARE));
}
