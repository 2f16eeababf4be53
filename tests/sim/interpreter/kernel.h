// A kernel, decoded once so that running it looks nothing up.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sim::ptx {

// A place in a warp's registers, with 32 bits for each lane. A 64-bit value has its upper half in the next.
// Constants are given registers too, and a predicate is the lowest bit of one.
using Register = uint32_t;

// The first registers hold these, each as x, y and z.
enum Special : Register {
    thread_index = 0,
    block_shape = 3,
    block_index = 6,
    grid_shape = 9,
    lane_index = 12,
    special_count
};

enum class Flow : uint8_t {
    next,
    branch,        // to `target`, in the lanes where operands[0] is true
    branch_unless, // in the others
    exit,
    meet_members, // waits for the lanes that operands[0] names, as a shuffle does
    meet_warp,    // needs all 32 lanes
    barrier
};

class Warp;
struct Instruction;

// Does an instruction's work in all of the warp's active lanes.
using Handler = void (*)(Warp &, const Instruction &);

struct Instruction {
    Handler run = nullptr;
    Flow flow = Flow::next;
    bool on_chip = false;  // its address is in shared, local or parameter space, and has 32 bits
    uint32_t argument = 0; // a branch's target, or a size, a count or a mode
    int64_t offset = 0;    // added to its address
    std::array<Register, 14> operands{};
    Handler inner = nullptr; // for a `run` that only prepares the way
    std::string_view text{};
};

enum class Space : uint8_t {
    global,
    shared,
    local, // and the parameters of device functions
    parameter
};

// Shared, local and parameter space have separate ranges of 32-bit addresses. Adding this makes one generic.
constexpr uint64_t on_chip_window = uint64_t(1) << 62;

// A variable. Gaps lie between them, so that an overrun reaches no other.
struct Placement {
    Space space;
    uint64_t address;
    size_t bytes;
    size_t offset = 0;    // among the parameters, or in a thread's local memory
    bool dynamic = false; // its size is the launch's
};

struct Constant {
    Register place;
    uint64_t bits;
};

struct Kernel {
    std::string name; // demangled
    std::vector<Instruction> code;
    Register registers = special_count;
    std::vector<Constant> constants;
    std::vector<Placement> variables; // the parameters come first
    size_t parameter_count = 0, parameter_bytes = 0, local_bytes = 0, static_shared_bytes = 0;
    unsigned max_threads = 0;
    unsigned narrowest_shared_access = 16; // in bytes, which is how finely races are looked for
};

} // namespace sim::ptx
