/* Tests the autotuning of cuBLASLt's algorithms. The simulator's algorithms have known speeds, which its
 * clock reports. */
#include <math.h>
#include <stdlib.h>

#include "runtime/device/profiling.h"
#include "tests/ops/cuda/twins.h"
#include "tests/sim/probe.h"

/* Of the heuristic's first choice, of the fastest, and of the fastest that rounds only to f32. */
#define FIRST_RATE 1e12
#define BEST_RATE 4e12
#define BEST_BF16_RATE 2e12

enum {
    M = 1024,
    N = 1024,
    K = 512
};

static const olk_sim_probe *simulator;

static int open_simulator(void **state) {
    simulator = plugin_symbol(OLK_SIM_PROBE);
    return open_twins(state);
}

/* Operands that are zeros, whatever their type. */
static olk_matmul_args large_matmul(olk_dtype c_dtype) {
    olk_matmul_args args = {OLK_BF16,      c_dtype,       .m = M,        .n = N,         .k = K,
                            .a_stride = K, .b_stride = N, .c_stride = N, .tunable = true};
    const size_t bytes = 8 << 20;
    check_done(&cuda, cuda.table->fill(&cuda.device, cuda.memory, 0, 3 * bytes));
    args.a = cuda.memory;
    args.b = cuda.memory + bytes;
    args.c = cuda.memory + 2 * bytes;
    return args;
}

/* A repeated matmul is charged its algorithm's time. The least of a few has none of the host's delays. */
static double rate_of(const olk_matmul_args *args) {
    const olk_profiling_table *clock = cuda.table->profiling;
    olk_device_event *began, *ended;
    check_done(&cuda, clock->timer_create(&cuda.device, &began));
    check_done(&cuda, clock->timer_create(&cuda.device, &ended));
    RUN(&cuda, matmul, args);
    double least = INFINITY, seconds;
    for (int i = 0; i < 5; i++) {
        check_done(&cuda, cuda.table->event_record(&cuda.device, began, OLK_STREAM_COMPUTE));
        for (int run = 0; run < 4; run++)
            RUN(&cuda, matmul, args);
        check_done(&cuda, cuda.table->event_record(&cuda.device, ended, OLK_STREAM_COMPUTE));
        while (cuda.table->event_query(&cuda.device, ended) == OLK_PENDING)
            continue;
        check_done(&cuda, clock->timer_elapsed(&cuda.device, began, ended, &seconds));
        least = fmin(least, seconds / 4);
    }
    cuda.table->event_destroy(&cuda.device, began);
    cuda.table->event_destroy(&cuda.device, ended);
    return 2.0 * (double)(args->m * args->n * args->k) / least;
}

#define assert_rate(args, rate) assert_near(rate_of(args), rate, 0.25 * (rate))

static olk_result try_while_busy(const olk_matmul_args *args) {
    cuda.device.idle = false;
    olk_result result = cuda.kernels->matmul(&cuda.device, args, NULL);
    cuda.device.idle = true;
    return result;
}

static void the_fastest_algorithm_is_chosen(void **state) {
    (void)state;
    olk_matmul_args into_f32 = large_matmul(OLK_F32), into_bf16 = large_matmul(OLK_BF16);
    assert_rate(&into_f32, BEST_RATE);
    assert_rate(&into_bf16, BEST_BF16_RATE);
}

static void replicas_and_deterministic_jobs_keep_the_first_choice(void **state) {
    (void)state;
    olk_matmul_args args = large_matmul(OLK_F32);
    assert_rate(&args, BEST_RATE);
    args.tunable = false;
    assert_rate(&args, FIRST_RATE);
    args.tunable = cuda.device.deterministic = true;
    assert_rate(&args, FIRST_RATE);
}

/* With a ragged end along k, the matmul is two launches, of which the second adds to the first. */
static void timing_waits_for_an_idle_device_once(void **state) {
    (void)state;
    olk_matmul_args args = large_matmul(OLK_BF16);
    args.k = 1027;
    args.a_stride = 1032;
    simulator->start();
    assert_int_equal(try_while_busy(&args), OLK_PENDING);
    assert_int_equal(simulator->stop().launches, 0);
    simulator->start();
    RUN(&cuda, matmul, &args);
    assert_int_equal(simulator->stop().allocations, 0);
    simulator->start();
    assert_int_equal(try_while_busy(&args), OLK_DONE);
    olk_sim_record warm = simulator->stop();
    assert_int_equal(warm.launches, 2);
    assert_int_equal(warm.host_waits, 0);
}

