/* Correcting a plan's step times by measurement. It times the best layout's main kernels on this machine, at
 * their real shapes or as near to those as is quick. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "ops/kernels/cost.h"
#include "ops/op.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/wait.h"
#include "scheduler/planner/estimate.h"

#define MOST_GROUPS 64
#define LEAST_SHARE 0.02     /* of a kind's time, for a group to be timed */
#define LONGEST_LAUNCH 10e-3 /* seconds; larger work is scaled down */
#define SECONDS_IN_ALL 0.4
#define MOST_PROBERS 256
#define MOST_STREAMED ((int64_t)4 << 20) /* elements */
#define LAUNCHES_A_WAIT 4
#define NUMBERS_DRAWN 4096

/* Launches that do the same work. */
typedef struct kernel_group {
    olk_kernel_cost work;
    double seconds; /* estimated, of them all */
} kernel_group;

typedef struct kernel_profile {
    kernel_group groups[MOST_GROUPS];
    int count;
    double seconds[OLK_COST_KINDS];
    double streamed_bytes; /* a launch's, weighted by its time */
} kernel_profile;

static bool is_same_work(const olk_kernel_cost *a, const olk_kernel_cost *b) {
    return a->kind == b->kind && memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0 &&
           memcmp(a->transposes, b->transposes, sizeof a->transposes) == 0;
}

/* Returns NULL if the work is new and there is no room for another group. */
static kernel_group *group_for(kernel_profile *seen, const olk_kernel_cost *work) {
    for (int i = 0; i < seen->count; i++)
        if (is_same_work(&seen->groups[i].work, work))
            return &seen->groups[i];
    if (seen->count == MOST_GROUPS)
        return NULL;
    kernel_group *added = &seen->groups[seen->count++];
    added->work = *work;
    return added;
}

static void note_cost(void *context, const olk_kernel_cost *work, double seconds) {
    kernel_profile *seen = context;
    seen->seconds[work->kind] += seconds;
    if (work->kind == OLK_COST_STREAMING)
        seen->streamed_bytes += work->bytes * seconds;
    kernel_group *group = group_for(seen, work);
    if (group)
        group->seconds += seconds;
}

/* One of the ranks that would share the host, which all work at once. */
typedef struct prober {
    const olk_hardware *hardware;
    const kernel_profile *seen;
    pthread_t thread;
    double slowness[OLK_COST_KINDS];
    olk_error error;
} prober;

static void *random_array(olk_call *call, olk_dtype dtype, int64_t count) {
    olk_value drawn = olk_value_create(call, OLK_F32, OLK_SHAPE(count));
    /* Drawing is slow, and hardware is quicker on zeros, so a few numbers are drawn and then repeated. */
    for (int64_t done = 0, more; done < count && olk_ok(call); done += more) {
        more = olk_min_i64(done == 0 ? NUMBERS_DRAWN : done, count - done);
        olk_value from = olk_value_sliced(drawn, 0, 0, more), to = olk_value_sliced(drawn, 0, done, more);
        if (done == 0)
            OLK_LAUNCH(call, fill_normal, .out = olk_value_data(&to), .count = more, .deviation = 0.1F);
        else
            olk_copy(call, &to, &from);
    }
    olk_value converted = olk_dense_as(call, drawn, dtype);
    return olk_value_data(&converted);
}

/* One or two launches, whose memory is the call's. */
typedef struct benchmark {
    olk_kernel_cost_kind kind;
    olk_matmul_args matmul;
    olk_attention_backward_args attention;
    olk_add_args add;
} benchmark;

static double estimated_seconds(const olk_hardware *hardware, const benchmark *task) {
    if (task->kind == OLK_COST_ATTENTION) {
        olk_kernel_cost forward = olk_attention_cost(&task->attention.forward);
        olk_kernel_cost backward = olk_attention_backward_cost(&task->attention);
        return olk_kernel_cost_seconds(hardware, &backward) + olk_kernel_cost_seconds(hardware, &forward);
    }
    olk_kernel_cost work =
        task->kind == OLK_COST_MATMUL ? olk_matmul_cost(&task->matmul) : olk_add_cost(&task->add);
    return olk_kernel_cost_seconds(hardware, &work);
}

