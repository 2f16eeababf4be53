// Runs each program in each stream order. Every run gets new processes, since sticky errors and crashes are
// among the symptoms.
#include "tests/sim/injected_bugs/programs.h"

#include <csignal>
#include <string>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdarg>
extern "C" {
#include <cmocka.h>
}

namespace injected_bugs {

constexpr int first_exit_code = 100;

static std::vector<Program> &listed_programs() {
    static std::vector<Program> programs;
    return programs;
}

Listing::Listing(std::vector<Program> (*programs)()) noexcept {
    for (const Program &program : programs())
        listed_programs().push_back(program);
}

void conclude(Outcome outcome) {
    _exit(first_exit_code + int(outcome));
}

void must(cudaError_t error) {
    if (error == cudaSuccess)
        return;
    cudaGetLastError();
    conclude(cudaGetLastError() == cudaSuccess ? Outcome::refused : Outcome::faulted);
}

cudaStream_t new_stream() {
    cudaStream_t stream;
    must(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    return stream;
}

cudaEvent_t record(cudaStream_t stream) {
    cudaEvent_t event;
    must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    must(cudaEventRecord(event, stream));
    return event;
}

void follow(cudaStream_t stream, cudaStream_t leader) {
    must(cudaStreamWaitEvent(stream, record(leader), cudaEventWaitDefault));
}

void finish(cudaStream_t stream, bool may_hang) {
    cudaEvent_t event = record(stream);
    cudaError_t error;
    for (int polls = 0; (error = cudaEventQuery(event)) == cudaErrorNotReady; polls++) {
        if (may_hang && polls == 500)
            conclude(Outcome::hung);
        usleep(50);
    }
    must(error);
}

namespace {

struct Result {
    std::vector<Outcome> outcomes; // by rank
    std::string messages;

    int count(Outcome outcome) const {
        return std::count(outcomes.begin(), outcomes.end(), outcome);
    }
};

[[noreturn]] void be_rank(const Program &program, const Run &run, int messages) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);
    for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS})
        signal(number, SIG_DFL); // not cmocka's handler
    dup2(messages, STDERR_FILENO);
    must(cudaSetDevice(run.rank));
    conclude(program.run(run));
}

Result run_program(const Program &program, bool bug, const char *order, int seed) {
    setenv("OARLOCK_SIM_ORDER", order, 1);
    setenv("OARLOCK_SIM_SEED", std::to_string(seed).c_str(), 1);
    Run run{bug, 0, program.ranks, {}, {}};
    assert_int_equal(pipe(run.pipe), 0);
    for (ncclUniqueId &id : run.ids)
        assert_int_equal(ncclGetUniqueId(&id), ncclSuccess);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    std::vector<pid_t> children;
    for (; run.rank < run.ranks; run.rank++) {
        children.push_back(fork());
        assert_true(children.back() >= 0);
        if (children.back() == 0)
            be_rank(program, run, ends[1]);
    }
    for (int end : {ends[1], run.pipe[0], run.pipe[1]})
        close(end);

    Result result;
    char text[512];
    for (ssize_t length; (length = read(ends[0], text, sizeof text)) > 0;)
        result.messages.append(text, length);
    close(ends[0]);
    for (pid_t child : children) {
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        bool concluded = WIFEXITED(status) && WEXITSTATUS(status) >= first_exit_code;
        result.outcomes.push_back(concluded ? Outcome(WEXITSTATUS(status) - first_exit_code)
                                            : Outcome::crashed);
    }
    return result;
}

bool is_caught(const Program &program, const char *order) {
    int seeds = strcmp(order, "random") == 0 ? 20 : 1;
    for (int seed = 1; seed <= seeds; seed++) {
        Result result = run_program(program, true, order, seed);
        if (result.count(program.symptom) && result.messages.find(program.message) != std::string::npos)
            return true;
        if (seed == seeds)
            print_error("outcome %d on rank 0\n%s", int(result.outcomes[0]), result.messages.c_str());
    }
    return false;
}

void test_program(void **state) {
    const Program &program = *static_cast<const Program *>(*state);
    if (!program.run) {
        skip();
        return;
    }
    for (const char *order : {"eager", "late", "newest", "random"}) {
        Result corrected = run_program(program, false, order, 1);
        if (corrected.count(Outcome::correct) != program.ranks || !corrected.messages.empty())
            fail_msg("the corrected form fails in %s order: outcome %d on rank 0\n%s", order,
                     int(corrected.outcomes[0]), corrected.messages.c_str());
        if (strstr(program.orders, order) && !is_caught(program, order))
            fail_msg("the bug is not caught in %s order", order);
    }
}

} // namespace
} // namespace injected_bugs

int main() {
    using namespace injected_bugs;
    unsetenv("OARLOCK_SIM_DEVICES");
    unsetenv("OARLOCK_SIM_GPU");
    unsetenv("NCCL_HOSTID");
    std::vector<Program> &programs = listed_programs();
    std::vector<CMUnitTest> tests;
    tests.reserve(programs.size());
    for (Program &program : programs)
        tests.push_back({program.name, test_program, nullptr, nullptr, &program});
    return _cmocka_run_group_tests("injected bugs", tests.data(), tests.size(), nullptr, nullptr);
}
