#include "scheduler/planner/gpus.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "io/fs/mapping.h"
#include "oarlock/plan.h"
#include "runtime/core/arithmetic.h"

/* SXM boards have NVLink, and the NICs of a DGX host. The others have PCIe, at half its rate on GeForce
 * GPUs, which copy through the host's memory. A MIG instance has more words at the end of its name, and no
 * sheet. */
// clang-format off
#define KNOWN_GPUS(X)                                                                                        \
    /* name             CUDA's name              MiB     f32    bf16  memory link network */                 \
    X("h100",           "NVIDIA H100 *HBM3",     81559,  67,    989,   3350, 450, 400)                       \
    X("h200",           "NVIDIA H200",           143771, 67,    989,   4800, 450, 400)                       \
    X("b200",           "NVIDIA B200",           183359, 75,    2250,  7700, 900, 400)                       \
    X("gb200",          "NVIDIA GB200",          189471, 80,    2500,  8000, 900, 400)                       \
    X("a100-80gb",      "*A100-SXM*80GB",        81920,  19.5,  312,   2039, 300, 200)                       \
    X("a100-40gb",      "*A100-SXM*40GB",        40960,  19.5,  312,   1555, 300, 200)                       \
    X("h100-pcie",      "NVIDIA H100 PCIe",      81559,  51,    756,   2000, 64,  USUAL_NETWORK)             \
    X("h100-nvl",       "NVIDIA H100 NVL",       95830,  60,    835,   3900, 64,  USUAL_NETWORK)             \
    X("a100-pcie-80gb", "*A100 80GB PCIe",       81920,  19.5,  312,   1935, 32,  USUAL_NETWORK)             \
    X("a100-pcie-40gb", "*A100-PCIE-40GB",       40960,  19.5,  312,   1555, 32,  USUAL_NETWORK)             \
    X("l40s",           "NVIDIA L40S",           46068,  91.6,  362,   864,  32,  USUAL_NETWORK)             \
    X("rtx4090",        "*GeForce RTX 4090",     24564,  82.6,  165.2, 1008, 16,  USUAL_NETWORK)             \
    X("rtx5090",        "*GeForce RTX 5090",     32607,  104.8, 209.5, 1792, 32,  USUAL_NETWORK)
// clang-format on
#define USUAL_NETWORK 25

#define NAME(name, ...) name,
#define PATTERN(name, pattern, ...) pattern,
#define SHEET(name, pattern, ...) {name, __VA_ARGS__},
static const char *const names[] = {KNOWN_GPUS(NAME) NULL};
static const char *const patterns[] = {KNOWN_GPUS(PATTERN)};
static const olk_gpu_sheet sheets[] = {KNOWN_GPUS(SHEET)};

const char *const *olk_hardware_names(void) {
    return names;
}

const olk_gpu_sheet *olk_gpu_sheet_named(const char *name) {
    for (int i = 0; names[i]; i++)
        if (strcasecmp(name, names[i]) == 0 || fnmatch(patterns[i], name, 0) == 0)
            return &sheets[i];
    return NULL;
}

/* The bounds are far from any GPU's value, and catch one that is in other units. */
typedef struct sheet_entry {
    const char *key, *meaning;
    double *value, least, most;
} sheet_entry;

/* A key whose value has a default may be absent. */
static olk_status read_entry(const json_t *root, const sheet_entry *wanted, const char *path,
                             olk_error *error) {
    const json_t *given = json_object_get(root, wanted->key);
    if (!given && *wanted->value > 0)
        return OLK_OK;
    if (!given)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s lacks \"%s\": %s", path, wanted->key,
                             wanted->meaning);
    *wanted->value = json_number_value(given);
    if (*wanted->value >= wanted->least && *wanted->value <= wanted->most)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_PARSE,
                         "%s: \"%s\" must be a number from %.10g to %.10g, with no quotes or unit: %s", path,
                         wanted->key, wanted->least, wanted->most, wanted->meaning);
}