static void prepare_matmul(olk_call *call, const olk_hardware *hardware, const olk_kernel_cost *work,
                           benchmark *task) {
    olk_matmul_args *args = &task->matmul;
    *args = (olk_matmul_args){.dtype = work->dtype,
                              .c_dtype = work->transposes[0] ? OLK_F32 : work->dtype,
                              .m = work->sizes[0],
                              .n = work->sizes[1],
                              .k = work->sizes[2],
                              .transpose_a = work->transposes[0],
                              .transpose_b = work->transposes[1]};
    while (estimated_seconds(hardware, task) > LONGEST_LAUNCH && args->m + args->n + args->k > 3) {
        if (args->k > args->m && args->k > args->n)
            args->k /= 2;
        else if (args->m > args->n)
            args->m /= 2;
        else
            args->n /= 2;
    }
    args->a_stride = args->transpose_a ? args->m : args->k;
    args->b_stride = args->transpose_b ? args->k : args->n;
    args->c_stride = args->n;
    args->a = random_array(call, args->dtype, args->m * args->k);
    args->b = random_array(call, args->dtype, args->k * args->n);
    args->c = random_array(call, args->c_dtype, args->m * args->n);
}

static void prepare_attention(olk_call *call, const olk_hardware *hardware, const olk_kernel_cost *work,
                              benchmark *task) {
    olk_attention_args *args = &task->attention.forward;
    int64_t keys = work->sizes[0], heads = work->sizes[1];
    *args = (olk_attention_args){work->dtype,
                                 .batch_size = 1,
                                 .queries = keys,
                                 .keys = keys,
                                 .heads = heads,
                                 .kv_heads = heads,
                                 .head_dim = work->sizes[2],
                                 .scale = 1};
    while (estimated_seconds(hardware, task) > LONGEST_LAUNCH && args->keys > 1) {
        if (args->heads >= 2 * (int64_t)hardware->threads)
            args->heads /= 2;
        else
            args->keys /= 2;
        args->kv_heads = args->heads;
        args->queries = args->keys;
    }
    int64_t token = args->heads * args->head_dim, count = args->keys * token;
    args->query = (olk_heads){random_array(call, args->dtype, count), count, token};
    args->key = args->query;
    args->value = args->query;
    args->out = random_array(call, args->dtype, count);
    args->lse = random_array(call, OLK_F32, args->keys * args->heads);
    task->attention.d_out = args->query.data;
    task->attention.d_query = (olk_heads){random_array(call, args->dtype, count), count, token};
    task->attention.d_key = (olk_heads){random_array(call, args->dtype, count), count, token};
    task->attention.d_value = (olk_heads){random_array(call, args->dtype, count), count, token};
}

/* An addition stands for all that streams through memory. */
static void prepare_add(olk_call *call, const kernel_profile *seen, benchmark *task) {
    double elements = seen->streamed_bytes / seen->seconds[OLK_COST_STREAMING] / (3 * sizeof(float));
    int64_t count = (int64_t)fmax(1, fmin(elements, (double)MOST_STREAMED));
    task->add = (olk_add_args){OLK_F32, .count = count, .period = count};
    task->add.out = random_array(call, OLK_F32, count);
    task->add.a = random_array(call, OLK_F32, count);
    task->add.b = random_array(call, OLK_F32, count);
}

static void launch(const olk_call *call, const benchmark *task) {
    if (task->kind == OLK_COST_MATMUL)
        olk_launch_matmul(call, &task->matmul);
    else if (task->kind == OLK_COST_STREAMING)
        olk_launch_add(call, &task->add);
    else if (olk_launch_attention(call, &task->attention.forward))
        olk_launch_attention_backward(call, &task->attention);
}

/* Measured over estimated time. */
static double time_kernel(const olk_call *outer, const prober *self, const olk_kernel_cost *work,
                          double seconds) {
    olk_call call = olk_call_nested(outer);
    benchmark task = {.kind = work->kind};
    if (work->kind == OLK_COST_MATMUL)
        prepare_matmul(&call, self->hardware, work, &task);
    else if (work->kind == OLK_COST_ATTENTION)
        prepare_attention(&call, self->hardware, work, &task);
    else
        prepare_add(&call, self->seen, &task);
    launch(&call, &task);
    olk_synchronise(&call);
    int at_once = self->hardware->device == OLK_DEVICE_CUDA ? LAUNCHES_A_WAIT : 1;
    double began = olk_now(), launches = 0;
    do {
        for (int i = 0; i < at_once; i++, launches++)
            launch(&call, &task);
    } while (olk_synchronise(&call) && olk_now() - began < seconds);
    double each = (olk_now() - began) / launches;
    olk_call_end(&call);
    return each / estimated_seconds(self->hardware, &task);
}

