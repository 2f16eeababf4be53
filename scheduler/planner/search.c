/* Trying the layouts that a plan's options allow. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "job/plugin.h"
#include "runtime/core/sized.h"
#include "runtime/memory/pool.h"
#include "runtime/tensor/shape.h"
#include "scheduler/planner/dry_run.h"
#include "scheduler/planner/estimate.h"

/* A larger micro-batch must save this share of a step to be worth its memory. Nothing else wants a GPU's. */
#define LEAST_CPU_GAIN 0.01
#define LEAST_GPU_GAIN 0.0025
/* Models have no more heads to share out, and a count of ranks may have hundreds of larger divisors. */
#define MOST_TENSOR_RANKS 128

static bool fits(const olk_plan *plan, const olk_planned_layout *layout) {
    return layout->peak_bytes <= plan->hardware.memory;
}

/* The fewest rows that make no more micro-batches than `most` would. */
static int64_t even_rows(int64_t share, int64_t most) {
    return olk_divide_up(share, olk_divide_up(share, most));
}

typedef enum trial {
    NO_WORSE,
    NO_GAIN,
    TOO_LARGE, /* for the memory, or to leave a micro-batch for each stage */
    FAILED
} trial;

/* Gives `best` micro-batches of up to `most` rows, if that pays. */
static trial try_micro_rows(const olk_plan *plan, olk_planned_layout *best, int64_t most, olk_error *error) {
    int64_t share = olk_largest_share(plan, best);
    olk_planned_layout larger = *best;
    larger.micro_rows = even_rows(share, most);
    if (larger.micro_rows <= best->micro_rows)
        return NO_WORSE;
    if (olk_divide_up(share, larger.micro_rows) < best->pipeline_ranks)
        return TOO_LARGE;
    if (olk_estimate(plan, olk_plan_cost_model(plan), &larger, error) != OLK_OK)
        return FAILED;
    if (!fits(plan, &larger))
        return TOO_LARGE;
    double least_gain = plan->hardware.device == OLK_DEVICE_CUDA ? LEAST_GPU_GAIN : LEAST_CPU_GAIN;
    if (larger.step_seconds > (1 - least_gain) * best->step_seconds)
        return NO_GAIN;
    *best = larger;
    return NO_WORSE;
}

/* Doubles the micro-batch while that pays, and then tries halfway to one that was too large. */
static olk_status choose_micro_rows(const olk_plan *plan, olk_planned_layout *best, olk_error *error) {
    int64_t share = olk_largest_share(plan, best), given = plan->options.micro_rows;
    best->micro_rows = given == OLK_PLAN_ANY ? 1 : given < share ? given : share;
    olk_status status = olk_estimate(plan, olk_plan_cost_model(plan), best, error);
    if (status != OLK_OK || given != OLK_PLAN_ANY || !fits(plan, best))
        return status;
    int64_t most = 1;
    trial last = NO_WORSE;
    while (last == NO_WORSE && best->micro_rows < share) {
        most *= 2;
        last = try_micro_rows(plan, best, most, error);
    }
    if (last == TOO_LARGE)
        last = try_micro_rows(plan, best, most * 3 / 4, error);
    return last == FAILED ? error->kind : OLK_OK;
}

static bool allows(int64_t option, int value) {
    return option == OLK_PLAN_ANY || option == value;
}

/* Tensor ranks are few, and stay on one host, unless the caller says otherwise. */
static bool allows_mesh(const olk_plan *plan, int tensor, int pipeline) {
    const olk_plan_options *options = &plan->options;
    int per_host = plan->hardware.ranks_per_host;
    bool is_sensible = tensor <= MOST_TENSOR_RANKS && (options->ranks <= per_host || per_host % tensor == 0);
    return allows(options->tensor_ranks, tensor) && allows(options->pipeline_ranks, pipeline) &&
           options->ranks / tensor % pipeline == 0 && (options->tensor_ranks == tensor || is_sensible);
}

static olk_status add_if_it_fits(olk_plan *plan, olk_planned_layout layout, olk_error *error) {
    olk_status status = choose_micro_rows(plan, &layout, error);
    if (status != OLK_OK || !fits(plan, &layout))
        return status;
    olk_planned_layout *grown = reallocarray(plan->layouts, (size_t)plan->count + 1, sizeof layout);
    if (!grown)
        return olk_error_no_host_memory(error);
    plan->layouts = grown;
    plan->layouts[plan->count++] = layout;
    return OLK_OK;
}