static olk_status refuse_other_keys(json_t *root, const sheet_entry *entries, int count, const char *path,
                                    olk_error *error) {
    for (void *entry = json_object_iter(root); entry; entry = json_object_iter_next(root, entry)) {
        const char *key = json_object_iter_key(entry);
        char known[256] = "name";
        bool is_known = strcmp(key, known) == 0;
        for (int i = 0; i < count; i++) {
            is_known = is_known || strcmp(key, entries[i].key) == 0;
            snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", entries[i].key);
        }
        if (!is_known)
            return olk_error_set(error, OLK_ERROR_PARSE, "%s has \"%.100s\", but a GPU's keys are %s", path,
                                 key, known);
    }
    return OLK_OK;
}

static olk_status read_keys(json_t *root, const char *path, olk_gpu_sheet *sheet, olk_error *error) {
    *sheet = (olk_gpu_sheet){.network_gbit_per_s = USUAL_NETWORK};
    const sheet_entry entries[] = {
        {"memory_mib", "the total memory in MiB, as nvidia-smi shows it", &sheet->memory_mib, 4096, 1e8},
        {"bf16_tflops", "the peak of bf16 matmuls in TFLOP/s, without sparsity", &sheet->bf16_tflops, 1, 1e6},
        {"f32_tflops", "the peak in f32 in TFLOP/s, without tensor cores", &sheet->f32_tflops, 0.1, 1e6},
        {"memory_gb_per_s", "the memory's bandwidth in GB/s", &sheet->memory_gb_per_s, 30, 1e6},
        {"link_gb_per_s", "the bandwidth to the host's other GPUs, in GB/s each way", &sheet->link_gb_per_s,
         0.1, 1e6},
        {"network_gbit_per_s", "one GPU's share of the network, in Gb/s each way", &sheet->network_gbit_per_s,
         1e-3, 1e6}};
    const int count = COUNT_OF(entries);
    olk_status status = refuse_other_keys(root, entries, count, path, error);
    for (int i = 0; i < count && status == OLK_OK; i++)
        status = read_entry(root, &entries[i], path, error);
    if (status != OLK_OK)
        return status;
    const char *name = json_string_value(json_object_get(root, "name"));
    if (!name || !*name || strlen(name) >= sizeof sheet->name)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s needs a \"name\", a text of 1 to %zu bytes", path,
                             sizeof sheet->name - 1);
    snprintf(sheet->name, sizeof sheet->name, "%s", name);
    return OLK_OK;
}

static olk_status parse(const olk_mapping *file, olk_gpu_sheet *sheet, olk_error *error) {
    if (olk_mapping_has(file, 0, OLK_SIGNATURE("\xff\xfe")) ||
        olk_mapping_has(file, 0, OLK_SIGNATURE("\xfe\xff")))
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is UTF-16; save it as UTF-8", file->path);
    int mark = olk_mapping_bom_size(file, 0);
    json_error_t problem;
    json_t *root = json_loadb(file->bytes ? (const char *)file->bytes + mark : "",
                              (size_t)(file->size - mark), JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is not JSON in UTF-8: line %d, column %d: %s",
                             file->path, problem.line, problem.column, problem.text);
    olk_status status;
    if (json_is_object(root))
        status = read_keys(root, file->path, sheet, error);
    else
        status = olk_error_set(error, OLK_ERROR_PARSE,
                               "%s holds a JSON list, where one GPU's object is needed", file->path);
    json_decref(root);
    return status;
}

olk_status olk_gpu_sheet_read(const char *path, olk_gpu_sheet *sheet, olk_error *error) {
    olk_mapping file = {0};
    olk_status status = olk_mapping_open(&file, path, error);
    if (status == OLK_OK)
        status = parse(&file, sheet, error);
    olk_mapping_close(&file);
    return status;
}
