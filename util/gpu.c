#include "tools/cli/common/gpu.h"

#include <string.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/values.h"

option gpu_option(char **value) {
    return (option){"gpu", "NAME|FILE",
                    "a GPU's data sheet: a name such as h100 or rtx4090, or a JSON file (default: by the "
                    "device's name)",
                    .path = value};
}

bool gpu_is_known(const char *value) {
    olk_hardware hardware = OLK_HARDWARE_INIT;
    return olk_hardware_named(value, &hardware, NULL) == OLK_OK;
}

olk_status gpu_look_up(const char *value, olk_hardware *hardware, olk_error *error) {
    *hardware = (olk_hardware)OLK_HARDWARE_INIT;
    if (olk_hardware_named(value, hardware, NULL) == OLK_OK)
        return OLK_OK;
    if (strpbrk(value, "./") || access(value, F_OK) == 0)
        return olk_hardware_read(value, hardware, error);
    long_text names = {""};
    for (const char *const *name = olk_hardware_names(); *name; name++)
        text_append(&names, "%s, ", *name);
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "--gpu is '%.100s', but must be one of %sor a JSON file that describes a GPU", value,
                         names.text);
}

double gpu_peak_flops(const olk_hardware *hardware, olk_dtype dtype) {
    if (!hardware->from_data_sheet)
        return 0;
    return dtype == OLK_BF16 ? hardware->bf16_rate : hardware->f32_rate;
}

void gpu_warn_if_unknown(const olk_hardware *hardware) {
    if (hardware->device == OLK_DEVICE_CUDA && !hardware->from_data_sheet)
        console_note(
            "note: there is no data sheet for %s, so the plan assumes %.3g TFLOP/s in bf16, memory at "
            "%.4g GB/s and links of %.3g GB/s; --gpu FILE gives the real figures",
            hardware->name, hardware->bf16_rate / 1e12, hardware->memory_rate / 1e9,
            hardware->link_rate / 1e9);
}
