#include "tools/cli/bench/kernel_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kernel_row *find_row(const kernel_table *table, const olk_launch_info *launch) {
    for (int i = 0; i < table->count; i++) {
        const olk_launch_info *known = &table->rows[i].sum;
        if (known->phase == launch->phase && strcmp(known->kernel, launch->kernel) == 0 &&
            memcmp(known->sizes, launch->sizes, sizeof known->sizes) == 0 &&
            memcmp(known->transposed, launch->transposed, sizeof known->transposed) == 0)
            return &table->rows[i];
    }
    return NULL;
}

static void add_to(kernel_row *row, const olk_launch_info *more, double launches) {
    row->launches += launches;
    row->sum.seconds += more->seconds;
    row->sum.flops += more->flops;
    row->sum.bytes += more->bytes;
}

void kernel_table_add(const olk_launch_info *launch, void *context) {
    kernel_table *table = context;
    kernel_row *row = find_row(table, launch);
    if (row) {
        add_to(row, launch, 1);
        return;
    }
    kernel_row *rows = realloc(table->rows, (size_t)(table->count + 1) * sizeof *rows);
    table->out_of_memory |= !rows;
    if (rows) {
        table->rows = rows;
        rows[table->count++] = (kernel_row){*launch, 1};
    }
}

void kernel_table_divide(kernel_table *table, double steps) {
    for (int i = 0; i < table->count; i++) {
        kernel_row *row = &table->rows[i];
        row->launches /= steps;
        row->sum.seconds /= steps;
        row->sum.flops /= steps;
        row->sum.bytes /= steps;
    }
}

void kernel_table_extend(kernel_table *table, const kernel_table *smaller, double times) {
    for (int i = 0; i < table->count; i++) {
        kernel_row *row = &table->rows[i];
        const kernel_row none = {0}, *found = find_row(smaller, &row->sum), *before = found ? found : &none;
        olk_launch_info more = {.flops = times * (row->sum.flops - before->sum.flops),
                                .bytes = times * (row->sum.bytes - before->sum.bytes)};
        more.seconds = row->sum.seconds * more.bytes / row->sum.bytes;
        add_to(row, &more, times * (row->launches - before->launches));
    }
}

static int longer_first(const void *left, const void *right) {
    double first = ((const kernel_row *)left)->sum.seconds, second = ((const kernel_row *)right)->sum.seconds;
    return (first < second) - (first > second);
}

void kernel_table_sort(kernel_table *table) {
    if (table->count > 0)
        qsort(table->rows, (size_t)table->count, sizeof *table->rows, longer_first);
}

kernel_row kernel_table_total(const kernel_table *table) {
    kernel_row total = {0};
    for (int i = 0; i < table->count; i++)
        add_to(&total, &table->rows[i].sum, table->rows[i].launches);
    return total;
}

bool kernel_row_is_bound_by_matmul(const kernel_row *row, device_limits limits) {
    return row->sum.flops / limits.flops_per_s > row->sum.bytes / limits.bytes_per_s;
}

double kernel_row_least_seconds(const kernel_row *row, device_limits limits) {
    return fmax(row->sum.flops / limits.flops_per_s, row->sum.bytes / limits.bytes_per_s);
}
