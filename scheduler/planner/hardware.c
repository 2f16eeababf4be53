/* The hardware that a plan is made for: its memory and its rates, from a GPU's data sheet or from a job. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "oarlock/plan.h"
#include "ops/kernels/backend.h"
#include "runtime/core/job.h"
#include "runtime/core/sized.h"
#include "runtime/hardware/cgroup.h"
#include "scheduler/planner/gpus.h"

#define GPUS_A_HOST 8
#define BYTES_A_GIGABIT 0.125e9

/* For a GPU with no sheet: a middling GPU on PCIe. Only the ratios choose a layout. */
static const olk_gpu_sheet assumed_gpu = {.f32_tflops = 40,
                                          .bf16_tflops = 150,
                                          .memory_gb_per_s = 800,
                                          .link_gb_per_s = 25,
                                          .network_gbit_per_s = 25};

/* One thread's, by instruction set. Only their ratios choose a layout. */
#define BASELINE_RATE 20e9
#define AVX2_RATE 85e9
#define AVX512_RATE 170e9
#define FAST_BF16_GAIN 2
#define CPU_MEMORY_RATE 20e9
#define CPU_LINK_RATE 2.5e9
#define CPU_NETWORK_GIGABITS 25

static void take_rates(const olk_gpu_sheet *sheet, olk_hardware *hardware) {
    hardware->f32_rate = 1e12 * sheet->f32_tflops;
    hardware->bf16_rate = hardware->fast_bf16 ? 1e12 * sheet->bf16_tflops : hardware->f32_rate;
    hardware->memory_rate = 1e9 * sheet->memory_gb_per_s;
    hardware->link_rate = 1e9 * sheet->link_gb_per_s;
    hardware->network_rate = sheet->network_gbit_per_s * BYTES_A_GIGABIT * hardware->ranks_per_host;
    hardware->device_memory = (int64_t)sheet->memory_mib << 20;
    hardware->from_data_sheet = sheet != &assumed_gpu;
}

static olk_status describe_hosts_of(const olk_gpu_sheet *sheet, olk_hardware *hardware, olk_error *error) {
    olk_hardware ours = {.size = sizeof ours,
                         .device = OLK_DEVICE_CUDA,
                         .ranks_per_host = GPUS_A_HOST,
                         .threads = 1,
                         .cores = GPUS_A_HOST,
                         .gpus = GPUS_A_HOST,
                         .fast_bf16 = true};
    take_rates(sheet, &ours);
    ours.memory = olk_memory_less_margin(ours.device_memory - OLK_GPU_RESERVE);
    ours.logits_chunk_bytes = olk_gpu_logits_chunk_bytes(ours.device_memory);
    snprintf(ours.name, sizeof ours.name, "%s", sheet->name);
    if (olk_sized_write(hardware, &ours) != OLK_OK)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "set the hardware with OLK_HARDWARE_INIT");
    return OLK_OK;
}

olk_status olk_hardware_named(const char *name, olk_hardware *hardware, olk_error *error) {
    const olk_gpu_sheet *sheet = name ? olk_gpu_sheet_named(name) : NULL;
    if (!sheet)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "there is no data sheet for '%.100s': see olk_hardware_names",
                             name ? name : "NULL");
    return describe_hosts_of(sheet, hardware, error);
}

olk_status olk_hardware_read(const char *path, olk_hardware *hardware, olk_error *error) {
    if (!path)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the path is NULL");
    olk_gpu_sheet sheet;
    olk_status status = olk_gpu_sheet_read(path, &sheet, error);
    if (status != OLK_OK)
        return status;
    return describe_hosts_of(&sheet, hardware, error);
}

static double rate_of_isa(const char *isa) {
    if (strcmp(isa, "avx512") == 0)
        return AVX512_RATE;
    return strcmp(isa, "avx2") == 0 ? AVX2_RATE : BASELINE_RATE;
}

static void assume_cpu_rates(olk_hardware *hardware) {
    const char *isa;
    bool fast_bf16;
    olk_cpu_kernels(&isa, &fast_bf16);
    hardware->f32_rate = rate_of_isa(isa);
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
        const olk_gpu_sheet *sheet = olk_gpu_sheet_named(ours.name);
        take_rates(sheet ? sheet : &assumed_gpu, &ours);
        job->devices->count(&(olk_device){0}, &ours.gpus);
    } else {
        assume_cpu_rates(&ours);
    }
    return olk_sized_write(hardware, &ours);
}
