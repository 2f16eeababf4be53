#include "tools/cli/bench/collectives.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "tools/cli/bench/collective_cases.h"
#include "tools/cli/common/benchmark_job.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "tools/cli/common/option_parser.h"
#include "util/json.h"
#include "util/values.h"

#define DEFAULT_LEAST_BYTES ((int64_t)1 << 10)
#define DEFAULT_MOST_BYTES_ON_CPU ((int64_t)16 << 20)
#define DEFAULT_MOST_BYTES_ON_CUDA ((int64_t)256 << 20)
/* An input and a result, and the bytes from which the input is cast. */
#define BUFFERS 3

static const char *const collective_names[] = {
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall", "sendrecv", "all", NULL};

typedef struct benchmark {
    int chosen; /* a collective, or COLLECTIVES for all */
    int dtype;  /* an olk_dtype */
    int device; /* an olk_device_kind */
    int64_t least_bytes, most_bytes, factor, iterations, warmup;
    double timeout;
    bool as_json;

    olk_job *job;
    olk_job_info info;
    json_t *rows;
    int seed; /* new for each input, since a result's memory may still hold an earlier, right one */
    int64_t wrong;
} benchmark;

static olk_status read_options(benchmark *to, int count, const char **words, bool *helped, olk_error *error) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL}, *const dtypes[] = {"f32", "bf16",
                                                                                           NULL};
    const option table[] = {
        {"op", "NAME",
         "all_reduce, all_gather, reduce_scatter, broadcast, alltoall, sendrecv or all (default)",
         .choice = &to->chosen, .choices = collective_names},
        {"min-bytes", "SIZE", "the first size (default: 1KiB)", .bytes = &to->least_bytes},
        {"max-bytes", "SIZE", "the largest size (default: 256MiB on cuda, 16MiB on cpu)",
         .bytes = &to->most_bytes},
        {"factor", "N", "the ratio of each size to the one before (default: 4)", .integer = &to->factor,
         .least = 2, .most = 1 << 20},
        {"iterations", "N", "timed calls at each size (default: 20)", .integer = &to->iterations, .least = 1,
         .most = 1e9},
        {"warmup", "N", "untimed calls before those (default: 5)", .integer = &to->warmup, .most = 1e9},
        {"dtype", "NAME", "f32 (default) or bf16", .choice = &to->dtype, .choices = dtypes},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &to->device, .choices = devices},
        {"json", NULL, "print one JSON object", .flag = &to->as_json},
        timeout_option(&to->timeout),
    };
    olk_status status =
        options_parse(table, COUNT_OF(table), "[mpirun -np RANKS] oarlock bench collectives [OPTION...]",
                      count, words, helped, error);
    if (status == OLK_OK && to->most_bytes > 0 && to->least_bytes > to->most_bytes)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--min-bytes (%s) is above --max-bytes (%s)",
                             format_count(to->least_bytes).text, format_count(to->most_bytes).text);
    return status;
}

static collective_case case_of(const benchmark *run, collective kind, int64_t bytes) {
    return case_within(kind, bytes, run->dtype, olk_job_rank(run->job, OLK_AXIS_WORLD),
                       olk_job_ranks(run->job, OLK_AXIS_WORLD));
}

/* 0 after the last. */
static int64_t next_size(const benchmark *run, int64_t bytes) {
    return bytes <= run->most_bytes / run->factor ? bytes * run->factor : 0;
}

static bool is_chosen(const benchmark *run, collective kind) {
    return run->chosen == COLLECTIVES || run->chosen == (int)kind;
}

/* Returns the same on every rank, having said why if the sizes will not do. */
static bool resolve_sizes(benchmark *run) {
    int64_t usual =
        run->info.device == OLK_DEVICE_CUDA ? DEFAULT_MOST_BYTES_ON_CUDA : DEFAULT_MOST_BYTES_ON_CPU;
    if (!run->most_bytes)
        run->most_bytes = olk_max_i64(run->least_bytes, usual);
    if (!run->least_bytes)
        run->least_bytes = olk_min_i64(run->most_bytes, DEFAULT_LEAST_BYTES);
    int64_t last = run->least_bytes;
    while (next_size(run, last))
        last = next_size(run, last);

    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(run->job, &memory);
    olk_all_reduce_host(run->job, &memory.limit, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MIN);
    if (last > memory.limit / BUFFERS) {
        console_note("oarlock: a size of %s does not fit: a rank has %s, so keep --max-bytes within %s",
                     format_size(last).text, format_size(memory.limit).text,
                     format_size(memory.limit / BUFFERS).text);
        return false;
    }
    for (collective kind = 0; kind < COLLECTIVES; kind++)
        if (is_chosen(run, kind) && case_of(run, kind, last).count == 0) {
            console_note(
                "oarlock: %s is too little for %s, which needs up to 16 bytes a rank; raise --max-bytes",
                format_counted(last, "byte").text, collective_names[kind]);
            return false;
        }
    return true;
}

