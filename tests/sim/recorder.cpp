#include "tests/sim/recorder.h"

#include <vector>

#include "tests/sim/gate.h"

namespace sim {

olk_sim_record counters;

namespace {

std::vector<olk_sim_entry> entries;
bool recording;
int64_t resources;

void start() {
    Inside inside(__func__);
    counters = {};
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

} // namespace

void log_work(olk_sim_work work, int stream, int other_stream) {
    counters.launches += work == OLK_SIM_KERNEL || work == OLK_SIM_MATMUL;
    if (recording)
        entries.push_back({work, stream, other_stream});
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
    sim::start, sim::stop, sim::live_resources, sim::fail_call, sim::fail_new_stacks, sim::failed_call};