/* With one data rank the ZeRO stages are all the same, and the usual one stands for them. */
static olk_status try_mesh(olk_plan *plan, int tensor, int pipeline, olk_error *error) {
    const olk_plan_options *options = &plan->options;
    int only_zero = options->zero == OLK_PLAN_ANY && tensor * pipeline == options->ranks ? 1 : options->zero;
    olk_status status = OLK_OK;
    for (int zero = 0; zero <= 3; zero++)
        for (int recompute = 0; recompute <= 1 && status == OLK_OK; recompute++)
            if (allows(only_zero, zero) && allows(options->recompute, recompute))
                status = add_if_it_fits(plan,
                                        (olk_planned_layout){sizeof(olk_planned_layout), tensor, pipeline,
                                                             zero, .recompute = recompute},
                                        error);
    return status;
}

static olk_status search(olk_plan *plan, int enough, olk_error *error) {
    if (plan->least_bytes / plan->options.ranks > plan->hardware.memory)
        return OLK_OK;
    olk_status status = OLK_OK;
    for (int tensor = plan->options.ranks; tensor >= 1; tensor--)
        for (int pipeline = 1; plan->options.ranks % tensor == 0 && pipeline <= plan->blocks; pipeline++)
            if (status == OLK_OK && plan->count < enough && allows_mesh(plan, tensor, pipeline))
                status = try_mesh(plan, tensor, pipeline, error);
    return status;
}

static int compare_layouts(const void *first, const void *second) {
    const olk_planned_layout *a = first, *b = second;
    const double differences[] = {a->step_seconds - b->step_seconds,
                                  (double)(a->peak_bytes - b->peak_bytes),
                                  a->tensor_ranks - b->tensor_ranks,
                                  a->pipeline_ranks - b->pipeline_ranks,
                                  a->zero - b->zero,
                                  a->recompute - b->recompute};
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static olk_status check_choice(const char *name, int64_t value, int64_t least, int64_t most,
                               olk_error *error) {
    if (value == OLK_PLAN_ANY || (value >= least && value <= most))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64 ", or OLK_PLAN_ANY",
                         name, value, least, most);
}

static int at_least_one(int value) {
    return value > 1 ? value : 1;
}

static olk_status check_options(const olk_plan_options *options, olk_error *error) {
    if (!options->make || !options->unmake || !options->batch || !options->hardware)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a plan's options need make, unmake, batch and hardware");
    if (options->ranks < 1 || options->ranks > OLK_PLAN_MAX_RANKS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "ranks is %d, but must be from 1 to %d",
                             options->ranks, OLK_PLAN_MAX_RANKS);
    if (check_choice("tensor_ranks", options->tensor_ranks, 1, options->ranks, error) != OLK_OK ||
        check_choice("pipeline_ranks", options->pipeline_ranks, 1, options->ranks, error) != OLK_OK ||
        check_choice("zero", options->zero, 0, 3, error) != OLK_OK ||
        check_choice("recompute", options->recompute, 0, 1, error) != OLK_OK ||
        check_choice("micro_rows", options->micro_rows, 1, INT64_MAX, error) != OLK_OK)
        return error->kind;
    int tensor = at_least_one(options->tensor_ranks), pipeline = at_least_one(options->pipeline_ranks);
    if (options->ranks % ((int64_t)tensor * pipeline) != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%d tensor ranks times %d pipeline ranks do not divide %d ranks", tensor,
                             pipeline, options->ranks);
    return OLK_OK;
}

static olk_status check_hardware(const olk_hardware *hardware, olk_error *error) {
    const double amounts[] = {hardware->ranks_per_host, hardware->threads,   hardware->cores,
                              (double)hardware->memory, hardware->f32_rate,  hardware->bf16_rate,
                              hardware->memory_rate,    hardware->link_rate, hardware->network_rate};
    bool sound = hardware->device == OLK_DEVICE_CPU || hardware->device == OLK_DEVICE_CUDA;
    for (size_t i = 0; i < sizeof amounts / sizeof *amounts; i++)
        sound &= amounts[i] > 0 && isfinite(amounts[i]);
    return sound ? OLK_OK
                 : olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "the hardware must be cpu or cuda, with its ranks_per_host, threads, cores, "
                                 "memory and rates above 0");
}

