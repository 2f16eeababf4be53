/* The planner's search: it tries every parallel configuration that the options allow, finds the best
 * micro-batch size for each, and sorts those that fit by their estimated step time. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "job/plugin.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/sized.h"
#include "runtime/memory/pool.h"
#include "runtime/tensor/shape.h"
#include "scheduler/planner/dry_run.h"
#include "scheduler/planner/estimate.h"

/* A larger micro-batch must save this share of a step to be worth its memory. The bar is lower on a GPU,
 * whose memory nothing else wants. */
#define LEAST_CPU_GAIN 0.01
#define LEAST_GPU_GAIN 0.0025
/* Models have no more attention heads than this to shard, and a count of ranks may have hundreds of larger
 * divisors. */
#define MAX_TP 128

/* The smallest micro-batch size that makes no more micro-batches than `most` would, so that they are even. */
static int64_t even_size(int64_t share, int64_t most) {
    return olk_divide_up(share, olk_divide_up(share, most));
}

typedef enum attempt {
    NO_WORSE,
    NO_GAIN,
    TOO_LARGE, /* for the memory, or to leave a micro-batch for each stage */
    FAILED
} attempt;

/* Gives `best` micro-batches of up to `most` samples, if that pays. */
static attempt try_micro_batch(const olk_plan *plan, olk_candidate_layout *best, int64_t most,
                               olk_error *error) {
    int64_t share = olk_largest_share(plan, best->config);
    olk_candidate_layout larger = *best;
    larger.config.micro_batch = even_size(share, most);
    if (larger.config.micro_batch <= best->config.micro_batch)
        return NO_WORSE;
    if (olk_divide_up(share, larger.config.micro_batch) < best->config.pp)
        return TOO_LARGE;
    if (olk_estimate(plan, olk_plan_cost_model(plan), &larger, error) != OLK_OK)
        return FAILED;
    if (!olk_layout_fits(plan, &larger))
        return TOO_LARGE;
    double least_gain = plan->hardware.device == OLK_DEVICE_CUDA ? LEAST_GPU_GAIN : LEAST_CPU_GAIN;
    if (larger.step_seconds > (1 - least_gain) * best->step_seconds)
        return NO_GAIN;
    *best = larger;
    return NO_WORSE;
}

/* Doubles the micro-batch size while that pays, and then tries halfway to one that was too large. */
static olk_status choose_micro_batch(const olk_plan *plan, olk_candidate_layout *best, olk_error *error) {
    int64_t share = olk_largest_share(plan, best->config);
    bool is_fixed = plan->request.micro_batch != OLK_PLAN_ANY;
    best->config.micro_batch = is_fixed ? olk_min_i64(plan->request.micro_batch, share) : 1;
    olk_status status = olk_estimate(plan, olk_plan_cost_model(plan), best, error);
    if (status != OLK_OK || is_fixed || !olk_layout_fits(plan, best))
        return status;
    int64_t most = 1;
    attempt last = NO_WORSE;
    while (last == NO_WORSE && best->config.micro_batch < share) {
        most *= 2;
        last = try_micro_batch(plan, best, most, error);
    }
    if (last == TOO_LARGE)
        last = try_micro_batch(plan, best, most * 3 / 4, error);
    return last == FAILED ? error->kind : OLK_OK;
}

static bool allows(int requested, int value) {
    return requested == OLK_PLAN_ANY || requested == value;
}

/* Tensor-parallel ranks are few, and stay on one host, unless the caller asks otherwise. */
static bool allows_mesh(const olk_plan *plan, int tp, int pp) {
    int ranks = plan->options.ranks, per_host = plan->hardware.ranks_per_host;
    if (!allows(plan->request.tp, tp) || !allows(plan->request.pp, pp) || ranks / tp % pp != 0)
        return false;
    bool stays_on_host = ranks <= per_host || per_host % tp == 0;
    return plan->request.tp == tp || (tp <= MAX_TP && stays_on_host);
}

static olk_status add_if_it_fits(olk_plan *plan, olk_parallel_config config, olk_error *error) {
    olk_candidate_layout layout = {.config = config};
    olk_status status = choose_micro_batch(plan, &layout, error);
    if (status != OLK_OK || !olk_layout_fits(plan, &layout))
        return status;
    olk_candidate_layout *grown = reallocarray(plan->layouts, (size_t)plan->count + 1, sizeof layout);
    if (!grown)
        return olk_error_no_host_memory(error);
    plan->layouts = grown;
    plan->layouts[plan->count++] = layout;
    return OLK_OK;
}

