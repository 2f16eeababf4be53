#include "runtime/core/fault.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/job.h"

#define ANYWHERE (OLK_FAULT_STALL | OLK_FAULT_KILL)
#define ON_DEVICE (OLK_FAULT_LAUNCH | OLK_FAULT_STICKY)
#define BLANKS " \t\r\n"

static const char *const place_names[] = {"",          "init", "forward", "backward", "collective",
                                          "optimizer", "save", "weights", "masters",  "moments"};
/* In the order of their bits. */
static const char *const kind_names[] = {"oom",      "io",    "launch", "sticky", "nan",
                                         "mismatch", "stall", "kill",   "drift"};

static const struct {
    unsigned kinds;
    const char *text;
} allowed[] = {
    [OLK_AT_INIT] = {OLK_FAULT_OOM | OLK_FAULT_IO, "oom, io"},
    [OLK_AT_FORWARD] = {OLK_FAULT_OOM | ON_DEVICE | OLK_FAULT_NAN, "oom, launch, sticky, nan"},
    [OLK_AT_BACKWARD] = {OLK_FAULT_OOM | ON_DEVICE | OLK_FAULT_NAN, "oom, launch, sticky, nan"},
    [OLK_AT_COLLECTIVE] = {ON_DEVICE | OLK_FAULT_MISMATCH, "launch, sticky, mismatch"},
    [OLK_AT_OPTIMIZER] = {ON_DEVICE, "launch, sticky"},
    [OLK_AT_SAVE] = {OLK_FAULT_IO, "io"},
    [OLK_AT_WEIGHTS] = {OLK_FAULT_DRIFT, "drift"},
    [OLK_AT_MASTERS] = {OLK_FAULT_DRIFT, "drift"},
    [OLK_AT_MOMENTS] = {OLK_FAULT_DRIFT, "drift"},
};

#define REFUSE(call, ...) olk_fail(call, OLK_ERROR_ARGUMENT, "OARLOCK_FAULT: " __VA_ARGS__)

/* Returns -1 if the name is not among them. */
static int index_of(const char *name, const char *const *names, int count) {
    while (count > 0 && strcmp(name, names[count - 1]) != 0)
        count--;
    return count - 1;
}

static bool parse_number(const olk_call *call, const char *key, const char *text, int64_t *number) {
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (errno != 0 || end == text || *end || *number < 0)
        return REFUSE(call, "%s=%.100s is not a whole number from 0", key, text);
    return true;
}

static bool parse_place(const olk_call *call, const char *text, olk_fault_place *place) {
    int index = index_of(text, place_names, COUNT_OF(place_names));
    if (index <= OLK_AT_NOTHING)
        return REFUSE(call,
                      "at=%.100s is not init, forward, backward, collective, optimizer, save, "
                      "weights, masters or moments",
                      text);
    *place = (olk_fault_place)index;
    return true;
}

static bool parse_kind(const olk_call *call, const char *text, olk_fault_kind *kind) {
    int bit = index_of(text, kind_names, COUNT_OF(kind_names));
    if (bit < 0)
        return REFUSE(call, "kind=%.100s is not oom, io, launch, sticky, nan, mismatch, drift, stall or kill",
                      text);
    *kind = (olk_fault_kind)(1 << bit);
    return true;
}

/* `given` has a bit for each key so far. */
static bool parse_setting(const olk_call *call, char *setting, olk_fault *fault, unsigned *given) {
    static const char *const keys[] = {"rank", "step", "skip", "at", "kind"};
    char *rest;
    const char *key = strtok_r(setting, "=" BLANKS, &rest);
    const char *value = key ? strtok_r(NULL, "=" BLANKS, &rest) : NULL;
    if (!value || strtok_r(NULL, BLANKS, &rest))
        return REFUSE(call, "'%.100s' needs one value, as in rank=1,step=3,at=backward,kind=launch",
                      key ? key : "");
    int index = index_of(key, keys, COUNT_OF(keys));
    if (index < 0)
        return REFUSE(call, "'%.100s' is not rank, step, at, kind or skip", key);
    if (*given & 1u << index)
        return REFUSE(call, "%s comes twice in one fault; put a ';' between faults", key);
    *given |= 1u << index;
    if (strcmp(key, "at") == 0)
        return parse_place(call, value, &fault->place);
    if (strcmp(key, "kind") == 0)
        return parse_kind(call, value, &fault->kind);
    if (strcmp(key, "rank") == 0)
        return parse_number(call, key, value, &fault->rank);
    if (strcmp(key, "step") == 0)
        return parse_number(call, key, value, &fault->step);
    return parse_number(call, key, value, &fault->skip);
}

