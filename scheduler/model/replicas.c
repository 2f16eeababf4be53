/* Checking that the replicas of the weights and of the optimizer state have not drifted apart.
 *
 * Each rank hashes its copies on its device, and turns the hashes into numbers that add up to zero over all
 * ranks if the copies agree. A check that passes therefore costs one small all-reduce. Only after a failure
 * do the ranks hash parameter by parameter, to say what differs and where. */
#include "scheduler/model/replicas.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "runtime/tensor/shape.h"
#include "scheduler/model/drift_report.h"

/* A full check takes about as long as an update, which is only a part of a step. */
#define STEPS_BETWEEN_CHECKS 100
/* These count the targets of each data-parallel rank. Hashing the weights takes about as long as training on
 * 50 tokens on a GPU, judged by its memory bandwidth, and on 10 tokens on cpu. */
#define TARGETS_BETWEEN_GPU_CHECKS 16384
#define TARGETS_BETWEEN_CPU_CHECKS 2048
/* Launches, a wait and a vote cost a GPU a fraction of a millisecond, however small the model. This many
 * targets times parameters take an H100 at least 60 ms. */
#define WORK_BETWEEN_GPU_CHECKS 1e13

/* What is hashed. The first kinds are those of olk_array, whose values are the master weights. */
enum {
    MASTERS = OLK_ARRAY_VALUES,
    WEIGHTS = OLK_ARRAYS,
    /* A master that ZeRO has left with no replica must still round to its rank's own weight. */
    ROUNDED_MASTERS,
    OWN_WEIGHTS,
    KINDS
};

static bool is_optimizer_state(int kind) {
    return kind > MASTERS && kind < OLK_ARRAYS;
}

typedef struct check {
    olk_model *model;
    const olk_optimizer *optimizer;
    bool weights_only;
    bool by_parameter; /* each parameter is hashed by itself, and not as a part of its bucket */
} check;

/* A range of a bucket, that starts and ends at multiples of 16 bytes. */
typedef struct unit {
    const olk_bucket *bucket;
    olk_range range;
} unit;

static int unit_count(const check *of) {
    return of->by_parameter ? of->model->parameter_count : of->model->bucket_count;
}

static unit unit_at(const check *of, int index) {
    if (!of->by_parameter)
        return (unit){&of->model->buckets[index], {0, of->model->buckets[index].count}};
    const olk_parameter *parameter = of->model->parameters[index];
    const olk_bucket *bucket = parameter->bucket;
    int64_t end = bucket->count;
    for (int i = bucket->parameter_count - 1; bucket->parameters[i] != parameter; i--)
        end = bucket->parameters[i]->offset;
    return (unit){bucket, {parameter->offset, end - parameter->offset}};
}

/* Where a bucket has none, ops read its masters, and the check counts those as the weights. */
static bool has_separate_masters(const olk_bucket *bucket) {
    return bucket->policy.masters != OLK_MASTERS_ARE_WEIGHTS;
}

/* Extends a rank's group of replicas along an axis on which they are copies of each other. */
static void add_replicated_axis(olk_replica *replica, const olk_job *job, olk_axis axis) {
    replica->shard *= job->ranks[axis];
    replica->count *= job->ranks[axis];
    if (job->rank[axis] > 0)
        replica->is_first = false;
}

/* The ranks that should have the same bits as this one. */
static olk_replica replica_of(const olk_job *job, const olk_bucket *bucket, int kind) {
    const bool is_replicated[] = {[OLK_AXIS_DATA] = !bucket->policy.dp_sharded ||
                                                    (kind == WEIGHTS && olk_bucket_keeps_weights(bucket)),
                                  [OLK_AXIS_TENSOR] = !bucket->tp_sharded};
    olk_replica replica = {.count = bucket->stage_count,
                           .is_first = bucket->stages[0] == job->rank[OLK_AXIS_PIPELINE]};
    for (olk_axis axis = OLK_AXIS_DATA; axis <= OLK_AXIS_TENSOR; axis++) {
        if (is_replicated[axis])
            add_replicated_axis(&replica, job, axis);
        else
            replica.shard = replica.shard * job->ranks[axis] + job->rank[axis];
    }
    return replica;
}