static olk_status try_mesh(olk_plan *plan, int tp, int pp, olk_error *error) {
    olk_parallel_config request = plan->request, config = {.tp = tp, .pp = pp};
    /* With one data-parallel rank the ZeRO stages are all the same, and the usual one stands for them. */
    if (request.zero == OLK_PLAN_ANY && olk_parallel_dp(config, plan->options.ranks) == 1)
        request.zero = 1;
    for (config.zero = 0; config.zero <= 3; config.zero++) {
        for (config.recompute = 0; config.recompute <= 1; config.recompute++) {
            if (!allows(request.zero, config.zero) || !allows(request.recompute, config.recompute))
                continue;
            if (add_if_it_fits(plan, config, error) != OLK_OK)
                return error->kind;
        }
    }
    return OLK_OK;
}

/* Stops early once it has found `enough` layouts. */
static olk_status search(olk_plan *plan, int enough, olk_error *error) {
    int ranks = plan->options.ranks;
    if (plan->least_bytes / ranks > plan->hardware.memory)
        return OLK_OK;
    for (int tp = ranks; tp >= 1; tp--) {
        if (ranks % tp != 0)
            continue;
        for (int pp = 1; pp <= plan->blocks && plan->count < enough; pp++)
            if (allows_mesh(plan, tp, pp) && try_mesh(plan, tp, pp, error) != OLK_OK)
                return error->kind;
    }
    return OLK_OK;
}

/* The fastest comes first. The other keys only make the order the same on every run. */
static int compare_layouts(const void *first, const void *second) {
    const olk_candidate_layout *a = first, *b = second;
    const double differences[] = {
        a->step_seconds - b->step_seconds, (double)(a->peak_bytes - b->peak_bytes),
        a->config.tp - b->config.tp,       a->config.pp - b->config.pp,
        a->config.zero - b->config.zero,   a->config.recompute - b->config.recompute};
    for (int i = 0; i < COUNT_OF(differences); i++)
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

/* The smallest mesh that a request allows. */
static olk_parallel_config smallest_mesh(olk_parallel_config request) {
    return olk_parallel_with_defaults(request, (olk_parallel_config){.tp = 1, .pp = 1});
}

static olk_status check_request(olk_parallel_config request, int ranks, olk_error *error) {
    if (check_choice("tensor_ranks", request.tp, 1, ranks, error) != OLK_OK ||
        check_choice("pipeline_ranks", request.pp, 1, ranks, error) != OLK_OK ||
        check_choice("zero", request.zero, 0, 3, error) != OLK_OK ||
        check_choice("recompute", request.recompute, 0, 1, error) != OLK_OK ||
        check_choice("micro_rows", request.micro_batch, 1, INT64_MAX, error) != OLK_OK)
        return error->kind;
    olk_parallel_config mesh = smallest_mesh(request);
    if (ranks % ((int64_t)mesh.tp * mesh.pp) != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%d tensor-parallel ranks times %d pipeline stages do not divide %d ranks",
                             mesh.tp, mesh.pp, ranks);
    return OLK_OK;
}

static olk_status check_options(const olk_plan_options *options, olk_error *error) {
    if (!options->make || !options->unmake || !options->batch || !options->hardware)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a plan's options need make, unmake, batch and hardware");
    if (options->ranks < 1 || options->ranks > OLK_PLAN_MAX_RANKS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "ranks is %d, but must be from 1 to %d",
                             options->ranks, OLK_PLAN_MAX_RANKS);
    return check_request(olk_parallel_from_plan_options(options), options->ranks, error);
}

static olk_status check_hardware(const olk_hardware *hardware, olk_error *error) {
    const double amounts[] = {hardware->ranks_per_host, hardware->threads,   hardware->cores,
                              (double)hardware->memory, hardware->f32_rate,  hardware->bf16_rate,
                              hardware->memory_rate,    hardware->link_rate, hardware->network_rate};
    bool valid = hardware->device == OLK_DEVICE_CPU || hardware->device == OLK_DEVICE_CUDA;
    for (int i = 0; i < COUNT_OF(amounts); i++)
        valid = valid && amounts[i] > 0 && isfinite(amounts[i]);
    if (valid)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "the hardware must be cpu or cuda, with its ranks_per_host, threads, cores, "
                         "memory and rates above 0");
}

