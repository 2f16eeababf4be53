// Runs a warp. When its lanes have diverged, those that are earliest in the code run first, so that they
// reconverge.
#include "tests/sim/interpreter/warp.h"

#include <algorithm>

#include "tests/sim/interpreter/errors.h"

namespace sim::ptx {

Warp::Warp(Block &owner, const Kernel &decoded)
    : block(owner), local_memory(decoded.local_bytes * warp_lanes), kernel(decoded) {
    Lanes<uint32_t> garbage;
    garbage.fill(~0u);
    registers.assign(kernel.registers, garbage);
    for (const Constant &constant : kernel.constants) {
        registers[constant.place].fill(uint32_t(constant.bits));
        registers[constant.place + 1].fill(constant.bits >> 32);
    }
}

void Warp::start(unsigned warp_number, LaneSet lanes) {
    number = warp_number;
    live = lanes;
    paths.assign(1, {0, lanes});
    committed_groups.fill(0);
    std::fill(local_memory.begin(), local_memory.end(), char(0xff));
}

void Warp::assign_active(Register place, const Lanes<uint32_t> &values) {
    Lanes<uint32_t> &__restrict target = registers[place];
    const LaneSet lanes = active;
    for (unsigned lane = 0; lane < warp_lanes; lane++) {
        uint32_t chosen = -(lanes >> lane & 1);
        target[lane] = (values[lane] & chosen) | (target[lane] & ~chosen);
    }
}

LaneSet Warp::lanes_where(Register predicate) const {
    LaneSet lanes = 0;
    for (unsigned lane = 0; lane < warp_lanes; lane++)
        lanes |= (registers[predicate][lane] & 1) << lane;
    return lanes & active;
}

// Those that the path's next instruction must wait for.
LaneSet Warp::missing_lanes(Path path) const {
    const Instruction &instruction = kernel.code[path.pc];
    switch (instruction.flow) {
    case Flow::meet_warp:
        return ~path.lanes;
    case Flow::barrier:
        return live & ~path.lanes;
    case Flow::meet_members: {
        LaneSet members = 0;
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            members |= registers[instruction.operands[0]][lane] & -(path.lanes >> lane & 1);
        return members & live & ~path.lanes;
    }
    default:
        return 0;
    }
}

void Warp::add_path(Path path) {
    auto after = std::find_if(paths.begin(), paths.end(), [&](Path other) { return other.pc >= path.pc; });
    if (after != paths.end() && after->pc == path.pc)
        after->lanes |= path.lanes;
    else
        paths.insert(after, path);
}

// Makes active the earliest path that can go on. Returns where the next one is.
uint32_t Warp::resume_path() {
    auto path = std::find_if(paths.begin(), paths.end(), [&](Path each) { return !missing_lanes(each); });
    if (path == paths.end()) {
        pc = paths[0].pc;
        throw Fault{cudaErrorLaunchFailure, lowest(paths[0].lanes),
                    "it waits for lane " + std::to_string(lowest(missing_lanes(paths[0]))) +
                        " of its warp, which never comes"};
    }
    pc = path->pc;
    active = path->lanes;
    path = paths.erase(path);
    return path == paths.end() ? UINT32_MAX : path->pc;
}

// Runs the active lanes until they reach `limit`, diverge, exit or must wait. Returns a barrier if they pass
// one.
const Instruction *Warp::follow_path(uint32_t limit) {
    const Instruction *code = kernel.code.data();
    while (pc < limit) {
        const Instruction &instruction = code[pc];
        if (instruction.flow == Flow::next) {
            instruction.run(*this, instruction);
            pc++;
        } else if (instruction.flow == Flow::branch || instruction.flow == Flow::branch_unless) {
            LaneSet taken =
                lanes_where(instruction.operands[0]) ^ (instruction.flow == Flow::branch ? 0 : active);
            if (taken != 0 && taken != active) {
                add_path({instruction.argument, taken});
                add_path({pc + 1, active & ~taken});
                return nullptr;
            }
            pc = taken ? instruction.argument : pc + 1;
        } else if (instruction.flow == Flow::exit) {
            live &= ~active;
            return nullptr;
        } else if (active != all_lanes && missing_lanes({pc, active})) {
            break;
        } else {
            instruction.run(*this, instruction);
            if (instruction.flow == Flow::barrier) {
                add_path({pc + 1, active});
                return &instruction;
            }
            pc++;
        }
    }
    add_path({pc, active});
    return nullptr;
}

const Instruction *Warp::run() {
    while (!paths.empty())
        if (const Instruction *barrier = follow_path(resume_path()))
            return barrier;
    if (!copies.empty())
        throw Fault{cudaErrorLaunchFailure, copies[0].lane, "it exits while its cp.async is unfinished"};
    return nullptr;
}

} // namespace sim::ptx