static olk_value own_part(unit part, const olk_value *of_shard) {
    if (!of_shard->storage)
        return OLK_NO_VALUE;
    return olk_bucket_slice(part.bucket, of_shard, olk_overlap(part.bucket->shard, part.range));
}

/* This rank's values of a kind, which are absent or empty if it has none. */
static olk_value local_values(const check *of, unit part, int kind) {
    const olk_bucket *bucket = part.bucket;
    if (kind == MASTERS || kind == ROUNDED_MASTERS)
        return has_separate_masters(bucket) ? own_part(part, &bucket->masters) : OLK_NO_VALUE;
    if (is_optimizer_state(kind)) {
        if (!of->optimizer)
            return OLK_NO_VALUE;
        return own_part(part, &of->optimizer->of_bucket[bucket - of->model->buckets].arrays[kind]);
    }
    if (kind == WEIGHTS && olk_bucket_keeps_weights(bucket))
        return olk_value_sliced(bucket->weights, 0, part.range.first, part.range.count);
    return own_part(part, &bucket->weight_shard);
}

static bool is_compared(const check *of, unit part, int kind) {
    const olk_job *job = of->model->job;
    if (!part.bucket->on_this_stage || (of->weights_only && kind != WEIGHTS))
        return false;
    if (kind < ROUNDED_MASTERS)
        return replica_of(job, part.bucket, kind).count > 1 && local_values(of, part, kind).storage;
    return replica_of(job, part.bucket, MASTERS).count == 1 && has_separate_masters(part.bucket);
}

/* Returns [units, KINDS], which the caller frees, or NULL with the job's error. */
static uint64_t *hash_units(const olk_call *outer, const check *of) {
    olk_call call = olk_call_nested(outer);
    int64_t count = (int64_t)unit_count(of) * KINDS;
    uint64_t *hashes = olk_host_allocate(&call, (size_t)count, sizeof *hashes);
    olk_await(&call, of->model->last_ticket);
    olk_value totals = olk_value_zeros(&call, OLK_I64, OLK_SHAPE(count));
    for (int64_t i = 0; i < count && olk_ok(&call); i++) {
        unit part = unit_at(of, (int)(i / KINDS));
        int kind = (int)(i % KINDS);
        olk_value values = is_compared(of, part, kind) ? local_values(of, part, kind) : OLK_NO_VALUE;
        if (olk_value_data(&values))
            OLK_LAUNCH(&call, hash, (uint64_t *)olk_value_data(&totals) + i, values.dtype,
                       olk_value_data(&values), values.shape.size[0],
                       .rounds = kind == ROUNDED_MASTERS && of->model->dtype == OLK_BF16);
    }
    if (!olk_download(&call, hashes, olk_value_data(&totals), (size_t)count * sizeof *hashes)) {
        free(hashes);
        hashes = NULL;
    }
    olk_call_end(&call);
    return hashes;
}

/* Mixed with what it is the hash of, so that two differences cannot cancel. */
static uint64_t salted(uint64_t hash, int64_t index, int shard) {
    const uint64_t words[] = {hash, (uint64_t)index, (uint64_t)shard};
    return XXH3_64bits(words, sizeof words);
}

/* The first replica subtracts what all the others add, modulo 2^64. */
static uint64_t addend_at(const check *of, const uint64_t *hashes, int64_t index) {
    const olk_job *job = of->model->job;
    unit part = unit_at(of, (int)(index / KINDS));
    int kind = (int)(index % KINDS), rank = job->rank[OLK_AXIS_WORLD];
    if (kind == OWN_WEIGHTS || !is_compared(of, part, kind))
        return 0;
    if (kind == ROUNDED_MASTERS)
        return salted(hashes[index], index, rank) - salted(hashes[index - kind + OWN_WEIGHTS], index, rank);
    olk_replica replica = replica_of(job, part.bucket, kind);
    uint64_t weight = replica.is_first ? 1 - (uint64_t)replica.count : 1;
    return weight * salted(hashes[index], index, replica.shard);
}

