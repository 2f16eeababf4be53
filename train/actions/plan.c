/* `oarlock plan`: the layouts of a run that fit this machine or a named one, the fastest first. */
#include <inttypes.h>
#include <stdlib.h>

#include "tools/cli/common/console.h"
#include "tools/cli/plan/listing.h"
#include "tools/cli/train/session.h"
#include "util/gpu.h"

#define LAYOUTS_SHOWN 8
#define MOST_GPUS_A_HOST 1024
#define BYTES_A_GIGABIT 0.125e9

/* A step of this many tokens is as large as recipes go, so no larger one is suggested. */
#define AMPLE_STEP_TOKENS (1 << 22)
/* A batch with fewer rows a rank than the first is compared with one that has the second. */
#define FEW_ROWS_A_RANK 4
#define AMPLE_ROWS_A_RANK 8
#define LEAST_SPEEDUP_TO_MENTION 1.2

typedef struct request {
    train_plan plan;
    int64_t ranks;
    int64_t gpus_per_host; /* these two are 0 unless given */
    double network;
    bool as_json;
    listing list;
} request;

static olk_status read_options(request *to, int count, const char **words, bool *helped, olk_error *error) {
    const option table[] = {
        {"ranks", "N", "the ranks to plan for (default: as many as were launched)", .integer = &to->ranks,
         .least = 1, .most = OLK_PLAN_MAX_RANKS},
        {"gpus-per-host", "N",
         "or on cpu, ranks (default: 8 with --gpu; else this host's GPUs, or all the ranks)",
         .integer = &to->gpus_per_host, .least = 1, .most = MOST_GPUS_A_HOST},
        {"network", "GBITS",
         "Gb/s each way for a whole host (default: 400 for each SXM board, but 200 for an A100; else 25 for "
         "each GPU)",
         .real = &to->network, .least = 1e-3, .most = 1e9},
        {"top", "N", "layouts to show (default: 8; --json has all)", .integer = &to->list.most, .least = 1},
        {"json", NULL, "print the result as one JSON object", .flag = &to->as_json},
    };
    _Static_assert(COUNT_OF(table) <= MOST_EXTRA_OPTIONS, "the parser has no room for these");
    to->plan.options.only_plans = true;
    return train_options_parse(&to->plan.options, table, COUNT_OF(table), count, words, helped, error);
}

static void set_ranks_per_host(olk_hardware *hardware, int64_t ranks) {
    if (hardware->device == OLK_DEVICE_CUDA) /* each GPU has a network card */
        hardware->network_rate *= (double)ranks / hardware->ranks_per_host;
    hardware->ranks_per_host = (int)ranks;
}

/* The job has the whole host, which the planned ranks would share. */
static void describe_this_machine(const request *asked, const olk_job *job, olk_hardware *hardware) {
    olk_job_hardware(job, hardware);
    if (hardware->device == OLK_DEVICE_CUDA) {
        set_ranks_per_host(hardware, asked->gpus_per_host ? asked->gpus_per_host : hardware->gpus);
        return;
    }
    int64_t sharing =
        asked->gpus_per_host && asked->gpus_per_host < asked->ranks ? asked->gpus_per_host : asked->ranks;
    set_ranks_per_host(hardware, sharing);
    if (!asked->gpus_per_host)
        workload_leave_room_on_host(hardware);
    hardware->memory = hardware->memory > sharing ? hardware->memory / sharing : 1;
    if (!asked->plan.options.threads && !getenv("OMP_NUM_THREADS"))
        hardware->threads = hardware->threads > sharing ? hardware->threads / (int)sharing : 1;
}

static void describe_machine(const request *asked, const olk_job *job, olk_hardware *hardware) {
    if (asked->plan.options.gpu) {
        *hardware = asked->plan.gpu;
        if (asked->gpus_per_host)
            set_ranks_per_host(hardware, asked->gpus_per_host);
    } else {
        describe_this_machine(asked, job, hardware);
        gpu_warn_if_unknown(hardware);
    }
    if (asked->network > 0)
        hardware->network_rate = asked->network * BYTES_A_GIGABIT;
    if (asked->plan.options.memory_limit)
        hardware->memory = asked->plan.options.memory_limit;
}

static olk_status check_memory(const olk_hardware *hardware, olk_error *error) {
    if (hardware->device_memory == 0 || hardware->memory <= hardware->device_memory)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "--memory-limit is %s, but %s has %s: lower it, or describe a larger GPU with --gpu FILE",
        format_size(hardware->memory).text, hardware->name, format_size(hardware->device_memory).text);
}

