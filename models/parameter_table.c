/* Filling and searching a family's tables of parameters. */
#include "models/parameter_table.h"

#include <string.h>

#include "runtime/core/arithmetic.h"

/* Rows of a multiple of this many elements take the fast matmuls. */
#define ALIGNED_ROW 8

static void insert(olk_lm_table *table, int index, const olk_lm_module *modules, int count) {
    if (table->count + count > OLK_LM_MAX_MODULES) {
        olk_error_set(&table->error, OLK_ERROR_INTERNAL,
                      "a block has over %d modules: raise OLK_LM_MAX_MODULES", OLK_LM_MAX_MODULES);
        return;
    }
    olk_lm_module *gap = &table->modules[index];
    memmove(gap + count, gap, (size_t)(table->count - index) * sizeof *gap);
    for (int i = 0; i < count; i++) {
        gap[i] = modules[i];
        gap[i].parts = (int)olk_max_i64(modules[i].parts, 1);
    }
    table->count += count;
}

void olk_lm_declare(olk_lm_table *table, const olk_lm_module *modules, int count) {
    insert(table, table->count, modules, count);
}

void olk_lm_declare_after(olk_lm_table *table, const char *earlier, const olk_lm_module *modules, int count) {
    int index = olk_lm_find_module(table, earlier);
    if (index < 0)
        olk_error_set(&table->error, OLK_ERROR_INTERNAL, "the family has not declared a module %s", earlier);
    else
        insert(table, index + 1, modules, count);
}

void olk_lm_declare_rms_norm(olk_lm_table *table, const char *name, int64_t size) {
    olk_lm_declare(table, &(olk_lm_module){.name = name, .shape = OLK_SHAPE(size), .init = OLK_LM_ONES}, 1);
}

int olk_lm_find_module(const olk_lm_table *table, const char *name) {
    for (int i = 0; i < table->count; i++)
        if (strcmp(table->modules[i].name, name) == 0)
            return i;
    return -1;
}

bool olk_lm_is_column_parallel(const olk_lm_module *module) {
    return module->sharding.placement == OLK_SHARDED && module->sharding.dim == 0;
}

int64_t olk_lm_mlp_unit(int64_t intermediate_size) {
    return intermediate_size % ALIGNED_ROW == 0 ? ALIGNED_ROW : 1;
}
