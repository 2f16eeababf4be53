// The entry that every simulated call passes through, and the reporting of misuse.
#pragma once

#include <cuda_runtime_api.h>

#include "tests/sim/failures.h"
#include "tests/sim/recorder.h"

namespace sim {

// Holds the simulator's one lock, and names the call in messages.
class Inside {
  public:
    explicit Inside(const char *call);
    Inside(const Inside &) = delete;
    ~Inside();

  private:
    const char *outer_call;
};

// Keeps the simulator's own threads out while the process destroys its static objects.
void lock_at_exit();

// Every call of the CUDA runtime, cuBLASLt and NCCL passes through here. If a test has asked for it to fail,
// `fail` is given the code, does what else such a failure does, and returns the call's status.
template <class Body, class Fail>
auto gate(const char *call, Body body, Fail fail) {
    Inside inside(call);
    counters.calls++;
    Failure failure = failure_due(call);
    if (!failure.code)
        return body();
    if (failure.releases)
        body();
    return fail(decltype(body())(failure.code));
}

template <class Body>
auto gate(const char *call, Body body) {
    return gate(call, body, [](auto code) { return code; });
}

// What CUDA keeps for each host thread.
struct HostThread {
    int device = 0;
    cudaError_t last_error = cudaSuccess;
};
HostThread &host_thread();

// Once a kernel has faulted, no more work runs and the runtime's calls repeat this.
extern cudaError_t sticky_error;

template <class Body>
cudaError_t runtime_call(const char *call, Body body) {
    auto report = [](cudaError_t error) {
        if (sticky_error)
            error = sticky_error;
        if (error != cudaSuccess && error != cudaErrorNotReady)
            host_thread().last_error = error;
        return error;
    };
    auto run = [&] { return report(sticky_error ? sticky_error : body()); };
    return gate(call, run, report);
}

// Prints the reason to stderr, since a status code seldom gives it.
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *latest_complaint();

// For a wrong setting, or a lack of what the simulator itself needs.
[[noreturn]] void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define SIM_REFUSE(status, ...) (sim::complain(__VA_ARGS__), status)

} // namespace sim
