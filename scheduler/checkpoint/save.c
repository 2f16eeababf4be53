/* Saving a checkpoint asynchronously. Each rank copies its shard to host memory, and a thread writes that
 * into a partial checkpoint while training goes on. Once every rank has finished, rank 0 commits it by
 * renaming it.
 *
 * The writing thread touches only its copy and the files. Everything that involves other ranks happens in the
 * caller's collective calls. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "runtime/core/thread.h"
#include "runtime/core/wait.h"
#include "runtime/hardware/cgroup.h"
#include "scheduler/checkpoint/local_shard.h"
#include "scheduler/checkpoint/manifest.h"
#include "scheduler/model/replicas.h"

struct olk_checkpoint_writer {
    olk_job *job;
    olk_origin origin;
    olk_checkpoint_contents contents; /* after the beginning, only its add_files and context are used */
    olk_partial_checkpoint partial;
    olk_manifest manifest;
    bool owns_partial; /* on rank 0, until it is committed */
    bool committed;    /* on rank 0 */
    bool defers;       /* nothing is written until the end, and the copy lasts as long as the writer */

    bool copied; /* `memory` has all the arrays; else room for one */
    float *memory;
    int64_t fetched_elements;
    int fetched_arrays;

    pthread_t thread;
    bool has_thread;
    atomic_bool abandoned, written;
    olk_error error; /* the writer's until it has `written` */
};

static const float *fetch_copied(void *context, int chunk, olk_array array) {
    (void)array;
    olk_checkpoint_writer *writer = context;
    const float *values = writer->memory + writer->fetched_elements;
    writer->fetched_elements += olk_shape_count(writer->manifest.chunks[chunk].slice.shape);
    olk_report_progress(writer->job);
    return writer->abandoned ? NULL : values;
}

static const float *fetch_from_device(void *context, int chunk, olk_array array) {
    (void)chunk;
    (void)array;
    olk_checkpoint_writer *writer = context;
    olk_call call = {.job = writer->job, .origin = writer->origin};
    olk_report_progress(writer->job);
    olk_value next = writer->manifest.arrays[writer->fetched_arrays++];
    if (!olk_value_to_host(&call, next, writer->memory, OLK_F32))
        return NULL;
    return writer->memory;
}

static void *write_part(void *context) {
    olk_checkpoint_writer *writer = context;
    const olk_checkpoint_contents *contents = &writer->contents;
    olk_checkpoint_shard shard = {.number = writer->job->rank[OLK_AXIS_WORLD],
                                  .chunks = writer->manifest.chunks,
                                  .count = writer->manifest.count,
                                  .fetch = fetch_from_device,
                                  .context = writer};
    if (writer->copied)
        shard.fetch = fetch_copied;
    olk_status status = olk_checkpoint_shard_write(&writer->partial, &shard, &writer->error);
    if (!writer->defers) {
        free(writer->memory);
        writer->memory = NULL;
    }
    olk_report_progress(writer->job);
    olk_path added;
    if (status == OLK_OK && shard.number == 0)
        status = olk_partial_make_added(&writer->partial, &added, &writer->error);
    if (status == OLK_OK && shard.number == 0 && contents->add_files)
        status = contents->add_files(added.text, contents->context, &writer->error);
    if (status != OLK_OK && writer->error.kind == OLK_OK)
        olk_error_set(&writer->error, status, "add_files failed, and gave no reason");
    writer->written = true;
    return NULL;
}

/* The thread takes no signals, which are the caller's. A write beyond the limit on file sizes therefore fails
 * like any other. */
static void start_thread(olk_checkpoint_writer *writer) {
    writer->has_thread = olk_thread_start(&writer->thread, write_part, writer) == 0;
}

/* Most of a copy's time goes on first touching its pages, so it asks for huge pages. */
static float *allocate_copy(int64_t bytes) {
    void *memory;
    if (posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), (size_t)bytes + 1) != 0)
        return NULL;
    madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
    return memory;
}

