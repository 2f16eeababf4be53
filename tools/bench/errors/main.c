/* Times Oarlock's error handling on the processor. Run it on an idle machine:
 *
 *     mpirun -np 8 --bind-to none --oversubscribe build/bin/bench_errors recovery --model DIR
 *     mpirun -np 2 --bind-to none build/bin/bench_errors overhead --model DIR
 */
#include <inttypes.h>
#include <popt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/errors/benchmarks.h"
#include "tools/bench/errors/timing.h"

typedef struct settings {
    olk_status (*benchmark)(const workload *work);
    char *model;
    int f32;
    int errors, steps, batch_size, seq_len;
} settings;

static olk_status check_settings(const settings *given, int ranks, olk_error *error) {
    if (given->errors < 1 || given->errors > MOST_ROUNDS || given->steps < 1 || given->steps > MOST_ROUNDS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--errors (%d) and --steps (%d) must be from 1 to %d",
                             given->errors, given->steps, MOST_ROUNDS);
    if (given->batch_size < 1 || given->seq_len < 1)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--batch (%d) and --seq-len (%d) must be at least 1",
                             given->batch_size, given->seq_len);
    if (ranks < 2)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "this needs two ranks or more: start it with mpirun");
    return OLK_OK;
}

static olk_status read_settings(int count, const char **words, settings *given, olk_error *error) {
    *given = (settings){.errors = 200, .steps = 20, .batch_size = 8, .seq_len = 256};
    const unsigned number = POPT_ARG_INT | POPT_ARGFLAG_SHOW_DEFAULT;
    const struct poptOption table[] = {
        {"model", 0, POPT_ARG_STRING, &given->model, 0, "a Hugging Face folder (default: the built-in model)",
         "DIR"},
        {"f32", 0, POPT_ARG_NONE, &given->f32, 0, "compute in f32 even where bf16 is faster", NULL},
        {"errors", 0, number, &given->errors, 0, "recovery: errors to time", "N"},
        {"steps", 0, number, &given->steps, 0, "overhead: steps to time", "N"},
        {"batch", 0, number, &given->batch_size, 0, "overhead: the global batch size", "N"},
        {"seq-len", 0, number, &given->seq_len, 0, "overhead: the sequence length", "T"},
        POPT_AUTOHELP POPT_TABLEEND};
    poptContext context = poptGetContext(NULL, count, words, table, 0);
    poptSetOtherOptionHelp(context, "recovery|overhead [OPTION...]");
    int code = poptGetNextOpt(context);
    const char *name = poptGetArg(context);
    if (code == -1 && name && !poptPeekArg(context))
        given->benchmark = strcmp(name, "recovery") == 0   ? bench_recovery
                           : strcmp(name, "overhead") == 0 ? bench_overhead
                                                           : NULL;
    if (code != -1)
        olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: %s", poptBadOption(context, 0), poptStrerror(code));
    else if (!given->benchmark)
        olk_error_set(error, OLK_ERROR_ARGUMENT, "name one benchmark: recovery or overhead");
    poptFreeContext(context);
    return given->benchmark ? OLK_OK : OLK_ERROR_ARGUMENT;
}

static void run_on_model(olk_job *job, const olk_lm_source *source, const settings *given) {
    olk_job_info machine = OLK_JOB_INFO_INIT;
    olk_lm_info model = OLK_LM_INFO_INIT;
    olk_job_describe(job, &machine);
    olk_lm_source_describe(source, &model);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = machine.fast_bf16 && !given->f32 ? OLK_BF16 : OLK_F32;
    olk_lm *lm = olk_lm_create(job, source, &options);
    if (!lm)
        return;
    workload work = {.job = job,
                     .model = olk_lm_model(lm),
                     .optimizer = olk_optimizer_create(olk_lm_model(lm), NULL),
                     .vocabulary = model.vocabulary,
                     .batch_size = given->batch_size,
                     .seq_len = given->seq_len,
                     .rounds = given->benchmark == bench_recovery ? given->errors : given->steps,
                     .prints = olk_job_rank(job, OLK_AXIS_WORLD) == 0};
    if (work.prints) {
        printf("%s; ranks: %d; threads a rank: %d\n", machine.device_name, olk_job_ranks(job, OLK_AXIS_WORLD),
               machine.threads);
        printf("%s with %" PRId64 " parameters, in %s\n", model.family, model.parameters,
               olk_dtype_name(options.dtype));
    }
    if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK)
        given->benchmark(&work);
    olk_optimizer_destroy(work.optimizer);
    olk_lm_destroy(lm);
}

static olk_status run(const settings *given, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return error->kind;
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = true;
    olk_lm_source *source = olk_lm_source_open(given->model, &opening, error);
    if (source)
        run_on_model(job, source, given);
    else
        olk_raise(job, error);
    olk_lm_source_close(source);
    return olk_job_destroy(job, error);
}

int main(int argc, const char **argv) {
    int rank = 0, ranks = 1;
    settings given;
    olk_error error;
    bool done = olk_world_start(&rank, &ranks, &error) == OLK_OK;
    done = read_settings(argc, argv, &given, &error) == OLK_OK && done &&
           check_settings(&given, ranks, &error) == OLK_OK && run(&given, &error) == OLK_OK;
    free(given.model);
    if (!done && rank == 0) {
        char text[OLK_ERROR_TEXT_SIZE];
        olk_error_format(&error, text, sizeof text);
        fprintf(stderr, "bench_errors: %s\n", text);
    }
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
