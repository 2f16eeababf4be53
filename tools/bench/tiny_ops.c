/* bench_tiny_ops [CALLS] prints what a call of each op on tiny tensors costs on cpu, in nanoseconds of this
 * thread's time: without the tape, and with it. That includes releasing the result. tiny_ops.py interleaves
 * its runs with PyTorch's. */
#include <oarlock.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    SIDE = 4,
    CALLS_IN_A_SCOPE = 100
};

static olk_tensor *add(olk_tensor *a, olk_tensor *b) {
    return olk_add(a, b);
}

static olk_tensor *multiply(olk_tensor *a, olk_tensor *b) {
    return olk_multiply(a, b);
}

static olk_tensor *relu(olk_tensor *a, olk_tensor *b) {
    (void)b;
    return olk_relu(a);
}

static olk_tensor *sum(olk_tensor *a, olk_tensor *b) {
    (void)b;
    return olk_sum(a, OLK_ALL_AXES, false);
}

static olk_tensor *matmul(olk_tensor *a, olk_tensor *b) {
    return olk_matmul(a, b);
}

typedef olk_tensor *op_function(olk_tensor *a, olk_tensor *b);

static const struct {
    const char *name;
    op_function *call;
} ops[] = {{"add", add}, {"multiply", multiply}, {"relu", relu}, {"sum", sum}, {"matmul", matmul}};

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double cost_of(olk_job *job, op_function *call, olk_tensor *a, olk_tensor *b, long scopes) {
    double start = 0;
    /* The first scope fills the memory pool, and is not timed. */
    for (long scope = -1; scope < scopes; scope++) {
        start = scope == 0 ? nanoseconds() : start;
        olk_scope_begin(job);
        for (int i = 0; i < CALLS_IN_A_SCOPE; i++)
            call(a, b);
        olk_scope_end(job);
    }
    return (nanoseconds() - start) / (double)(scopes * CALLS_IN_A_SCOPE);
}

static void measure(olk_job *job, long scopes) {
    float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = (float)i / SIDE - 2;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_parameter *weight = olk_model_add_parameter(model, "weight", OLK_SHAPE(SIDE, SIDE), NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_parameter_write(weight, 0, (int64_t)SIDE * SIDE, values);
    olk_tensor *trained = olk_keep(olk_parameter_tensor(weight));
    olk_tensor *constant = olk_tensor_from(job, values, OLK_F32, OLK_SHAPE(SIDE, SIDE), OLK_REPLICATED);
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        double plain = cost_of(job, ops[i].call, constant, constant, scopes);
        double recorded = cost_of(job, ops[i].call, trained, constant, scopes);
        if (olk_job_status(job) == OLK_OK)
            printf("%s %.0f %.0f\n", ops[i].name, plain, recorded);
    }
    olk_model_destroy(model);
}

int main(int argc, char **argv) {
    long scopes = (argc > 1 ? strtol(argv[1], NULL, 10) : 100000) / CALLS_IN_A_SCOPE;
    if (argc > 2 || scopes < 1) {
        fprintf(stderr, "usage: bench_tiny_ops [CALLS], with at least %d calls\n", CALLS_IN_A_SCOPE);
        return 2;
    }
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    olk_error error;
    olk_job *job = olk_job_create(&options, &error);
    if (job)
        measure(job, scopes);
    if (job && olk_job_destroy(job, &error) == OLK_OK)
        return 0;
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    fprintf(stderr, "%s\n", text);
    return 1;
}
