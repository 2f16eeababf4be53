// Small CUDA programs that each come in two forms: with an injected bug, and corrected.
#pragma once

#include "ops/cuda/gpu.cuh"

#include <algorithm>
#include <nccl.h>
#include <vector>

namespace injected_bugs {

enum class Outcome {
    correct,
    wrong_values,
    refused, // a call failed
    faulted, // a sticky error
    hung,
    crashed
};

struct Run {
    bool bug;
    int rank, ranks;
    ncclUniqueId ids[2];
    int pipe[2]; // between the ranks
};

struct Program {
    const char *name;
    Outcome (*run)(const Run &);                     // null if this machine cannot
    Outcome symptom;                                 // of the bug, on at least one rank
    const char *message = "";                        // part of what the simulator says about it
    const char *orders = "eager late newest random"; // those that must catch it, within a few seeds
    int ranks = 1;
};

// Each file lists its programs with one of these.
struct Listing {
    explicit Listing(std::vector<Program> (*programs)()) noexcept;
};

// The helpers below end the process with the matching outcome if a call fails.
[[noreturn]] void conclude(Outcome outcome);
void must(cudaError_t error);

cudaStream_t new_stream();
cudaEvent_t record(cudaStream_t stream);
void follow(cudaStream_t stream, cudaStream_t leader);

// Polls, as the library does. With `may_hang` it gives up after a while.
void finish(cudaStream_t stream, bool may_hang = false);

template <class T>
T *device_array(size_t count) {
    void *memory;
    must(cudaMalloc(&memory, count * sizeof(T)));
    return static_cast<T *>(memory);
}

template <class T>
T *pinned_array(size_t count) {
    void *memory;
    must(cudaMallocHost(&memory, count * sizeof(T)));
    return static_cast<T *>(memory);
}

// Returns when the values are on the device.
template <class T>
T *upload(const std::vector<T> &values) {
    T *staged = pinned_array<T>(values.size()), *array = device_array<T>(values.size());
    std::copy(values.begin(), values.end(), staged);
    cudaStream_t stream = new_stream();
    must(cudaMemcpyAsync(array, staged, values.size() * sizeof(T), cudaMemcpyHostToDevice, stream));
    finish(stream);
    return array;
}

template <class T>
Outcome compare(const T *array, const std::vector<T> &expected, cudaStream_t stream) {
    T *values = pinned_array<T>(expected.size());
    must(cudaMemcpyAsync(values, array, expected.size() * sizeof(T), cudaMemcpyDeviceToHost, stream));
    finish(stream);
    return std::equal(expected.begin(), expected.end(), values) ? Outcome::correct : Outcome::wrong_values;
}

} // namespace injected_bugs
