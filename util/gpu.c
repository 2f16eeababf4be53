#include "util/gpu.h"

#include <string.h>
#include <unistd.h>

#include "util/values.h"

bool gpu_is_known(const char *value) {
    olk_hardware hardware = OLK_HARDWARE_INIT;
    return olk_hardware_named(value, &hardware, NULL) == OLK_OK;
}

olk_status gpu_look_up(const char *option, const char *value, olk_hardware *hardware, olk_error *error) {
    *hardware = (olk_hardware)OLK_HARDWARE_INIT;
    if (olk_hardware_named(value, hardware, NULL) == OLK_OK)
        return OLK_OK;
    if (strpbrk(value, "./") || access(value, F_OK) == 0)
        return olk_hardware_read(value, hardware, error);
    long_text names = {""};
    for (const char *const *name = olk_hardware_names(); *name; name++)
        text_append(&names, "%s, ", *name);
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s is '%.100s', but must be one of %sor a JSON file that describes a GPU", option,
                         value, names.text);
}

double gpu_peak_flops(const olk_hardware *hardware, olk_dtype dtype) {
    if (!hardware->from_data_sheet)
        return 0;
    return dtype == OLK_BF16 ? hardware->bf16_rate : hardware->f32_rate;
}