static void report(const olk_call *call, const check *of, const uint64_t *hashes, int64_t index) {
    static const char *const names[] = {[MASTERS] = "the master weights",
                                        [OLK_ARRAY_EXP_AVG] = "the optimizer's exp_avg values",
                                        [OLK_ARRAY_EXP_AVG_SQ] = "the optimizer's exp_avg_sq values",
                                        [OLK_ARRAY_MOMENTUM] = "the optimizer's momentum buffers",
                                        [WEIGHTS] = "the weights"};
    const olk_parameter *parameter = of->model->parameters[index / KINDS];
    int kind = (int)(index % KINDS);
    if (kind == ROUNDED_MASTERS) {
        if (addend_at(of, hashes, index) != 0)
            olk_drift_report_masters(call, parameter->name);
        return;
    }
    olk_replica own = {0};
    if (parameter->bucket->on_this_stage)
        own = replica_of(call->job, parameter->bucket, kind);
    olk_drift_report_replicas(call, names[kind], parameter->name, own, hashes[index]);
}

/* Raises the error on a rank that has the first difference. */
static void diagnose(const olk_call *call, check of) {
    of.by_parameter = true;
    int64_t count = (int64_t)unit_count(&of) * KINDS, first = 0;
    uint64_t *hashes = hash_units(call, &of);
    uint64_t *sums = olk_host_allocate(call, (size_t)count, sizeof *sums);
    for (int64_t i = 0; hashes && sums && i < count; i++)
        sums[i] = addend_at(&of, hashes, i);
    if (hashes && sums && olk_host_reduce(call, OLK_AXIS_WORLD, sums, OLK_I64, count, OLK_SUM)) {
        while (first < count && sums[first] == 0)
            first++;
        if (first < count)
            report(call, &of, hashes, first);
        else
            olk_fail(call, OLK_ERROR_MISMATCH,
                     "the replicas differed, and agreed when they were read again: "
                     "some rank's memory is unreliable");
    }
    free(sums);
    free(hashes);
}

static bool replicas_agree(const olk_call *call, check of) {
    olk_model *model = of.model;
    if (call->job->ranks[OLK_AXIS_WORLD] == 1 || call->job->device_info.shapes_only)
        return olk_ok(call);
    enum {
        OF_MODEL,
        OF_OPTIMIZER,
        OPTIMIZERS,
        SUMS
    };
    uint64_t sums[SUMS] = {[OPTIMIZERS] = of.optimizer ? 1 : 0};
    uint64_t *hashes = hash_units(call, &of);
    for (int64_t i = 0; hashes && i < (int64_t)unit_count(&of) * KINDS; i++) {
        if (is_optimizer_state((int)(i % KINDS)))
            sums[OF_OPTIMIZER] += addend_at(&of, hashes, i);
        else
            sums[OF_MODEL] += addend_at(&of, hashes, i);
    }
    free(hashes);
    if (!olk_host_reduce(call, OLK_AXIS_WORLD, sums, OLK_I64, SUMS, OLK_SUM))
        return false;
    /* Destroying an optimizer is local, so some ranks may be done with theirs. */
    if (sums[OPTIMIZERS] < (uint64_t)call->job->ranks[OLK_AXIS_WORLD])
        of.optimizer = NULL;
    if (sums[OF_MODEL] != 0 || (of.optimizer && sums[OF_OPTIMIZER] != 0)) {
        diagnose(call, of);
        /* This cannot pass, and waits for the error on the ranks that have not raised it. */
        olk_host_barrier(call, OLK_AXIS_WORLD);
        return false;
    }
    model->unchecked_targets = 0;
    if (!of.weights_only)
        model->unchecked_steps = 0;
    return true;
}