static olk_status read_options(olk_plan *plan, const olk_plan_options *options, olk_error *error) {
    *plan =
        (olk_plan){.options = OLK_PLAN_OPTIONS_INIT, .hardware = OLK_HARDWARE_INIT, .batch = OLK_BATCH_INIT};
    if (olk_sized_read(&plan->options, options, error) != OLK_OK ||
        check_options(&plan->options, error) != OLK_OK)
        return error->kind;
    plan->request = olk_parallel_from_plan_options(&plan->options);
    if (olk_sized_read(&plan->hardware, plan->options.hardware, error) != OLK_OK ||
        check_hardware(&plan->hardware, error) != OLK_OK)
        return error->kind;
    if (olk_sized_read(&plan->batch, plan->options.batch, error) != OLK_OK)
        return error->kind;
    if (plan->batch.rows < 1 || plan->batch.rows > OLK_MAX_BYTES)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the batch has %" PRId64 " samples, but its rows must be from 1 to %" PRId64,
                             plan->batch.rows, OLK_MAX_BYTES);
    return OLK_OK;
}

/* The plug-in's kernels say how much scratch memory they need, even on a machine with no GPU. */
static const olk_kernel_table *kernels_for(const olk_hardware *hardware) {
    if (hardware->device != OLK_DEVICE_CUDA)
        return NULL;
    const olk_backend *cuda = olk_load_plugin(&(olk_error){0});
    return cuda ? cuda->kernels : NULL;
}

static olk_status open_plan(olk_plan *plan, const olk_plan_options *options, olk_error *error) {
    if (read_options(plan, options, error) != OLK_OK)
        return error->kind;
    plan->kernels = kernels_for(&plan->hardware);
    if (olk_plan_inspect_model(plan, error) != OLK_OK)
        return error->kind;
    int stages = smallest_mesh(plan->request).pp;
    if (plan->blocks < stages)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "each of %d pipeline stages needs a block, and the model has %d", stages,
                             plan->blocks);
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
    const olk_candidate_layout *found = &plan->layouts[index];
    olk_planned_layout ours = {.size = sizeof ours,
                               .peak_bytes = found->peak_bytes,
                               .split = found->split,
                               .step_seconds = found->step_seconds};
    olk_parallel_to_layout(found->config, &ours);
    return olk_sized_write(layout, &ours);
}

/* Only the choices that save the most memory are tried. */
static olk_status fits_on(const olk_plan *plan, int ranks, bool *found, olk_error *error) {
    olk_plan frugal = *plan;
    frugal.layouts = NULL;
    frugal.count = 0;
    frugal.options.ranks = ranks;
    const olk_parallel_config least_memory = {
        .tp = OLK_PLAN_ANY, .pp = OLK_PLAN_ANY, .zero = 3, .recompute = 1, .micro_batch = 1};
    frugal.request = olk_parallel_with_defaults(plan->request, least_memory);
    olk_status status = search(&frugal, 1, error);
    *found = frugal.count > 0;
    free(frugal.layouts);
    return status;
}

/* A job's size must be a multiple of the TP and PP sizes that the request fixes. Beyond one host, GPUs are
 * added a whole host at a time. */
static int64_t round_up_ranks(const olk_plan *plan, int64_t ranks) {
    olk_parallel_config mesh = smallest_mesh(plan->request);
    int64_t fixed = (int64_t)mesh.tp * mesh.pp;
    int64_t host = plan->hardware.device == OLK_DEVICE_CUDA ? plan->hardware.ranks_per_host : 1;
    int64_t rounded = olk_round_up(ranks, fixed);
    while (rounded > host && rounded % host != 0)
        rounded += fixed;
    return rounded;
}

/* Doubles until some number is `enough`, which is 0 until then, and then halves the gap. Returns 0 once no
 * number is left between the two. */
static int64_t next_ranks_to_try(const olk_plan *plan, int64_t too_few, int enough) {
    if (enough == 0)
        return round_up_ranks(plan, 2 * too_few);
    int64_t middle = round_up_ranks(plan, (too_few + enough + 1) / 2);
    if (middle < enough)
        return middle;
    int64_t next = round_up_ranks(plan, too_few + 1);
    return next < enough ? next : 0;
}

olk_status olk_plan_ranks_needed(const olk_plan *plan, int *ranks, olk_error *error) {
    olk_error ignored;
    error = error ? error : &ignored;
    if (!plan || !ranks)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the plan or ranks is NULL");
    *ranks = 0;
    for (int64_t too_few = plan->options.ranks;;) {
        int64_t tried = next_ranks_to_try(plan, too_few, *ranks);
        if (tried == 0 || tried > OLK_PLAN_MAX_RANKS)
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
