/* A step's launches, added up by kernel and shape. */
#ifndef OLK_TOOLS_CLI_BENCH_KERNEL_TABLE_H
#define OLK_TOOLS_CLI_BENCH_KERNEL_TABLE_H

#include "tools/cli/bench/roofline.h"

typedef struct kernel_row {
    olk_launch_info sum; /* its seconds, FLOPs and bytes are those of all the launches */
    double launches;
} kernel_row;

/* Starts as zeros. The owner frees `rows`. */
typedef struct kernel_table {
    kernel_row *rows;
    int count;
    bool out_of_memory;
} kernel_table;

/* An olk_launch_function, whose context is a table. */
void kernel_table_add(const olk_launch_info *launch, void *context);

/* Turns the sums over some steps into those of one. */
void kernel_table_divide(kernel_table *table, double steps);

/* Adds `times` as much work again as the table has beyond `smaller`, at each row's own speed. */
void kernel_table_extend(kernel_table *table, const kernel_table *smaller, double times);

/* The longest first. */
void kernel_table_sort(kernel_table *table);

/* A row with the whole step's totals. */
kernel_row kernel_table_total(const kernel_table *table);

/* Whether the kernel is compute-bound rather than memory-bound, and its time at the roofline. */
bool kernel_row_is_bound_by_matmul(const kernel_row *row, device_limits limits);
double kernel_row_least_seconds(const kernel_row *row, device_limits limits);

#endif
