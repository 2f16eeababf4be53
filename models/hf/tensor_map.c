/* Deriving the tensor map from a family's tables, and walking a tensor in slices. */
#include "models/hf/tensor_map.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

/* The block whose tensors are being added. */
typedef struct map_builder {
    olk_lm_tensor_map *map;
    const olk_lm_table *table;
    int block;
    char prefix[OLK_LM_NAME_SIZE]; /* of its tensors' names */
} map_builder;

static void add_tensor(const map_builder *builder, olk_lm_tensor tensor) {
    const olk_lm_module *module = &builder->table->modules[tensor.module];
    snprintf(tensor.name, sizeof tensor.name, "%.40s%.40s.%s", builder->prefix, module->name,
             tensor.is_bias ? "bias" : "weight");
    tensor.block = builder->block;
    tensor.parts = module->parts;
    tensor.rows = module->shape.size[0];
    builder->map->tensors[builder->map->count++] = tensor;
}

static void add_module(const map_builder *builder, int index) {
    const olk_lm_module *module = &builder->table->modules[index];
    int64_t columns = module->shape.dims == 2 ? module->shape.size[1] : 0;
    add_tensor(builder,
               (olk_lm_tensor){.module = index, .columns = columns, .transposed = module->transposed});
    if (module->bias)
        add_tensor(builder, (olk_lm_tensor){.module = index, .is_bias = true});
}

/* Adds the table's modules from index `first` on, in the order that olk_lm_naming describes. */
static void add_modules(const map_builder *builder, int first, const olk_lm_naming *naming) {
    const olk_lm_table *table = builder->table;
    bool added[OLK_LM_MAX_MODULES] = {false};
    for (const char *const *pattern = naming->stored_first; pattern && *pattern; pattern++) {
        for (int i = first; i < table->count; i++) {
            if (!added[i] && fnmatch(*pattern, table->modules[i].name, 0) == 0) {
                add_module(builder, i);
                added[i] = true;
            }
        }
    }
    for (int i = first; i < table->count; i++)
        if (!added[i])
            add_module(builder, i);
}

olk_status olk_lm_tensor_map_make(const olk_lm_config *config, const olk_lm_tables *tables,
                                  olk_lm_tensor_map *map, olk_error *error) {
    const olk_lm_naming *naming = config->family->naming;
    int64_t modules = tables->embedding.count + config->layers * tables->layer.count + tables->head.count;
    map->tensors = calloc(2 * modules, sizeof *map->tensors); /* Each has a weight and perhaps a bias. */
    if (!map->tensors)
        return olk_error_no_host_memory(error);

    add_modules(&(map_builder){.map = map, .table = &tables->embedding}, 0, naming);
    for (int layer = 0; layer < config->layers; layer++) {
        map_builder builder = {.map = map, .table = &tables->layer, .block = layer + 1};
        snprintf(builder.prefix, sizeof builder.prefix, "%s%d.", naming->layer_prefix, layer);
        add_modules(&builder, 0, naming);
    }
    /* The output layer is first in its table, but is stored after the final norm. */
    map_builder head = {.map = map, .table = &tables->head, .block = (int)config->layers + 1};
    add_modules(&head, 1, naming);
    if (!config->tied)
        add_module(&head, 0);
    return OLK_OK;
}

olk_lm_name olk_lm_parameter_name(const olk_lm_tensor *tensor, int part) {
    static const char *const endings[] = {".q", ".k", ".v"};
    olk_lm_name name;
    snprintf(name.text, sizeof name.text, "%s%s", tensor->name, tensor->parts > 1 ? endings[part] : "");
    return name;
}

olk_shape olk_lm_parameter_shape(const olk_lm_tensor *tensor) {
    return tensor->columns ? OLK_SHAPE(tensor->rows, tensor->columns) : OLK_SHAPE(tensor->rows);
}

olk_shape olk_lm_stored_shape(const olk_lm_tensor *tensor) {
    olk_shape shape = olk_lm_parameter_shape(tensor);
    shape.size[0] *= tensor->parts;
    return tensor->transposed ? OLK_SHAPE(shape.size[1], shape.size[0]) : shape;
}

int64_t olk_lm_parameter_elements(const olk_lm_tensor *tensor) {
    return tensor->columns ? tensor->rows * tensor->columns : tensor->rows;
}

bool olk_lm_next_slice(const olk_lm_tensor *tensor, olk_lm_slice *slice) {
    int64_t elements = olk_lm_parameter_elements(tensor);
    slice->first += slice->count;
    if (slice->first == elements) {
        slice->first = 0;
        slice->part++;
        if (slice->part == tensor->parts)
            return false;
    }
    slice->runs = tensor->transposed ? tensor->columns : 1;
    slice->stored_stride = tensor->parts * tensor->rows;
    slice->stored_first = (slice->part * elements + slice->first) / slice->runs;
    slice->run_length = olk_min_i64(elements - slice->first, OLK_LM_MAX_SLICE) / slice->runs;
    slice->count = slice->runs * slice->run_length;
    return true;
}

/* It takes a band of rows at a time, so that each cache line of `to` is filled at once. */
void olk_lm_transpose(float *to, const float *from, int64_t rows, int64_t columns) {
    const int64_t band = 16;
    for (int64_t first = 0; first < rows; first += band) {
        int64_t end = olk_min_i64(first + band, rows);
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < end; row++)
                to[column * rows + row] = from[row * columns + column];
    }
}