static olk_tensor *call(const collective_case *shape, olk_tensor *input) {
    switch (shape->kind) {
    case ALL_REDUCE:
        return olk_all_reduce(input, OLK_AXIS_WORLD, OLK_SUM);
    case ALL_GATHER:
        return olk_all_gather(input, OLK_AXIS_WORLD);
    case REDUCE_SCATTER:
        return olk_reduce_scatter(input, OLK_AXIS_WORLD, OLK_SUM);
    case BROADCAST:
        return olk_broadcast(input, OLK_AXIS_WORLD, 0);
    case ALL_TO_ALL:
        return olk_all_to_all(input, OLK_AXIS_WORLD);
    default:
        return olk_send_receive(input, OLK_AXIS_WORLD, (shape->rank + 1) % shape->ranks,
                                (shape->rank + shape->ranks - 1) % shape->ranks);
    }
}

static olk_tensor *make_input(benchmark *run, const collective_case *shape) {
    int8_t *values = benchmark_allocate(run->job, shape->inputs, 1);
    if (values)
        case_fill(shape, ++run->seed, values);
    olk_tensor *integers = olk_tensor_from(run->job, values, OLK_I8, OLK_SHAPE(shape->inputs), OLK_LOCAL);
    olk_tensor *input = olk_cast(integers, run->dtype);
    olk_release(integers);
    free(values);
    return input;
}

/* This rank's mean, over calls that follow each other with no wait between. */
static double time_calls(benchmark *run, const collective_case *shape) {
    olk_tensor *input = make_input(run, shape);
    for (int64_t i = 0; i < run->warmup && olk_job_status(run->job) == OLK_OK; i++)
        olk_release(call(shape, input));
    olk_barrier(run->job, OLK_AXIS_WORLD);
    double start = benchmark_clock(run->job);
    for (int64_t i = 0; i < run->iterations && olk_job_status(run->job) == OLK_OK; i++)
        olk_release(call(shape, input));
    double seconds = benchmark_clock(run->job) - start;
    olk_release(input);
    return seconds / (double)run->iterations;
}

static int64_t count_wrong(benchmark *run, const collective_case *shape) {
    olk_tensor *input = make_input(run, shape), *result = call(shape, input);
    float *values = benchmark_allocate(run->job, shape->outputs, sizeof *values);
    bool read = values && olk_tensor_read(result, values, OLK_F32, shape->outputs) == OLK_OK;
    int64_t wrong = read ? case_count_wrong(shape, run->seed, values) : 0;
    free(values);
    olk_release(result);
    olk_release(input);
    return wrong;
}

typedef struct measurement {
    double seconds, algorithm_gb_per_s, bus_gb_per_s;
    int64_t wrong;
} measurement;

static int decimals_for(double microseconds) {
    if (microseconds >= 1e4)
        return 0;
    return microseconds >= 100 ? 1 : 2;
}

static void show_row(benchmark *run, const collective_case *shape, const measurement *row) {
    double microseconds = row->seconds * 1e6;
    if (!run->as_json) {
        console_result("%12" PRId64 "  %12" PRId64 "  %8s  %6s  %6d  %7.*f  %6.2f  %6.2f  %6" PRId64,
                       shape->bytes, shape->count, run->dtype == OLK_F32 ? "float" : "bfloat16",
                       case_sums(shape) ? "sum" : "none", shape->kind == BROADCAST ? 0 : -1,
                       decimals_for(microseconds), microseconds, row->algorithm_gb_per_s, row->bus_gb_per_s,
                       row->wrong);
        return;
    }
    json_t *object = json_pack("{ss sI sI so so so sI}", "op", collective_names[shape->kind], "size",
                               (json_int_t)shape->bytes, "count", (json_int_t)shape->count, "time_us",
                               json_from_real(microseconds), "algbw", json_from_real(row->algorithm_gb_per_s),
                               "busbw", json_from_real(row->bus_gb_per_s), "wrong", (json_int_t)row->wrong);
    if (json_array_append_new(run->rows, object) != 0)
        benchmark_raise_no_memory(run->job);
}

