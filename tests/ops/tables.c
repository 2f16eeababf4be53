/* Lists the tables of test cases. */
#include "tests/ops/op_case.h"

extern const op_table layer_table, maths_table, gather_table, image_table;
extern const pytorch_table pytorch_views, pytorch_maths, pytorch_gathers, pytorch_images, pytorch_losses;

const op_table *const op_tables[] = {&layer_table, &gather_table, &image_table, &maths_table, NULL};

const pytorch_table *const pytorch_tables[] = {&pytorch_views,  &pytorch_maths,  &pytorch_gathers,
                                               &pytorch_images, &pytorch_losses, NULL};

int case_number(const op_case *params) {
    int number = 0;
    for (const op_table *const *table = op_tables; *table; table++)
        for (int i = 0; i < (*table)->count; i++, number++)
            if (params == &(*table)->cases[i])
                return number;
    return -1;
}