static void *probe(void *context) {
    prober *self = context;
    const kernel_profile *seen = self->seen;
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = self->hardware->device;
    options.threads = self->hardware->threads;
    options.alone = true;
    const olk_call call = {.job = olk_job_create(&options, &self->error),
                           .origin = {.op = "olk_plan_measure"}};
    double all = 0, estimated[OLK_COST_KINDS] = {0}, measured[OLK_COST_KINDS] = {0};
    for (int kind = 0; kind < OLK_COST_KINDS; kind++)
        all += seen->seconds[kind];
    for (const kernel_group *next = seen->groups; next < seen->groups + seen->count && olk_ok(&call);
         next++) {
        olk_kernel_cost_kind kind = next->work.kind;
        if (next->seconds < LEAST_SHARE * seen->seconds[kind])
            continue;
        estimated[kind] += next->seconds;
        measured[kind] +=
            next->seconds * time_kernel(&call, self, &next->work, SECONDS_IN_ALL * next->seconds / all);
    }
    for (int kind = 0; kind < OLK_COST_KINDS; kind++)
        self->slowness[kind] = estimated[kind] > 0 ? measured[kind] / estimated[kind] : 1;
    olk_job_destroy(call.job, &self->error);
    return NULL;
}

/* Cores that work together may share caches, memory and power. Ranks beyond the cores are estimated. */
static int prober_count(const olk_plan *plan) {
    const olk_hardware *hardware = &plan->hardware;
    int with_cores = hardware->cores / hardware->threads;
    double ranks = fmin(fmin(plan->options.ranks, hardware->ranks_per_host), with_cores);
    return hardware->device == OLK_DEVICE_CPU ? (int)fmax(1, fmin(ranks, MOST_PROBERS)) : 1;
}

/* A step waits for its slowest rank. */
static olk_status measure_slowness(const olk_plan *plan, const kernel_profile *seen,
                                   olk_cost_model *cost_model, olk_error *error) {
    int size = prober_count(plan), started = 0;
    prober *probers = calloc((size_t)size, sizeof *probers);
    if (!probers)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    while (started < size && status == OLK_OK) {
        probers[started] = (prober){&plan->hardware, .seen = seen};
        int code = pthread_create(&probers[started].thread, NULL, probe, &probers[started]);
        if (code == 0)
            started++;
        else
            status = olk_error_set(error, OLK_ERROR_BACKEND, "cannot start a thread to time kernels: %s",
                                   strerror(code));
    }
    memset(cost_model->slowness, 0, sizeof cost_model->slowness);
    for (prober *member = probers; member < probers + started; member++) {
        pthread_join(member->thread, NULL);
        for (int kind = 0; kind < OLK_COST_KINDS; kind++)
            cost_model->slowness[kind] = fmax(cost_model->slowness[kind], member->slowness[kind]);
        if (member->error.kind != OLK_OK) {
            *error = member->error;
            status = error->kind;
        }
    }
    free(probers);
    return status;
}

olk_status olk_plan_measure(olk_plan *plan, olk_error *error) {
    olk_error ignored;
    error = error ? error : &ignored;
    if (!plan)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the plan is NULL");
    if (plan->count == 0)
        return OLK_OK;
    kernel_profile seen = {0};
    olk_candidate_layout first = plan->layouts[0];
    olk_cost_model watching = olk_plan_cost_model(plan), corrected = olk_plan_cost_model(plan);
    watching.observe = note_cost;
    watching.context = &seen;
    if (olk_estimate(plan, watching, &first, error) != OLK_OK)
        return error->kind;
    if (measure_slowness(plan, &seen, &corrected, error) != OLK_OK)
        return error->kind;
    if (olk_estimate(plan, corrected, &first, error) != OLK_OK)
        return error->kind;
    double scale = first.step_seconds / plan->layouts[0].step_seconds;
    for (int i = 0; i < plan->count; i++)
        plan->layouts[i].step_seconds *= scale;
    return OLK_OK;
}
