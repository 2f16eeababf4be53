/* The --gpu option, which `plan`, `train` and `report` share. */
#ifndef OLK_TOOLS_CLI_COMMON_GPU_H
#define OLK_TOOLS_CLI_COMMON_GPU_H

#include "tools/cli/common/option_parser.h"

/* Its row of a table. The caller frees `value`. */
option gpu_option(char **value);

/* Whether the value is the name of a known GPU, and not a file. */
bool gpu_is_known(const char *value);

olk_status gpu_look_up(const char *value, olk_hardware *hardware, olk_error *error);

/* A rank's peak FLOP/s in matmuls, or 0 if the hardware's rates are only assumed. */
double gpu_peak_flops(const olk_hardware *hardware, olk_dtype dtype);

/* Says on stderr that plans for a GPU with no data sheet rest on assumed rates. */
void gpu_warn_if_unknown(const olk_hardware *hardware);

#endif
