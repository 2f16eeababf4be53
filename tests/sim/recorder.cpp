// Counts and logs the simulator's work, and exports the probe through which tests read that.
#include "tests/sim/recorder.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/sim/gate.h"

namespace sim {

olk_sim_record counters;
uint64_t work_enqueued;
int64_t communicators_started;

namespace {

std::vector<olk_sim_entry> entries;
int64_t entries_before; // in earlier recordings
bool recording;
int64_t resources;

void start() {
    Inside inside(__func__);
    counters = {};
    entries_before += int64_t(entries.size());
    entries.clear();
    recording = true;
}

olk_sim_record stop() {
    Inside inside(__func__);
    recording = false;
    olk_sim_record record = counters;
    record.log = entries.data();
    record.log_length = entries.size();
    return record;
}

int64_t live_resources() {
    Inside inside(__func__);
    return resources;
}

long launcher_rank() {
    for (const char *name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK"})
        if (const char *value = getenv(name))
            return strtol(value, nullptr, 10);
    return 0;
}

__attribute__((destructor)) void append_counts() {
    const char *path = getenv("OARLOCK_SIM_COUNTS");
    if (!path)
        return;
    FILE *file = fopen(path, "a");
    if (!file)
        give_up("OARLOCK_SIM_COUNTS is \"%s\", which cannot be written", path);
    fprintf(file,
            "{\"launches\": %" PRId64 ", \"host_waits\": %" PRId64 ", \"allocations\": %" PRId64
            ", \"blocked_calls\": %" PRId64 ", \"transfers\": %" PRId64 ", \"connections\": %" PRId64
            ", \"communicators\": %" PRId64 ", \"rank\": %ld}\n",
            counters.launches, counters.host_waits, counters.allocations, counters.blocked_calls,
            counters.transfers, counters.connections, communicators_started, launcher_rank());
    fclose(file);
}

} // namespace

void log_work(olk_sim_work work, int stream, int other_stream) {
    counters.launches += work == OLK_SIM_KERNEL || work == OLK_SIM_MATMUL;
    work_enqueued += work != OLK_SIM_EVENT_RECORD;
    if (recording)
        entries.push_back({work, stream, other_stream});
}

int64_t next_log_entry() {
    return recording ? entries_before + int64_t(entries.size()) : -1;
}

void log_waiter(int64_t entry, int stream) {
    if (entry >= entries_before)
        entries[entry - entries_before].other_stream = stream;
}

Resource::Resource() {
    resources++;
}

Resource::Resource(const Resource &) : Resource() {}

Resource::~Resource() {
    resources--;
}

} // namespace sim

const olk_sim_probe olk_sim_probe_table = {
    sim::start,           sim::stop,        sim::live_resources, sim::fail_call,
    sim::fail_new_stacks, sim::failed_call, sim::fail_with};
