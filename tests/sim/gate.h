// The one way into the simulator, and how it says what is wrong.
#pragma once

#include <cuda_runtime_api.h>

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

// Every call of the CUDA runtime, cuBLASLt and NCCL passes through here.
template <class Body>
auto gate(const char *call, Body body) {
    Inside inside(call);
    counters.calls++;
    return body();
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
    return gate(call, [&] {
        cudaError_t error = sticky_error ? sticky_error : body();
        if (sticky_error)
            error = sticky_error;
        if (error != cudaSuccess && error != cudaErrorNotReady)
            host_thread().last_error = error;
        return error;
    });
}

// A status code seldom says why, so the reason goes to stderr.
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *latest_complaint();

// For a wrong setting, or a lack of what the simulator itself needs.
[[noreturn]] void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define SIM_REFUSE(status, ...) (sim::complain(__VA_ARGS__), status)

} // namespace sim