bool olk_replicas_check(const olk_call *call, olk_model *model, const olk_optimizer *optimizer) {
    return replicas_agree(call, (check){model, .optimizer = optimizer ? optimizer : model->optimizer});
}

bool olk_replicas_check_new_weights(const olk_call *call, olk_model *model) {
    if (model->unchecked_targets == 0)
        return true;
    return replicas_agree(call, (check){.model = model, .weights_only = true});
}

/* Every rank gets the same number, so that all of them check in the same step. */
static double targets_between_checks(const olk_model *model) {
    const olk_job *job = model->job;
    if (job->info.device != OLK_DEVICE_CUDA)
        return TARGETS_BETWEEN_CPU_CHECKS;
    double parameters = 0;
    for (int i = 0; i < model->parameter_count; i++)
        parameters += (double)olk_shape_count(model->parameters[i]->shape);
    double on_a_rank = parameters / job->ranks[OLK_AXIS_TENSOR] / job->ranks[OLK_AXIS_PIPELINE];
    return fmax(TARGETS_BETWEEN_GPU_CHECKS, WORK_BETWEEN_GPU_CHECKS / on_a_rank);
}

/* The weights are compared more often than the rest, because an update can hide their drift: in bf16 and
 * under ZeRO it writes them afresh from the masters. */
bool olk_replicas_check_if_due(const olk_call *call, const olk_optimizer *optimizer) {
    olk_model *model = optimizer->model;
    if (model->unchecked_steps >= STEPS_BETWEEN_CHECKS)
        return olk_replicas_check(call, model, optimizer);
    if (model->unchecked_targets / call->job->ranks[OLK_AXIS_DATA] < targets_between_checks(model))
        return true;
    return olk_replicas_check_new_weights(call, model);
}

/* Flips the highest bit of the first element's fraction. */
static void flip_bit(const olk_call *call, olk_value values) {
    unsigned char element[sizeof(float)];
    size_t size = olk_dtype_size(values.dtype);
    if (!olk_download(call, element, olk_value_data(&values), size))
        return;
    element[size - 2] ^= 0x40;
    olk_upload(call, olk_value_data(&values), element, size);
}

/* Each parameter of which this rank has some is a chance for the fault. */
static void inject_drift(const olk_call *call, const check *of, olk_fault_place place, int kind,
                         int fallback_kind) {
    for (int i = 0; i < unit_count(of); i++) {
        unit part = unit_at(of, i);
        olk_value values = local_values(of, part, kind);
        if (!values.storage)
            values = local_values(of, part, fallback_kind);
        if (!olk_value_data(&values) || !olk_fault_due(call, place, OLK_FAULT_DRIFT))
            continue;
        if (olk_await(call, of->model->last_ticket))
            flip_bit(call, values);
    }
}

void olk_replicas_note_update(const olk_call *call, const olk_optimizer *optimizer) {
    olk_model *model = optimizer->model;
    model->unchecked_steps++;
    model->unchecked_targets += optimizer->last.count;
    if (call->job->faults.count == 0)
        return;
    const check of = {model, optimizer, .by_parameter = true};
    inject_drift(call, &of, OLK_AT_WEIGHTS, WEIGHTS, WEIGHTS);
    inject_drift(call, &of, OLK_AT_MASTERS, MASTERS, OWN_WEIGHTS);
    inject_drift(call, &of, OLK_AT_MOMENTS, OLK_ARRAY_EXP_AVG_SQ, OLK_ARRAY_MOMENTUM);
}

olk_status olk_model_check_replicas_at(OLK_SITE, olk_model *model) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_check_replicas");
    return olk_vote_status(&call, olk_check_built(&call, model) && olk_replicas_check(&call, model, NULL));
}
