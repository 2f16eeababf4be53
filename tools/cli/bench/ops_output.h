/* What `oarlock bench ops` shows of one model in one dtype. */
#ifndef OLK_TOOLS_CLI_BENCH_OPS_OUTPUT_H
#define OLK_TOOLS_CLI_BENCH_OPS_OUTPUT_H

#include "tools/cli/bench/profiled_model.h"

typedef struct ops_result {
    const profiled_model *model;
    olk_dtype dtype;
    device_limits limits;
    step_profile profile;
} ops_result;

void ops_print(const ops_result *result);

/* Adds one object to `steps`, and one for each kernel to `rows`. Returns false if memory ran out. */
bool ops_append_json(const ops_result *result, json_t *steps, json_t *rows);

#endif
