// Detects races in shared memory by keeping the latest accesses to each byte and the barriers since.
#include "tests/sim/interpreter/races.h"

#include <algorithm>

#include "tests/sim/interpreter/errors.h"

namespace sim::ptx {
namespace {

constexpr uint32_t unfinished = UINT32_MAX;
constexpr uint16_t several_warps = UINT16_MAX;

[[noreturn]] void report(unsigned lane, const std::string &what) {
    throw Fault{cudaErrorLaunchFailure, lane, "a race in shared memory: it " + what};
}

} // namespace

RaceDetector::RaceDetector(unsigned warps) : clocks(warps) {}

void RaceDetector::pass_block_barrier() {
    block_met = ++now;
}

void RaceDetector::pass_warp_barrier(unsigned warp, LaneSet lanes) {
    now++;
    WarpClocks &own = clocks[warp];
    if (lanes == all_lanes) {
        own.all_met = now;
        return;
    }
    // Each learns what any of the others had learnt.
    Lanes<uint32_t> known{};
    for_each_lane(lanes, [&](unsigned lane) {
        for (unsigned other = 0; other < warp_lanes; other++)
            known[other] = std::max(known[other], own.met[lane][other]);
        known[lane] = now;
    });
    for_each_lane(lanes, [&](unsigned lane) { own.met[lane] = known; });
}

// Those of the `earlier` lanes whose access at `time` is not ordered before one by all of `lanes` now.
LaneSet RaceDetector::unordered(uint32_t time, LaneSet earlier, unsigned warp, LaneSet lanes) const {
    const WarpClocks &own = clocks[warp];
    LaneSet found = 0;
    if (time >= own.all_met)
        for_each_lane(lanes, [&](unsigned lane) {
            for_each_lane(earlier & ~(1u << lane),
                          [&](unsigned other) { found |= LaneSet(time >= own.met[lane][other]) << other; });
        });
    return found;
}

void RaceDetector::check_against_write(const History &history, unsigned warp, LaneSet lanes,
                                       const char *verb) const {
    bool copying = history.write_time == unfinished;
    if (!copying && history.writer / warp_lanes == warp &&
        !unordered(history.write_time, 1u << history.writer % warp_lanes, warp, lanes))
        return;
    report(lowest(lanes), verb + (" what thread " + std::to_string(history.writer)) +
                              (copying ? " is still copying" : " wrote, with no barrier between"));
}

void RaceDetector::check_against_reads(const History &history, unsigned warp, unsigned lane) const {
    if (history.reader_warp != warp)
        report(lane, "overwrites what another warp read, with no barrier between");
    if (LaneSet readers = unordered(history.read_time, history.readers, warp, 1u << lane))
        report(lane, "overwrites what thread " + std::to_string(warp * warp_lanes + lowest(readers)) +
                         " read, with no barrier between");
}

void RaceDetector::read(Histories bytes, unsigned warp, LaneSet lanes) const {
    for (History &history : bytes) {
        if (history.write_time >= block_met)
            check_against_write(history, warp, lanes, "reads");
        bool is_first = history.read_time < block_met;
        history.reader_warp = is_first || history.reader_warp == warp ? warp : several_warps;
        history.readers =
            lanes | (is_first || history.read_time < clocks[warp].all_met ? 0 : history.readers);
        history.read_time = now;
    }
}

void RaceDetector::write(Histories bytes, unsigned warp, unsigned lane) const {
    for (History &history : bytes) {
        if (history.write_time >= block_met)
            check_against_write(history, warp, 1u << lane, "overwrites");
        if (history.read_time >= block_met)
            check_against_reads(history, warp, lane);
        history = {now, 0, 0, uint16_t(warp * warp_lanes + lane), 0};
    }
}

void RaceDetector::start_copy(Histories bytes, unsigned warp, unsigned lane) const {
    write(bytes, warp, lane);
    for (History &history : bytes)
        history.write_time = unfinished;
}

void RaceDetector::finish_copy(Histories bytes) const {
    for (History &history : bytes)
        history.write_time = now;
}

} // namespace sim::ptx
