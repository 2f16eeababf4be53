// Maps a warp's generic addresses to host memory, and checks their alignment and bounds.
#include "tests/sim/interpreter/addresses.h"

#include <cinttypes>
#include <cstdio>

#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/warp.h"
#include "tests/sim/memory.h"

namespace sim::ptx {
namespace {

[[noreturn]] void report_outside(const Region &nearest, uint64_t address, unsigned bytes, unsigned lane) {
    constexpr const char *kinds[] = {"device", "shared", "local", "parameter"};
    char reason[160];
    if (nearest.bytes)
        snprintf(reason, sizeof reason,
                 "out-of-bounds access of %u bytes, at offset %" PRId64 " in %zu bytes of %s memory", bytes,
                 int64_t(address - nearest.address), nearest.bytes, kinds[int(nearest.space)]);
    else
        snprintf(reason, sizeof reason, "out-of-bounds access of %u bytes at %#" PRIx64, bytes, address);
    throw Fault{cudaErrorIllegalAddress, lane, reason};
}

[[noreturn]] void report_misaligned(uint64_t address, unsigned bytes, unsigned lane) {
    throw Fault{cudaErrorMisalignedAddress, lane,
                "misaligned access of " + std::to_string(bytes) + " bytes, " +
                    std::to_string(address % bytes) + " past a multiple of that"};
}

} // namespace

AddressSpace::AddressSpace(const Kernel &kernel, char *parameters, size_t dynamic_shared_bytes, int on_device)
    : device(on_device), granule_shift(__builtin_ctz(kernel.narrowest_shared_access)),
      local_bytes(kernel.local_bytes) {
    for (const Placement &variable : kernel.variables) {
        Region region{variable.space, variable.address + on_chip_window,
                      variable.dynamic ? dynamic_shared_bytes : variable.bytes};
        switch (variable.space) {
        case Space::global:
            region.address = variable.address;
            region.data = bit_cast<char *>(variable.address);
            break;
        case Space::shared:
            shared.push_back(
                {std::vector<char>(region.bytes), std::vector<History>(region.bytes >> granule_shift)});
            region.data = shared.back().data.data();
            region.histories = shared.back().histories.data();
            break;
        case Space::local:
            region.local_offset = variable.offset;
            break;
        case Space::parameter:
            region.data = parameters + variable.offset;
        }
        variables[region.address] = region;
    }
}

void AddressSpace::start_block() {
    for (SharedVariable &variable : shared)
        fill_with_garbage(variable.data.data(), variable.data.size());
}

// The region that starts last at or before the address, if there is one.
Region AddressSpace::look_up(uint64_t address) const {
    auto after = variables.upper_bound(address);
    Region variable = after == variables.begin() ? Region{} : std::prev(after)->second;
    if (address >= on_chip_window)
        return variable.space == Space::global ? Region{} : variable;
    if (variable.holds(address, 1))
        return variable;
    auto [start, bytes] = allocation_before(bit_cast<const void *>(address), device);
    return {Space::global, uintptr_t(start), bytes, start};
}

Region AddressSpace::find(uint64_t address, unsigned bytes, unsigned lane) {
    if (address & (bytes - 1))
        report_misaligned(address, bytes, lane);
    for (const Region &region : recent)
        if (region.holds(address, bytes))
            return region;
    Region region = look_up(address);
    if (!region.holds(address, bytes))
        report_outside(region, address, bytes, lane);
    return recent[replaced++ % recent.size()] = region;
}

void AddressSpace::place(Located &located, Warp &warp, const Region &region, const Lanes<uint64_t> &addresses,
                         LaneSet lanes) const {
    char *data = region.data;
    size_t lane_stride = 0;
    if (region.space == Space::local) {
        data = warp.local_memory.data() + region.local_offset;
        lane_stride = local_bytes;
    }
    auto in_lanes = [&](auto body) {
        if (lanes != all_lanes)
            return for_each_lane(lanes, body);
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            body(lane);
    };
    const uint64_t start = region.address;
    in_lanes(
        [&](unsigned lane) { located.data[lane] = data + lane * lane_stride + (addresses[lane] - start); });
    if (region.space == Space::global)
        located.global |= lanes;
    if (region.space == Space::shared) {
        located.shared |= lanes;
        in_lanes([&, first = region.histories, shift = granule_shift](unsigned lane) {
            located.histories[lane] = first + ((addresses[lane] - start) >> shift);
        });
    }
}

// All the lanes are nearly always in one region, and one vectorised pass shows that.
Located AddressSpace::locate(Warp &warp, const Lanes<uint64_t> &addresses, LaneSet lanes, unsigned bytes) {
    Located located;
    if (!lanes)
        return located;
    const Region region = find(addresses[lowest(lanes)], bytes, lowest(lanes));
    uint64_t strays = 0;
    for (uint64_t lane = 0; lane < warp_lanes; lane++) {
        uint64_t offset = addresses[lane] - region.address, room = region.bytes - bytes - offset;
        strays |= ((offset | room) >> 63 | (addresses[lane] & (bytes - 1))) & -(uint64_t(lanes) >> lane & 1);
    }
    if (!strays)
        place(located, warp, region, addresses, lanes);
    else
        for_each_lane(lanes, [&](unsigned lane) {
            place(located, warp, find(addresses[lane], bytes, lane), addresses, 1u << lane);
        });
    return located;
}

} // namespace sim::ptx
