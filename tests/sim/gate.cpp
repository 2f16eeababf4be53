// Holds the simulator's lock and per-thread state, and prints its complaints.
#include "tests/sim/gate.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <pthread.h>
#include <utility>

namespace sim {

cudaError_t sticky_error = cudaSuccess;

namespace {

std::recursive_mutex lock;
const char *current_call = "";
char complaint[400];

void print(const char *format, va_list arguments) {
    vsnprintf(complaint, sizeof complaint, format, arguments);
    fprintf(stderr, "simulator: in %s: %s\n", current_call, complaint);
}

pthread_key_t make_thread_key() {
    pthread_key_t key;
    if (pthread_key_create(&key, [](void *state) { delete static_cast<HostThread *>(state); }))
        give_up("cannot create a thread key");
    return key;
}

} // namespace

Inside::Inside(const char *call) {
    lock.lock();
    outer_call = std::exchange(current_call, call);
}

Inside::~Inside() {
    current_call = outer_call;
    lock.unlock();
}

void lock_at_exit() {
    if (atexit([] { lock.lock(); }))
        give_up("cannot register an exit handler");
}

// Not thread_local, since that segment is the kernels' shared memory.
HostThread &host_thread() {
    static const pthread_key_t key = make_thread_key();
    if (!pthread_getspecific(key))
        pthread_setspecific(key, new HostThread);
    return *static_cast<HostThread *>(pthread_getspecific(key));
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
}

const char *latest_complaint() {
    return complaint;
}

void give_up(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
    abort();
}

} // namespace sim