static bool check_fault(const olk_call *call, const olk_fault *fault) {
    int ranks = call->job->ranks[OLK_AXIS_WORLD];
    if (fault->rank < 0 || !fault->place || !fault->kind)
        return REFUSE(call,
                      "each fault needs rank, at and kind, as in rank=1,step=3,at=backward,kind=launch");
    if (fault->rank >= ranks)
        return REFUSE(call, "rank=%lld is not among the job's ranks, 0 to %d", (long long)fault->rank,
                      ranks - 1);
    if (!(fault->kind & (allowed[fault->place].kinds | ANYWHERE)))
        return REFUSE(call, "at=%s takes the kinds %s, stall and kill, but not %s", place_names[fault->place],
                      allowed[fault->place].text, kind_names[__builtin_ctz(fault->kind)]);
    if (fault->kind == OLK_FAULT_MISMATCH && ranks == 1)
        return REFUSE(call, "kind=mismatch needs two ranks or more");
    return true;
}

static void read_fault(const olk_call *call, char *settings) {
    olk_faults *faults = &call->job->faults;
    olk_fault fault = {.rank = -1};
    unsigned given = 0;
    for (char *rest, *setting = strtok_r(settings, ",", &rest); setting; setting = strtok_r(NULL, ",", &rest))
        if (setting[strspn(setting, BLANKS)] && !parse_setting(call, setting, &fault, &given))
            return;
    if (!check_fault(call, &fault) || fault.rank != call->job->rank[OLK_AXIS_WORLD])
        return;
    if (olk_host_grow(call, &faults->pending, &faults->capacity, faults->count, sizeof fault))
        faults->pending[faults->count++] = fault;
}

bool olk_faults_read(const olk_call *call) {
    const char *text = getenv("OARLOCK_FAULT");
    char *copy = text ? olk_host_allocate(call, strlen(text) + 1, 1) : NULL;
    if (!copy)
        return olk_ok(call);
    memcpy(copy, text, strlen(text) + 1);
    for (char *rest, *one = strtok_r(copy, ";", &rest); one; one = strtok_r(NULL, ";", &rest))
        if (one[strspn(one, BLANKS)])
            read_fault(call, one);
    free(copy);
    return olk_ok(call);
}

/* The latest step whose faults are due. A save comes after its step, and start-up ignores the step. */
static int64_t step_at(const olk_job *job, olk_fault_place place) {
    if (place == OLK_AT_INIT)
        return INT64_MAX;
    return place == OLK_AT_SAVE ? job->step.index : job->step.index + 1;
}

static olk_fault_kind trigger(const olk_call *call, olk_fault *fault) {
    olk_fault_kind kind = fault->kind;
    fault->kind = OLK_FAULT_NONE;
    if (kind & ANYWHERE)
        olk_watch_call(call, OLK_WORKING);
    if (kind == OLK_FAULT_KILL)
        raise(SIGKILL);
    while (kind == OLK_FAULT_STALL) // NOLINT(bugprone-infinite-loop)
        pause();
    return kind;
}

olk_fault_kind olk_fault_due(const olk_call *call, olk_fault_place place, unsigned kinds) {
    olk_job *job = call->job;
    if (job->failed || job->faults.suspended)
        return OLK_FAULT_NONE;
    for (int i = 0; i < job->faults.count; i++) {
        olk_fault *fault = &job->faults.pending[i];
        if (fault->place != place || !(fault->kind & (kinds | ANYWHERE)) || fault->step > step_at(job, place))
            continue;
        if (fault->skip == 0)
            return trigger(call, fault);
        fault->skip--;
    }
    return OLK_FAULT_NONE;
}

/* A caller's own loop does not mark its forward pass, so any open scope counts as one while
 * ops are recorded. */
static olk_fault_place current_place(const olk_job *job) {
    if (job->commits == 0)
        return OLK_AT_INIT;
    if (job->step.phase == OLK_PHASE_BACKWARD)
        return OLK_AT_BACKWARD;
    if (job->step.phase != OLK_PHASE_OPTIMIZER && job->handles.depth > 0 && !job->tape.paused)
        return OLK_AT_FORWARD;
    return OLK_AT_NOTHING;
}

olk_fault_kind olk_fault_due_now(const olk_call *call, unsigned kinds) {
    if (call->job->faults.count == 0)
        return OLK_FAULT_NONE;
    return olk_fault_due(call, current_place(call->job), kinds);
}

void olk_fault_device(const olk_call *call, olk_fault_kind kind) {
    if (kind & ON_DEVICE)
        olk_check(call, call->job->faults.inject_fault(&call->job->device, kind == OLK_FAULT_STICKY));
}

void olk_fault_write(const olk_call *call, olk_fault_place place) {
    if (!olk_ok(call) || !olk_fault_due(call, place, OLK_FAULT_IO))
        return;
    olk_error error;
    int file = open("/dev/full", O_WRONLY | O_CLOEXEC);
    if (file < 0 || write(file, "", 1) < 0) {
        olk_error_from_errno(&error, "write", "/dev/full");
        olk_fail_with(call, &error);
    }
    if (file >= 0)
        close(file);
}