static olk_status open_plan(olk_plan *plan, const olk_plan_options *options, olk_error *error) {
    *plan = (olk_plan){OLK_PLAN_OPTIONS_INIT, OLK_HARDWARE_INIT, .batch = OLK_BATCH_INIT};
    if (olk_sized_read(&plan->options, options, error) != OLK_OK ||
        check_options(&plan->options, error) != OLK_OK ||
        olk_sized_read(&plan->hardware, plan->options.hardware, error) != OLK_OK ||
        check_hardware(&plan->hardware, error) != OLK_OK ||
        olk_sized_read(&plan->batch, plan->options.batch, error) != OLK_OK)
        return error->kind;
    if (plan->batch.rows < 1 || plan->batch.rows > OLK_MAX_BYTES)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the batch has %" PRId64 " rows, but must have from 1 to %" PRId64,
                             plan->batch.rows, OLK_MAX_BYTES);
    const olk_backend *cuda =
        plan->hardware.device == OLK_DEVICE_CUDA ? olk_load_plugin(&(olk_error){0}) : NULL;
    plan->kernels = cuda ? cuda->kernels : NULL;
    if (olk_size_up_model(plan, error) != OLK_OK)
        return error->kind;
    if (plan->blocks < at_least_one(plan->options.pipeline_ranks))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "each of %d pipeline stages needs a block, and the model has %d",
                             at_least_one(plan->options.pipeline_ranks), plan->blocks);
    return OLK_OK;
}

olk_plan *olk_plan_create(const olk_plan_options *options, olk_error *error) {
    olk_error ignored;
    error = error ? error : &ignored;
    olk_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    if (open_plan(plan, options, error) != OLK_OK || search(plan, INT_MAX, error) != OLK_OK) {
        olk_plan_destroy(plan);
        return NULL;
    }
    if (plan->count > 0)
        qsort(plan->layouts, (size_t)plan->count, sizeof *plan->layouts, compare_layouts);
    return plan;
}

void olk_plan_destroy(olk_plan *plan) {
    if (plan)
        free(plan->layouts);
    free(plan);
}

int olk_plan_count(const olk_plan *plan) {
    return plan ? plan->count : 0;
}

olk_status olk_plan_layout(const olk_plan *plan, int index, olk_planned_layout *layout) {
    if (!plan || index < 0 || index >= plan->count)
        return OLK_ERROR_ARGUMENT;
    return olk_sized_write(layout, &plan->layouts[index]);
}

/* Only the choices that save the most memory are tried. */
static olk_status fits_on(const olk_plan *plan, int ranks, bool *found, olk_error *error) {
    olk_plan frugal = *plan;
    olk_plan_options *options = &frugal.options;
    frugal.layouts = NULL;
    frugal.count = 0;
    options->ranks = ranks;
    options->zero = options->zero == OLK_PLAN_ANY ? 3 : options->zero;
    options->recompute = options->recompute == OLK_PLAN_ANY ? 1 : options->recompute;
    options->micro_rows = options->micro_rows == OLK_PLAN_ANY ? 1 : options->micro_rows;
    olk_status status = search(&frugal, 1, error);
    *found = frugal.count > 0;
    free(frugal.layouts);
    return status;
}

/* Ranks come in multiples of what is fixed, and GPUs beyond one host in whole hosts. */
static int64_t round_up_ranks(const olk_plan *plan, int64_t ranks) {
    int64_t fixed =
        (int64_t)at_least_one(plan->options.tensor_ranks) * at_least_one(plan->options.pipeline_ranks);
    int64_t host = plan->hardware.device == OLK_DEVICE_CUDA ? plan->hardware.ranks_per_host : 1;
    int64_t rounded = olk_divide_up(ranks, fixed) * fixed;
    while (rounded > host && rounded % host != 0)
        rounded += fixed;
    return rounded;
}

olk_status olk_plan_ranks_needed(const olk_plan *plan, int *ranks, olk_error *error) {
    olk_error ignored;
    error = error ? error : &ignored;
    if (!plan || !ranks)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the plan or ranks is NULL");
    *ranks = 0;
    /* Doubles until some fit, and then halves the gap. */
    for (int64_t too_few = plan->options.ranks;;) {
        int64_t tried = round_up_ranks(plan, *ranks ? (too_few + *ranks + 1) / 2 : 2 * too_few);
        if (*ranks && tried >= *ranks)
            tried = round_up_ranks(plan, too_few + 1);
        if (tried > OLK_PLAN_MAX_RANKS || (*ranks && tried >= *ranks))
            return OLK_OK;
        bool found;
        if (fits_on(plan, (int)tried, &found, error) != OLK_OK)
            return error->kind;
        if (found)
            *ranks = (int)tried;
        else
            too_few = tried;
    }
}
