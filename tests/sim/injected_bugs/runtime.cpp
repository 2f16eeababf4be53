// Bugs in the use of streams, events, memory and devices.
#include "tests/sim/injected_bugs/programs.h"

#include <cstdio>
#include <sys/mman.h>

namespace injected_bugs {
namespace {

constexpr size_t bytes = 256;

std::vector<char> all(char value) {
    return std::vector<char>(bytes, value);
}

Outcome missing_stream_wait(const Run &run) {
    cudaStream_t producer = new_stream(), consumer = new_stream();
    char *array = device_array<char>(bytes);
    must(cudaMemsetAsync(array, 1, bytes, producer));
    if (!run.bug)
        follow(consumer, producer);
    return compare(array, all(1), consumer);
}

Outcome wait_before_record(const Run &run) {
    cudaStream_t producer = new_stream(), consumer = new_stream();
    char *array = device_array<char>(bytes);
    cudaEvent_t event = record(producer);
    must(cudaMemsetAsync(array, 1, bytes, producer));
    if (!run.bug)
        must(cudaEventRecord(event, producer));
    must(cudaStreamWaitEvent(consumer, event, cudaEventWaitDefault));
    must(cudaEventRecord(event, producer));
    return compare(array, all(1), consumer);
}

Outcome device_buffer_reused_early(const Run &run) {
    cudaStream_t reader = new_stream(), writer = new_stream();
    char *buffer = upload(all(1)), *copy = device_array<char>(bytes);
    must(cudaMemcpyAsync(copy, buffer, bytes, cudaMemcpyDeviceToDevice, reader));
    if (!run.bug)
        follow(writer, reader);
    must(cudaMemsetAsync(buffer, 2, bytes, writer));
    return compare(copy, all(1), reader);
}

Outcome pinned_buffer_reused_early(const Run &run) {
    cudaStream_t stream = new_stream();
    char *staged = pinned_array<char>(bytes), *array = device_array<char>(bytes);
    memset(staged, 1, bytes);
    must(cudaMemcpyAsync(array, staged, bytes, cudaMemcpyHostToDevice, stream));
    if (!run.bug)
        finish(stream);
    memset(staged, 2, bytes);
    return compare(array, all(1), stream);
}

// The corrected form relies on cudaFree's wait.
Outcome result_read_after_one_query(const Run &run) {
    cudaStream_t stream = new_stream();
    char *array = upload(all(1)), *result = pinned_array<char>(bytes);
    must(cudaMemcpyAsync(result, array, bytes, cudaMemcpyDeviceToHost, stream));
    if (run.bug)
        cudaEventQuery(record(stream));
    else
        must(cudaFree(array));
    return result[0] == 1 ? Outcome::correct : Outcome::wrong_values;
}

Outcome pageable_copy(const Run &run) {
    cudaStream_t stream = new_stream();
    char pageable[bytes], *source = run.bug ? pageable : pinned_array<char>(bytes);
    char *array = device_array<char>(bytes);
    memset(source, 1, bytes);
    must(cudaMemcpyAsync(array, source, bytes, cudaMemcpyHostToDevice, stream));
    return compare(array, all(1), stream);
}

Outcome memory_assumed_zero(const Run &run) {
    cudaStream_t stream = new_stream();
    char *array = device_array<char>(bytes);
    if (!run.bug)
        must(cudaMemsetAsync(array, 0, bytes, stream));
    return compare(array, all(0), stream);
}

Outcome memset_too_long(const Run &run) {
    cudaStream_t stream = new_stream();
    char *array = device_array<char>(bytes);
    must(cudaMemsetAsync(array, 1, bytes + run.bug, stream));
    return compare(array, all(1), stream);
}

Outcome use_after_free(const Run &run) {
    char *old = upload(all(1));
    must(cudaFree(old));
    char *fresh = upload(all(1));
    return compare(run.bug ? old : fresh, all(1), new_stream());
}

Outcome host_read(const Run &run) {
    char *array = upload(all(1));
    if (run.bug)
        return *static_cast<volatile char *>(array) == 1 ? Outcome::correct : Outcome::wrong_values;
    return compare(array, all(1), new_stream());
}

Outcome memory_on_another_device(const Run &run) {
    must(cudaSetDevice(3));
    cudaStream_t stream = new_stream();
    must(cudaSetDevice(run.bug ? 0 : 3));
    return compare(upload(all(1)), all(1), stream);
}

Outcome no_device(const Run &run) {
    setenv("OARLOCK_SIM_DEVICES", run.bug ? "0" : "3", 1);
    int count = -1;
    must(cudaGetDeviceCount(&count));
    return count == 3 ? Outcome::correct : Outcome::wrong_values;
}

bool has_protection_keys() {
    int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key >= 0 && pkey_free(key) == 0;
}

std::vector<Program> runtime_programs() {
    return {
        {"missing stream wait", missing_stream_wait, Outcome::wrong_values, "", "late newest random"},
        {"wait before record", wait_before_record, Outcome::wrong_values, "", "late newest random"},
        {"device buffer reused early", device_buffer_reused_early, Outcome::wrong_values, "",
         "newest random"},
        {"pinned buffer reused early", pinned_buffer_reused_early, Outcome::wrong_values, "",
         "late newest random"},
        {"result read after one query", result_read_after_one_query, Outcome::wrong_values, "",
         "late newest random"},
        {"pageable copy", pageable_copy, Outcome::refused, "is not pinned"},
        {"memory assumed zero", memory_assumed_zero, Outcome::wrong_values},
        {"memset too long", memset_too_long, Outcome::refused, "not inside a device allocation"},
        {"use after free", use_after_free, Outcome::refused, "not inside a device allocation"},
        {"memory on another device", memory_on_another_device, Outcome::refused, "on device 0, not 3"},
        {"no device", no_device, Outcome::refused},
        {"host read", has_protection_keys() ? host_read : nullptr, Outcome::crashed},
    };
}

const Listing listing(runtime_programs);

} // namespace
} // namespace injected_bugs