static void copy_to_host(const olk_call *call, olk_checkpoint_writer *writer, int64_t limit) {
    olk_manifest *manifest = &writer->manifest;
    int64_t bytes = manifest->elements * (int64_t)sizeof(float);
    writer->memory = bytes <= limit ? allocate_copy(bytes) : NULL;
    writer->copied = writer->memory != NULL;
    if (!writer->copied) {
        writer->memory = olk_host_allocate(call, OLK_MAX_CHUNK_ELEMENTS, sizeof(float));
        return;
    }
    float *to = writer->memory;
    for (int i = 0; i < manifest->array_count; i++) {
        olk_value_to_host(call, manifest->arrays[i], to, OLK_F32);
        to += olk_shape_count(manifest->arrays[i].shape);
    }
}

static void create_partial(const olk_call *call, olk_checkpoint_writer *writer) {
    olk_job *job = call->job;
    olk_error error;
    if (job->rank[OLK_AXIS_WORLD] == 0 && olk_ok(call)) {
        writer->owns_partial = olk_partial_create(&writer->partial, olk_job_progress(job), &error) == OLK_OK;
        if (!writer->owns_partial)
            olk_fail_with(call, &error);
    }
    olk_host_barrier(call, OLK_AXIS_WORLD);
}

/* Whether `value` is true on any rank. */
static bool on_any_rank(const olk_call *call, bool value) {
    int64_t any = value;
    olk_host_reduce(call, OLK_AXIS_WORLD, &any, OLK_I64, 1, OLK_MAX);
    return any;
}

static void start_writing(const olk_call *call, olk_checkpoint_writer *writer) {
    olk_fault_write(call, OLK_AT_SAVE);
    create_partial(call, writer);
    if (!olk_ok(call))
        return;
    if (writer->copied && !writer->defers)
        start_thread(writer);
    if (!writer->has_thread)
        write_part(writer);
}

static bool begin(olk_call *call, olk_checkpoint_writer *writer, const char *folder,
                  const olk_checkpoint_contents *contents) {
    olk_job *job = call->job;
    olk_error error;
    if (!olk_check_present(call, contents, "the contents") ||
        !olk_read_options(call, &writer->contents, contents))
        return false;
    if (!olk_check_model_and_optimizer(call, writer->contents.model, writer->contents.optimizer))
        return false;
    if (olk_partial_name(&writer->partial, folder, &error) != OLK_OK)
        return olk_fail_with(call, &error);
    if (writer->contents.model &&
        !olk_replicas_check(call, writer->contents.model, writer->contents.optimizer))
        return false;
    /* After this vote no rank is still writing an earlier partial checkpoint. */
    if (!olk_manifest_create(call, &writer->contents, &writer->manifest) || !olk_commit(call))
        return false;
    /* Ranks that share a host all measure its memory before any takes its part. */
    int64_t limit = writer->contents.copy_limit;
    if (limit == 0)
        limit = olk_host_memory_available() / job->ranks[OLK_GROUP_HOST] / 2;
    olk_host_barrier(call, OLK_AXIS_WORLD);
    copy_to_host(call, writer, limit);
    writer->defers = writer->contents.deferred && !on_any_rank(call, !writer->copied);
    if (!writer->defers)
        start_writing(call, writer);
    olk_manifest_release_arrays(job, &writer->manifest);
    return olk_host_barrier(call, OLK_AXIS_WORLD);
}

bool olk_checkpoint_written(const olk_checkpoint_writer *writer) {
    return !writer || writer->written;
}

static olk_result is_written(olk_job *job, void *writer) {
    (void)job;
    return olk_checkpoint_written(writer) ? OLK_DONE : OLK_PENDING;
}

