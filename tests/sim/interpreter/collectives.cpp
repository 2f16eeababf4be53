// Instructions in which lanes or warps meet: barriers, shuffles, votes, reductions and mma.
#include <algorithm>

#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/grid.h"
#include "tests/sim/interpreter/lanewise.h"

namespace sim::ptx {
namespace {

// For each lane, the active ones that its mask in operands[0] names.
Lanes<LaneSet> members_of(const Warp &warp, const Instruction &instruction) {
    Lanes<LaneSet> members;
    LaneSet named = 0;
    for (unsigned lane = 0; lane < warp_lanes; lane++) {
        members[lane] = warp.read<LaneSet>(instruction.operands[0], lane) & warp.active;
        named |= members[lane] & 1u << lane;
    }
    if (named != warp.active)
        throw Fault{cudaErrorLaunchFailure, lowest(warp.active & ~named),
                    "a lane is missing from its own mask"};
    return members;
}

template <class Body>
void for_each_group(const Warp &warp, const Instruction &instruction, Body body) {
    Lanes<LaneSet> members = members_of(warp, instruction);
    for (LaneSet left = warp.active; left; left &= ~members[lowest(left)])
        body(members[lowest(left)]);
}

void synchronise_lanes(Warp &warp, const Instruction &instruction) {
    for_each_group(warp, instruction,
                   [&](LaneSet group) { warp.block.races.pass_warp_barrier(warp.number, group); });
}

enum Shuffle {
    up,
    down,
    butterfly,
    indexed
};

int source_lane(Shuffle mode, int lane, int b, int part_mask) {
    if (mode == up)
        return lane - b;
    if (mode == down)
        return lane + b;
    if (mode == butterfly)
        return lane ^ b;
    return (lane & part_mask) | (b & ~part_mask);
}

// The operands are the mask, the result, whether its source was in range, the value, the lane or distance,
// and the bounds of a lane's part of the warp. A value from a lane that is not there is garbage.
template <Shuffle mode>
void shuffle(Warp &warp, const Instruction &instruction) {
    Lanes<LaneSet> members = members_of(warp, instruction);
    Lanes<uint32_t> values, in_range;
    for (int lane = 0; lane < int(warp_lanes); lane++) {
        int b = warp.read<int>(instruction.operands[4], lane) & 31,
            bounds = warp.read<int>(instruction.operands[5], lane);
        int part_mask = bounds >> 8 & 31, first = lane & part_mask,
            limit = first | (bounds & 31 & ~part_mask);
        int source = source_lane(mode, lane, b, part_mask);
        in_range[lane] = mode == up ? source >= limit : source <= limit;
        source = in_range[lane] ? source : lane;
        values[lane] = warp.read<uint32_t>(instruction.operands[3], source) |
                       -uint32_t(!has_lane(members[lane], source));
    }
    warp.assign(instruction.operands[1], values);
    warp.assign(instruction.operands[2], in_range);
}

enum Vote {
    ballot,
    any,
    all
};

// In these two the operands are the mask, the result and the value.
void vote(Warp &warp, const Instruction &instruction) {
    Lanes<LaneSet> members = members_of(warp, instruction);
    LaneSet yes = warp.lanes_where(instruction.operands[2]);
    warp.write(instruction.operands[1], [&](unsigned lane) -> uint32_t {
        LaneSet votes = yes & members[lane];
        if (instruction.argument == ballot)
            return votes;
        return instruction.argument == any ? votes != 0 : votes == members[lane];
    });
}

enum Reduction {
    sum,
    least,
    greatest
};

template <class T>
void reduce(Warp &warp, const Instruction &instruction) {
    Lanes<uint32_t> results{};
    for_each_group(warp, instruction, [&](LaneSet group) {
        T result = warp.read<T>(instruction.operands[2], lowest(group));
        for_each_lane(group & (group - 1), [&](unsigned lane) {
            T value = warp.read<T>(instruction.operands[2], lane);
            if (instruction.argument == sum)
                result = T(uint32_t(result) + uint32_t(value));
            else
                result = instruction.argument == least ? std::min(result, value) : std::max(result, value);
        });
        for_each_lane(group, [&](unsigned lane) { results[lane] = result; });
    });
    warp.assign(instruction.operands[1], results);
}

void cast_votes(Warp &warp, const Instruction &instruction) {
    LaneSet yes = warp.lanes_where(instruction.operands[0]);
    warp.block.votes.yes += __builtin_popcount(yes);
    warp.block.votes.no += __builtin_popcount(warp.active & ~yes);
}

// A block's ballot is a count.
void read_outcome(Warp &warp, const Instruction &instruction) {
    auto [yes, no] = warp.block.outcome;
    uint32_t outcome = yes;
    if (instruction.argument != ballot)
        outcome = instruction.argument == any ? yes > 0 : no == 0;
    warp.write(instruction.operands[0], [&](unsigned) { return outcome; });
}

// A register of bf16 pairs is an 8 by 8 matrix, row by row.
void unpack_matrix(const Warp &warp, Register place, double (&matrix)[8][8]) {
    uint16_t elements[64];
    memcpy(elements, warp.registers[place].data(), sizeof elements);
    double values[64];
    for (unsigned i = 0; i < 64; i++)
        values[i] = bit_cast<float>(uint32_t(elements[i]) << 16);
    memcpy(matrix, values, sizeof values);
}

// Tensor cores sum with a few spare bits, and then truncate.
float truncate_to_float(double value) {
    constexpr uint64_t spare_bits = (uint64_t(1) << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1;
    return canonical(float(bit_cast<double>(bit_cast<uint64_t>(value) & ~spare_bits)));
}

// d[16, 8] = a[16, 16] b[16, 8] + c[16, 8]. a's registers are its upper left, lower left, upper right and
// lower right; b's are the transposes of its upper and lower; c's and d's are the even and the odd columns of
// the upper half, and then of the lower.
void multiply_matrices(Warp &warp, const Instruction &instruction) {
    using Row = double __attribute__((vector_size(32))); // four of the even, or of the odd, columns
    const Register *d = &instruction.operands[0], *a = d + 4, *b = a + 4, *c = b + 2;
    double left[4][8][8], right_transposed[2][8][8];
    for (unsigned i = 0; i < 4; i++)
        unpack_matrix(warp, a[i], left[i]);
    Row right[16][2];
    for (unsigned half = 0; half < 2; half++) {
        auto &columns = right_transposed[half];
        unpack_matrix(warp, b[half], columns);
        for (unsigned k = 0; k < 8; k++)
            for (unsigned odd = 0; odd < 2; odd++)
                right[8 * half + k][odd] =
                    Row{columns[odd][k], columns[odd + 2][k], columns[odd + 4][k], columns[odd + 6][k]};
    }

    Lanes<double> sums[4];
    for (unsigned i = 0; i < 4; i++)
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            sums[i][lane] = warp.read<float>(c[i], lane);
    for (unsigned lower = 0; lower < 2; lower++)
        for (unsigned row = 0; row < 8; row++)
            for (unsigned odd = 0; odd < 2; odd++) {
                Row total;
                memcpy(&total, &sums[2 * lower + odd][4 * row], sizeof total);
                for (unsigned k = 0; k < 16; k++)
                    total += left[lower + k / 8 * 2][row][k % 8] * right[k][odd];
                memcpy(&sums[2 * lower + odd][4 * row], &total, sizeof total);
            }
    for (unsigned i = 0; i < 4; i++)
        warp.write(d[i], [&](unsigned lane) { return truncate_to_float(sums[i][lane]); });
}

// The statement's last operand is the mask.
Instruction &emit_meeting(Decoding &decoding, Handler run, std::vector<Register> operands) {
    decoding.require("sync");
    operands.insert(operands.begin(), decoding.place(decoding.operand_count() - 1));
    Instruction &instruction = decoding.emit(run, operands);
    instruction.flow = Flow::meet_members;
    return instruction;
}

// Only barrier 0, for the whole block.
void decode_barrier(Decoding &decoding) {
    if (decoding.take("warp")) {
        emit_meeting(decoding, synchronise_lanes, {});
        return;
    }
    decoding.ignore({"cta", "aligned"});
    bool reduces = decoding.choose({"sync", "red"});
    if (decoding.literal(reduces) != 0 || decoding.operand_count() != (reduces ? 3 : 1))
        decoding.refuse();
    decoding.emit(cast_votes, {reduces ? decoding.place(2) : decoding.constant(0)}).flow = Flow::barrier;
    if (reduces) {
        decoding.take_type();
        decoding.emit(read_outcome, {decoding.place(0)}).argument = decoding.choose({"popc", "or", "and"});
    }
}

void decode_shuffle(Decoding &decoding) {
    constexpr Handler modes[] = {shuffle<up>, shuffle<down>, shuffle<butterfly>, shuffle<indexed>};
    decoding.require("b32");
    Register in_range = decoding.operand(0).words.size() > 1 ? decoding.place(0, 1) : decoding.temporary();
    emit_meeting(decoding, modes[decoding.choose({"up", "down", "bfly", "idx"})],
                 {decoding.place(0), in_range, decoding.place(1), decoding.place(2), decoding.place(3)});
}

void decode_vote(Decoding &decoding) {
    decoding.take_type();
    emit_meeting(decoding, vote, {decoding.place(0), decoding.place(1)}).argument =
        decoding.choose({"ballot", "any", "all"});
}

void decode_reduction(Decoding &decoding) {
    with_type<int32_t, uint32_t>(decoding, decoding.take_type(), [&](auto zero) {
        emit_meeting(decoding, reduce<decltype(zero)>, {decoding.place(0), decoding.place(1)}).argument =
            decoding.choose({"add", "min", "max"});
    });
}

void decode_mma(Decoding &decoding) {
    for (Word modifier : {"sync", "aligned", "m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"})
        decoding.require(modifier);
    std::vector<Register> operands;
    for (size_t matrix = 0; matrix < 4; matrix++)
        for (size_t i = 0; i < decoding.operand(matrix).words.size(); i++)
            operands.push_back(decoding.place(matrix, i));
    decoding.emit(multiply_matrices, operands).flow = Flow::meet_warp;
}

} // namespace

Opcodes collective_opcodes() {
    return {{"bar", decode_barrier}, {"barrier", decode_barrier}, {"shfl", decode_shuffle},
            {"vote", decode_vote},   {"redux", decode_reduction}, {"mma", decode_mma}};
}

} // namespace sim::ptx
