/* The rates and memory that plans are made with. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "oarlock/plan.h"
#include "ops/backend.h"
#include "runtime/job.h"
#include "runtime/quota.h"
#include "runtime/sized.h"

#define GPUS_A_HOST 8
#define BYTES_A_GIGABIT 0.125e9

/* From NVIDIA's data sheets for the SXM boards, without sparsity, and for the DGX hosts' network cards.
 * Memory is the total that nvidia-smi shows. */
typedef struct data_sheet {
    const char *words[2]; /* of the name that CUDA gives */
    int64_t mebibytes;
    double f32_rate, bf16_rate, memory_rate, link_rate, card_gigabits;
} data_sheet;

static const char *const names[] = {"h100", "h200", "a100-80gb", "a100-40gb", NULL};
static const data_sheet sheets[] = {
    {{"H100", "HBM3"}, 81559, 67e12, 989e12, 3.35e12, 450e9, 400},
    {{"H200", "H200"}, 143771, 67e12, 989e12, 4.8e12, 450e9, 400},
    {{"A100-SXM", "80GB"}, 81920, 19.5e12, 312e12, 2.039e12, 300e9, 200},
    {{"A100-SXM", "40GB"}, 40960, 19.5e12, 312e12, 1.555e12, 300e9, 200},
};

/* A GPU that has no sheet here is taken for an A100 on PCIe 4. */
static const data_sheet unknown_gpu = {{"", ""}, 0, 19.5e12, 312e12, 1.555e12, 25e9, 25};

/* One thread's, by instruction set. Only their ratios choose a layout. */
#define BASELINE_RATE 20e9
#define AVX2_RATE 85e9
#define AVX512_RATE 170e9
#define FAST_BF16_GAIN 2
#define CPU_MEMORY_RATE 20e9
#define CPU_LINK_RATE 2.5e9
#define CPU_NETWORK_GIGABITS 25

const char *const *olk_hardware_names(void) {
    return names;
}

static void read_sheet(const data_sheet *sheet, olk_hardware *hardware) {
    hardware->f32_rate = sheet->f32_rate;
    hardware->bf16_rate = hardware->fast_bf16 ? sheet->bf16_rate : sheet->f32_rate;
    hardware->memory_rate = sheet->memory_rate;
    hardware->link_rate = sheet->link_rate;
    hardware->network_rate = sheet->card_gigabits * BYTES_A_GIGABIT * hardware->ranks_per_host;
    hardware->device_memory = sheet->mebibytes << 20;
    hardware->from_data_sheet = sheet != &unknown_gpu;
}

olk_status olk_hardware_named(const char *name, olk_hardware *hardware, olk_error *error) {
    int index = 0;
    while (name && names[index] && strcasecmp(name, names[index]) != 0)
        index++;
    if (!name || !names[index])
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "there is no data sheet for '%.100s': see olk_hardware_names",
                             name ? name : "NULL");
    olk_hardware ours = {sizeof ours,          OLK_DEVICE_CUDA,     GPUS_A_HOST,      .threads = 1,
                         .cores = GPUS_A_HOST, .gpus = GPUS_A_HOST, .fast_bf16 = true};
    read_sheet(&sheets[index], &ours);
    ours.memory = olk_memory_less_margin(ours.device_memory - OLK_GPU_RESERVE);
    ours.logits_chunk_bytes = olk_gpu_logits_chunk_bytes(ours.device_memory);
    snprintf(ours.name, sizeof ours.name, "%s", names[index]);
    if (olk_sized_write(hardware, &ours) != OLK_OK)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "set the hardware with OLK_HARDWARE_INIT");
    return OLK_OK;
}

static const data_sheet *sheet_for(const char *device_name) {
    for (size_t i = 0; i < sizeof sheets / sizeof *sheets; i++)
        if (strstr(device_name, sheets[i].words[0]) && strstr(device_name, sheets[i].words[1]))
            return &sheets[i];
    return &unknown_gpu;
}

static void assume_cpu_rates(olk_hardware *hardware) {
    const char *isa;
    bool fast_bf16;
    olk_cpu_kernels(&isa, &fast_bf16);
    hardware->f32_rate = strcmp(isa, "avx512") == 0 ? AVX512_RATE
                         : strcmp(isa, "avx2") == 0 ? AVX2_RATE
                                                    : BASELINE_RATE;
    hardware->bf16_rate = hardware->f32_rate * (fast_bf16 ? FAST_BF16_GAIN : 1);
    hardware->memory_rate = CPU_MEMORY_RATE;
    hardware->link_rate = CPU_LINK_RATE;
    hardware->network_rate = CPU_NETWORK_GIGABITS * BYTES_A_GIGABIT;
}

olk_status olk_job_hardware(const olk_job *job, olk_hardware *hardware) {
    if (!job)
        return OLK_ERROR_ARGUMENT;
    bool on_gpu = job->info.device == OLK_DEVICE_CUDA;
    olk_hardware ours = {
        .size = sizeof ours,
        .device = on_gpu ? OLK_DEVICE_CUDA : OLK_DEVICE_CPU,
        .ranks_per_host = job->ranks[OLK_GROUP_HOST],
        .threads = job->device.threads,
        .cores = (int)fmax(1, fmin((double)sysconf(_SC_NPROCESSORS_ONLN), olk_cpu_quota())),
        .memory = job->pool.usage.limit,
        .logits_chunk_bytes = job->options.logits_chunk_bytes ? job->options.logits_chunk_bytes
                                                              : job->device_info.logits_chunk_bytes,
        .fast_bf16 = job->info.fast_bf16,
    };
    snprintf(ours.name, sizeof ours.name, "%s", job->info.device_name);
    if (on_gpu) {
        read_sheet(sheet_for(ours.name), &ours);
        job->devices->count(&(olk_device){0}, &ours.gpus);
    } else {
        assume_cpu_rates(&ours);
    }
    return olk_sized_write(hardware, &ours);
}