/* Committing fills the manifest in, so it gets a copy: a deferred checkpoint may need another try. */
static void commit_partial(const olk_call *call, olk_checkpoint_writer *writer) {
    olk_job *job = call->job;
    json_t *json = json_deep_copy(writer->manifest.json);
    olk_status status;
    if (json)
        status = olk_partial_commit(&writer->partial, json, job->ranks[OLK_AXIS_WORLD], olk_job_progress(job),
                                    &writer->error);
    else
        status = olk_error_no_host_memory(&writer->error);
    json_decref(json);
    writer->committed = status == OLK_OK;
    writer->owns_partial = !writer->committed;
    if (status != OLK_OK)
        olk_fail_with(call, &writer->error);
}

/* A failure to write or commit is final, unless the writer defers, in which case it can all be done again. */
static bool finish(const olk_call *call, olk_checkpoint_writer *writer) {
    if (writer->defers && !on_any_rank(call, writer->committed)) {
        writer->error = (olk_error){0};
        writer->fetched_elements = 0;
        start_writing(call, writer);
    }
    if (olk_wait(call, is_written, writer) && writer->error.kind != OLK_OK)
        olk_fail_with(call, &writer->error);
    if (!olk_host_barrier(call, OLK_AXIS_WORLD))
        return false;
    if (writer->owns_partial)
        commit_partial(call, writer);
    return olk_host_barrier(call, OLK_AXIS_WORLD);
}

static olk_checkpoint_writer *begin_writer(olk_call *call, const char *folder,
                                           const olk_checkpoint_contents *contents) {
    olk_checkpoint_writer *writer = olk_host_allocate(call, 1, sizeof *writer);
    if (!writer)
        return NULL;
    *writer = (olk_checkpoint_writer){
        .job = call->job, .origin = call->origin, .contents = OLK_CHECKPOINT_CONTENTS_INIT};
    bool begun = begin(call, writer, folder, contents);
    /* A checkpoint that was to be deferred, but whose copy did not fit, is finished at once. */
    if (begun && writer->contents.deferred && !writer->defers)
        begun = finish(call, writer);
    if (begun)
        return writer;
    olk_checkpoint_writer_destroy(writer);
    return NULL;
}

olk_checkpoint_writer *olk_checkpoint_begin_at(OLK_SITE, olk_job *job, const char *folder,
                                               const olk_checkpoint_contents *contents) {
    return begin_writer(&OLK_CALL(job, "olk_checkpoint_begin"), folder, contents);
}

olk_status olk_checkpoint_finish_at(OLK_SITE, olk_checkpoint_writer *writer) {
    olk_call call = OLK_CALL(writer ? writer->job : NULL, "olk_checkpoint_finish");
    return olk_vote_status(&call, olk_check_present(&call, writer, "the writer") && finish(&call, writer));
}

/* Only rank 0 clears the partial checkpoint away: another could do so while rank 0 is committing it. */
void olk_checkpoint_writer_destroy(olk_checkpoint_writer *writer) {
    if (!writer)
        return;
    writer->abandoned = true;
    olk_job *job = writer->job;
    /* After a fatal error the process is about to end, and the disk may be what has hung. */
    if (writer->has_thread && !writer->written &&
        !olk_wait_despite_error(&(olk_call){.job = job, .origin = writer->origin}, is_written, writer))
        return;
    if (writer->has_thread)
        pthread_join(writer->thread, NULL);
    if (writer->owns_partial && !job->error.fatal)
        olk_partial_discard(&writer->partial, olk_job_progress(writer->job), NULL);
    olk_manifest_free(writer->job, &writer->manifest);
    free(writer->memory);
    free(writer);
}

olk_status olk_checkpoint_save_at(OLK_SITE, olk_job *job, const char *folder,
                                  const olk_checkpoint_contents *contents) {
    olk_call call = OLK_CALL(job, "olk_checkpoint_save");
    olk_checkpoint_writer *writer = begin_writer(&call, folder, contents);
    bool saved = writer && finish(&call, writer);
    olk_checkpoint_writer_destroy(writer);
    return olk_vote_status(&call, saved);
}