static bool run_case(benchmark *run, const collective_case *shape, measurement *row) {
    double sums[2] = {time_calls(run, shape)};
    sums[1] = (double)count_wrong(run, shape);
    if (olk_all_reduce_host(run->job, sums, OLK_F64, 2, OLK_AXIS_WORLD, OLK_SUM) != OLK_OK)
        return false;
    *row = (measurement){.seconds = sums[0] / shape->ranks, .wrong = (int64_t)sums[1]};
    row->algorithm_gb_per_s = (double)shape->bytes / row->seconds / 1e9;
    row->bus_gb_per_s = row->algorithm_gb_per_s * case_bus_factor(shape);
    return true;
}

static bool run_collective(benchmark *run, collective kind) {
    static const char columns[] = "# %10s  %12s  %8s  %6s  %6s  %7s  %6s  %6s%s";
    if (!run->as_json) {
        console_result("#\n# %s", collective_names[kind]);
        console_result(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw",
                       "  #wrong");
        console_result(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
    }
    double bus_sum = 0;
    int64_t rows = 0, wrong = 0;
    for (int64_t bytes = run->least_bytes; bytes; bytes = next_size(run, bytes)) {
        collective_case shape = case_of(run, kind, bytes);
        measurement row;
        if (shape.count == 0)
            continue;
        if (!run_case(run, &shape, &row))
            return false;
        show_row(run, &shape, &row);
        rows++;
        bus_sum += row.bus_gb_per_s;
        wrong += row.wrong;
    }
    run->wrong += wrong;
    if (!run->as_json)
        console_result("# Out of bounds values : %" PRId64 " %s\n# Avg bus bandwidth    : %g", wrong,
                       wrong ? "FAILED" : "OK", bus_sum / (double)rows);
    return true;
}

static void print_json(const benchmark *run, int ranks) {
    json_t *result = json_pack("{si si so ss sI sO}", "ranks", ranks, "hosts", run->info.hosts, "device",
                               json_from_bytes(run->info.device_name), "dtype", olk_dtype_name(run->dtype),
                               "wrong", (json_int_t)run->wrong, "rows", run->rows);
    console_json(result);
}

static void run_all(benchmark *run, int ranks) {
    if (run->info.warning[0])
        console_note("warning: %s", run->info.warning);
    if (ranks == 1)
        console_note("warning: one rank only copies; start several with mpirun or srun");
    if (!run->as_json)
        console_result("# %s on %s, rank 0 on %s; the mean of %s after %s to warm up",
                       format_counted(ranks, "rank").text, format_counted(run->info.hosts, "host").text,
                       run->info.device_name, format_counted(run->iterations, "call").text,
                       format_count(run->warmup).text);
    for (collective kind = 0; kind < COLLECTIVES; kind++)
        if (is_chosen(run, kind) && !run_collective(run, kind))
            return;
    if (run->as_json)
        print_json(run, ranks);
}

static exit_status run_job(benchmark *run, world place) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = run->device;
    options.timeout = run->timeout;
    olk_error error;
    run->job = olk_job_create(&options, &error);
    if (!run->job)
        return report_start_failure(place, &error);
    olk_job_describe(run->job, &run->info);
    bool possible = resolve_sizes(run);
    if (possible)
        run_all(run, place.ranks);
    exit_status status = benchmark_job_end(place, run->job);
    if (status != STATUS_DONE)
        return status;
    if (!possible)
        return STATUS_BAD_INPUT;
    if (run->wrong == 0)
        return STATUS_DONE;
    console_note("oarlock: the collectives gave %s", format_counted(run->wrong, "wrong value").text);
    return STATUS_JOB_FAILED;
}

exit_status bench_collectives(world place, int count, const char **words) {
    benchmark run = {
        .chosen = COLLECTIVES, .factor = 4, .iterations = 20, .warmup = 5, .info = OLK_JOB_INFO_INIT};
    olk_error error;
    bool helped = false;
    if (read_options(&run, count, words, &helped, &error) != OLK_OK) {
        console_note("oarlock: %s", error.message);
        return STATUS_BAD_INPUT;
    }
    if (helped)
        return STATUS_DONE;
    run.rows = json_array();
    exit_status status = run_job(&run, place);
    json_decref(run.rows);
    return status;
}