/* The job is gone before any kernel is timed, since a GPU's memory is its alone. */
static olk_status survey(request *asked, olk_hardware *hardware, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.alone = true;
    options.device = asked->plan.options.gpu ? OLK_DEVICE_CPU : asked->plan.options.device;
    options.threads = (int)asked->plan.options.threads;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return error->kind;
    olk_status status = plan_open_model(&asked->plan, job, (int)asked->ranks, error);
    if (status == OLK_OK)
        describe_machine(asked, job, hardware);
    olk_job_destroy(job, NULL);
    return status == OLK_OK && asked->plan.options.memory_limit ? check_memory(hardware, error) : status;
}

/* Call before the plan is measured, which would scale only one of the two step times. */
static olk_status compare_with_larger_batch(listing *list, olk_error *error) {
    const workload *step = list->step;
    int64_t ranks = step->options.ranks, rows = step->batch.rows;
    olk_batch larger = step->batch;
    larger.rows = AMPLE_ROWS_A_RANK * ranks;
    int64_t length = larger.fields[OLK_FIELD_TOKENS].row_shape.size[0];
    if (ranks == 1 || rows >= FEW_ROWS_A_RANK * ranks || rows >= AMPLE_STEP_TOKENS / length ||
        (step->plan->data && olk_dataset_rows(step->plan->data) < larger.rows))
        return OLK_OK;
    olk_plan_options options = step->options;
    options.batch = &larger;
    olk_plan *other = olk_plan_create(&options, error);
    if (!other)
        return error->kind;
    double seconds = workload_ranked_layout(step, other, 0).step_seconds;
    olk_plan_destroy(other);
    double seconds_a_row = workload_ranked_layout(step, list->plan, 0).step_seconds / (double)rows;
    double speedup = seconds > 0 ? seconds_a_row * (double)larger.rows / seconds : 0;
    if (speedup >= LEAST_SPEEDUP_TO_MENTION)
        text_append(
            &list->batch_hint,
            "A batch of %s limits the layouts of %s: --batch %" PRId64 " would give %.1f times the tokens/s.",
            format_counted(rows, "row").text, format_counted(ranks, "rank").text, larger.rows, speedup);
    return OLK_OK;
}

static olk_status complete_and_print(request *asked, olk_plan *plan, olk_error *error) {
    listing *list = &asked->list;
    list->plan = plan;
    list->named_gpu = asked->plan.options.gpu != NULL;
    list->network_given = asked->network > 0;
    list->memory_given = asked->plan.options.memory_limit > 0;
    if (olk_plan_count(plan) == 0 &&
        workload_say_ranks_needed(plan, &list->ranks_needed, &list->remedy, error) != OLK_OK)
        return error->kind;
    if (olk_plan_count(plan) > 0 && compare_with_larger_batch(list, error) != OLK_OK)
        return error->kind;
    if (!list->named_gpu && olk_plan_measure(plan, error) != OLK_OK)
        return error->kind;
    if (asked->as_json ? listing_print_json(list) : listing_print(list))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the result");
}

static exit_status report(const olk_error *error) {
    console_note("oarlock: %s", error->message);
    return error->kind == OLK_ERROR_BACKEND || error->kind == OLK_ERROR_OUT_OF_MEMORY ? STATUS_JOB_FAILED
                                                                                      : STATUS_BAD_INPUT;
}

static exit_status make_plan(request *asked) {
    olk_error error;
    olk_hardware hardware = OLK_HARDWARE_INIT;
    if (survey(asked, &hardware, &error) != OLK_OK)
        return report(&error);
    if (asked->plan.options.dtype == UNSET)
        asked->plan.options.dtype = hardware.fast_bf16 ? OLK_BF16 : OLK_F32;
    workload step;
    workload_describe(&step, &asked->plan, &hardware, (int)asked->ranks);
    asked->list.step = &step;
    olk_plan *plan = olk_plan_create(&step.options, &error);
    exit_status status = !plan || complete_and_print(asked, plan, &error) != OLK_OK ? report(&error)
                         : olk_plan_count(plan) > 0                                 ? STATUS_DONE
                                                                                    : STATUS_JOB_FAILED;
    olk_plan_destroy(plan);
    asked->list.step = NULL;
    return status;
}

exit_status plan_command(world place, int count, const char **words) {
    if (place.rank != 0)
        return STATUS_DONE;
    request asked = {.ranks = place.ranks,
                     .list = {.most = LAYOUTS_SHOWN, .word_count = count, .words = words}};
    olk_error error;
    bool helped = false;
    exit_status status = read_options(&asked, count, words, &helped, &error) != OLK_OK ? report(&error)
                         : helped                                                      ? STATUS_DONE
                                                                                       : make_plan(&asked);
    plan_close(&asked.plan);
    return status;
}