/* The first sum comes before the shape is timed, and the second after. */
static void sum_set_and_sum(twin *side) {
    olk_matmul_args args = {
        .m = M, .n = N, .k = K, .a_stride = K, .b_stride = N, .c_stride = N, .tunable = true};
    args.a = take_floats(side, (int64_t)M * K);
    args.b = take_floats(side, (int64_t)K * N);
    for (int i = 0; i < 3; i++) {
        args.c = take_floats(side, (int64_t)M * N);
        args.accumulate = i != 1;
        RUN(side, matmul, &args);
    }
}

static void timing_leaves_sums_alone(void **state) {
    (void)state;
    compare_twins(sum_set_and_sum, 1e-4);
}

static void new_shapes_soon_stop_waiting(void **state) {
    (void)state;
    olk_matmul_args first = large_matmul(OLK_F32), args = first;
    int waits = 0;
    for (; try_while_busy(&args) == OLK_PENDING; args.m++) {
        assert_in_range(++waits, 1, 64);
        RUN(&cuda, matmul, &args);
    }
    assert_in_range(waits, 32, 64);
    /* A timed shape stays in the cache of algorithms, however many small shapes follow. */
    for (args.m = 1, args.n = 1; args.k > 200; args.k--)
        RUN(&cuda, matmul, &args);
    assert_rate(&first, BEST_RATE);
}

static int64_t matmuls_launched(void) {
    olk_sim_record record = simulator->stop();
    int64_t count = 0;
    for (int64_t i = 0; i < record.log_length; i++)
        count += record.log[i].work == OLK_SIM_MATMUL;
    return count;
}

static olk_tensor *rows_of_zeros(olk_job *job, olk_placement placement) {
    float *zeros = calloc((size_t)M * K, sizeof *zeros);
    olk_tensor *rows = olk_tensor_from(job, zeros, OLK_F32, OLK_SHAPE(M, K), placement);
    free(zeros);
    return rows;
}

/* Ranks may time differently, and must still agree on what is replicated. */
static void a_job_times_only_what_has_no_replicas(void **state) {
    (void)state;
    simulator = plugin_symbol(OLK_SIM_PROBE);
    for (int scores = 0; scores < 2; scores++) {
        olk_job *job = test_job_create(NULL);
        olk_tensor *weight = olk_zeros(job, OLK_F32, OLK_SHAPE(N, K));
        for (int own = 0; own < 2; own++) {
            olk_tensor *input = rows_of_zeros(job, own ? OLK_LOCAL : OLK_REPLICATED);
            simulator->start();
            if (scores)
                olk_linear_cross_entropy(input, weight, olk_zeros(job, OLK_I32, OLK_SHAPE(M)));
            else
                olk_linear(input, weight, NULL);
            assert_job_ok(job);
            assert_int_equal(matmuls_launched() > 1, own);
        }
        test_job_destroy(job);
    }
}

int main(int count, char **words) {
    (void)words;
    const struct CMUnitTest of_ranks[] = {cmocka_unit_test(a_job_times_only_what_has_no_replicas)};
#define ON_A_NEW_DEVICE(test) cmocka_unit_test_setup_teardown(test, open_simulator, close_twins)
    const struct CMUnitTest of_a_device[] = {
        ON_A_NEW_DEVICE(the_fastest_algorithm_is_chosen),
        ON_A_NEW_DEVICE(replicas_and_deterministic_jobs_keep_the_first_choice),
        ON_A_NEW_DEVICE(timing_waits_for_an_idle_device_once),
        ON_A_NEW_DEVICE(timing_leaves_sums_alone),
        ON_A_NEW_DEVICE(new_shapes_soon_stop_waiting),
    };
    return count > 1 ? cmocka_run_group_tests(of_ranks, NULL, NULL)
                     : cmocka_run_group_tests(of_a_device, NULL, NULL);
}
