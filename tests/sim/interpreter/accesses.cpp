// Instructions that reach memory. In each, operands[0] is the address.
#include <algorithm>

#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/grid.h"
#include "tests/sim/interpreter/lanewise.h"
#include "tests/sim/recorder.h"

namespace sim::ptx {
namespace {

Lanes<uint64_t> generic_addresses(const Warp &warp, Register base, int64_t offset, bool on_chip) {
    Lanes<uint64_t> addresses;
    if (on_chip)
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            addresses[lane] = on_chip_window + uint32_t(warp.read<uint32_t>(base, lane) + offset);
    else
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            addresses[lane] = warp.read<uint64_t>(base, lane) + offset;
    return addresses;
}

Lanes<uint64_t> addresses_of(const Warp &warp, const Instruction &instruction) {
    return generic_addresses(warp, instruction.operands[0], instruction.offset, instruction.on_chip);
}

Located locate(Warp &warp, const Instruction &instruction, unsigned bytes) {
    return warp.block.memory.locate(warp, addresses_of(warp, instruction), warp.active, bytes);
}

Histories histories(const Warp &warp, const Located &located, unsigned lane, unsigned bytes) {
    return warp.block.memory.histories(located.histories[lane], bytes);
}

// A 64-bit element counts as two of 32 bits, since its halves are in two registers.
template <class Element, unsigned count>
void load(Warp &warp, const Instruction &instruction) {
    constexpr unsigned bytes = count * sizeof(Element);
    Located from = locate(warp, instruction, bytes);
    counters.loaded_bytes += __builtin_popcount(from.global) * bytes;
    for_each_lane(from.shared, [&](unsigned lane) {
        warp.block.races.read(histories(warp, from, lane, bytes), warp.number, 1u << lane);
    });
    uint32_t *targets[count];
    for (unsigned i = 0; i < count; i++)
        targets[i] = warp.registers[instruction.operands[1 + i]].data();
    for_each_lane(warp.active, [&](unsigned lane) {
        Element elements[count];
        memcpy(elements, from.data[lane], bytes);
        for (unsigned i = 0; i < count; i++)
            targets[i][lane] = uint32_t(int64_t(elements[i]));
    });
}

template <class Element, unsigned count>
void store(Warp &warp, const Instruction &instruction) {
    constexpr unsigned bytes = count * sizeof(Element);
    Located to = locate(warp, instruction, bytes);
    for_each_lane(to.shared, [&](unsigned lane) {
        warp.block.races.write(histories(warp, to, lane, bytes), warp.number, lane);
    });
    const uint32_t *sources[count];
    for (unsigned i = 0; i < count; i++)
        sources[i] = warp.registers[instruction.operands[1 + i]].data();
    for_each_lane(warp.active, [&](unsigned lane) {
        Element elements[count];
        for (unsigned i = 0; i < count; i++)
            elements[i] = Element(sources[i][lane]);
        memcpy(to.data[lane], elements, bytes);
    });
}

// On floats in global memory it flushes subnormal numbers, unlike an add.
template <class T>
T atomic_sum(T a, T b) {
    if constexpr (std::is_same_v<T, float>)
        return canonical(flush_subnormal(flush_subnormal(a) + flush_subnormal(b)));
    else
        return a + b;
}

// The operands are the address, the addend and the old value.
template <class T>
void add_atomically(Warp &warp, const Instruction &instruction) {
    Located at = locate(warp, instruction, sizeof(T));
    if (at.shared)
        throw Fault{cudaErrorLaunchFailure, lowest(at.shared), "atomics in shared memory are not simulated"};
    Lanes<T> old{};
    for_each_lane(warp.active, [&](unsigned lane) {
        memcpy(&old[lane], at.data[lane], sizeof(T));
        T sum = atomic_sum(old[lane], warp.read<T>(instruction.operands[1], lane));
        memcpy(at.data[lane], &sum, sizeof sum);
    });
    warp.write(instruction.operands[2], [&](unsigned lane) { return old[lane]; });
}

// Lane 8m + r gives the address of row r of matrix m. A register holds a matrix row by row, two elements a
// lane.
template <bool transposed>
void load_matrices(Warp &warp, const Instruction &instruction) {
    constexpr unsigned side = 8, row_bytes = side * sizeof(uint16_t);
    const unsigned matrices = instruction.argument;
    LaneSet givers = all_lanes >> (warp_lanes - side * matrices);
    Located rows = warp.block.memory.locate(warp, addresses_of(warp, instruction), givers, row_bytes);
    if (rows.shared != givers)
        throw Fault{cudaErrorIllegalAddress, lowest(givers & ~rows.shared), "ldmatrix outside shared memory"};
    for (unsigned m = 0; m < matrices; m++) {
        uint16_t matrix[side][side], fragment[side][side];
        for (unsigned r = 0; r < side; r++) {
            // The row goes to other lanes than the one that names it.
            warp.block.races.read(histories(warp, rows, side * m + r, row_bytes), warp.number, all_lanes);
            memcpy(matrix[r], rows.data[side * m + r], row_bytes);
        }
        for (unsigned r = 0; r < side; r++)
            for (unsigned c = 0; c < side; c++)
                fragment[r][c] = transposed ? matrix[c][r] : matrix[r][c];
        memcpy(warp.registers[instruction.operands[1 + m]].data(), fragment, sizeof fragment);
    }
}

// The operands are the target, the source, its offset and how many bytes it has; zeros follow those. The data
// moves at once, since any access before the wait is a race.
void start_copy(Warp &warp, const Instruction &instruction) {
    const unsigned bytes = instruction.argument;
    auto source_bytes = [&](unsigned lane) { return warp.read<uint32_t>(instruction.operands[3], lane); };
    LaneSet reading = 0;
    for_each_lane(warp.active, [&](unsigned lane) {
        if (source_bytes(lane) != 0 && source_bytes(lane) != bytes)
            throw Fault{cudaErrorLaunchFailure, lane, "a cp.async of part of its source is not simulated"};
        reading |= LaneSet(source_bytes(lane) != 0) << lane;
    });
    Lanes<uint64_t> targets = addresses_of(warp, instruction);
    Lanes<uint64_t> sources = generic_addresses(warp, instruction.operands[1],
                                                warp.read<int64_t>(instruction.operands[2], 0), false);
    Located to = warp.block.memory.locate(warp, targets, warp.active, bytes);
    Located from = warp.block.memory.locate(warp, sources, reading, bytes);
    if (LaneSet astray = (warp.active & ~to.shared) | (reading & ~from.global))
        throw Fault{cudaErrorIllegalAddress, lowest(astray),
                    "cp.async must copy from global to shared memory"};
    counters.loaded_bytes += __builtin_popcount(reading) * bytes;

    for_each_lane(warp.active, [&](unsigned lane) {
        warp.block.races.start_copy(histories(warp, to, lane, bytes), warp.number, lane);
        warp.copies.push_back({histories(warp, to, lane, bytes), lane, warp.committed_groups[lane]});
        if (has_lane(reading, lane))
            memcpy(to.data[lane], from.data[lane], bytes);
        else
            memset(to.data[lane], 0, bytes);
    });
}

void commit_copies(Warp &warp, const Instruction &) {
    for_each_lane(warp.active, [&](unsigned lane) { warp.committed_groups[lane]++; });
}

// All committed groups but the newest few.
void wait_for_copies(Warp &warp, const Instruction &instruction) {
    auto finish = [&](const Copy &copy) {
        bool due = has_lane(warp.active, copy.lane) &&
                   copy.group + instruction.argument < warp.committed_groups[copy.lane];
        if (due)
            warp.block.races.finish_copy(copy.target);
        return due;
    };
    warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(), finish), warp.copies.end());
}

// Emits an instruction whose address is this operand, in the space that the statement names.
Instruction &emit_access(Decoding &decoding, Handler run, size_t address, std::vector<Register> operands,
                         unsigned bytes) {
    bool shared = decoding.take_one_of({"shared", "shared::cta"}).has_value();
    bool private_space = decoding.take_one_of({"local", "param", "param::entry", "param::func"}).has_value();
    bool global = decoding.take_one_of({"global", "const"}).has_value();
    if (!private_space && (shared || !global))
        decoding.note_shared_access(bytes);
    operands.insert(operands.begin(), decoding.place(address));
    Instruction &instruction = decoding.emit(run, operands);
    instruction.on_chip = shared || private_space;
    instruction.offset = decoding.operand(address).offset;
    return instruction;
}

// Because blocks run one after another, nothing that caches or orders global memory matters.
void ignore_cache_hints(Decoding &decoding) {
    decoding.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "L1::no_allocate",
                     "L1::evict_first", "L1::evict_last", "L2::64B", "L2::128B", "L2::256B"});
}

template <class Element>
Handler choose_transfer(Decoding &decoding, bool loads, size_t count) {
    switch (count) {
    case 1:
        return loads ? load<Element, 1> : store<Element, 1>;
    case 2:
        return loads ? load<Element, 2> : store<Element, 2>;
    case 4:
        return loads ? load<Element, 4> : store<Element, 4>;
    default:
        decoding.refuse();
    }
}

void decode_transfer(Decoding &decoding) {
    bool loads = decoding.opcode() == "ld";
    size_t values = loads ? 0 : 1, count = decoding.operand(values).words.size();
    ignore_cache_hints(decoding);
    decoding.take_one_of({"v2", "v4"});
    Type type = decoding.take_type();
    std::vector<Register> registers;
    for (size_t i = 0; i < count; i++)
        for (unsigned half = 0; half < (type.bytes == 8 ? 2 : 1); half++)
            registers.push_back(decoding.place(values, i) + half);

    Type element = type.bytes < 4 ? type : Type{Type::bits, 4};
    with_type<int8_t, uint8_t, int16_t, uint16_t, uint32_t>(decoding, element, [&](auto zero) {
        Handler run = choose_transfer<decltype(zero)>(decoding, loads, registers.size());
        emit_access(decoding, run, 1 - values, registers, count * type.bytes);
    });
    for (size_t i = 0; loads && i < count; i++)
        emit_extension(decoding, type, i);
}

// red is an atom with no result.
void decode_atomic(Decoding &decoding) {
    decoding.require("add");
    size_t address = decoding.opcode() == "atom";
    Register old = address ? decoding.place(0) : decoding.temporary();
    Type type = decoding.take_type();
    if (type.kind == Type::signed_integer)
        type.kind = Type::bits;
    with_type<uint32_t, uint64_t, float, double>(decoding, type, [&](auto zero) {
        emit_access(decoding, add_atomically<decltype(zero)>, address, {decoding.place(address + 1), old},
                    type.bytes);
    });
}

void decode_load_matrices(Decoding &decoding) {
    for (Word modifier : {"sync", "aligned", "m8n8", "b16"})
        decoding.require(modifier);
    decoding.take_one_of({"x1", "x2", "x4"});
    std::vector<Register> matrices;
    for (size_t i = 0; i < decoding.operand(0).words.size(); i++)
        matrices.push_back(decoding.place(0, i));
    Handler run = decoding.take("trans") ? load_matrices<true> : load_matrices<false>;
    Instruction &instruction = emit_access(decoding, run, 1, matrices, 16);
    instruction.flow = Flow::meet_warp;
    instruction.argument = matrices.size();
}

void decode_copy(Decoding &decoding) {
    decoding.require("async");
    if (decoding.take("commit_group")) {
        decoding.emit(commit_copies, {});
    } else if (decoding.take("wait_group")) {
        decoding.emit(wait_for_copies, {}).argument = decoding.literal(0);
    } else if (decoding.take("wait_all")) {
        decoding.emit(commit_copies, {});
        decoding.emit(wait_for_copies, {});
    } else {
        ignore_cache_hints(decoding);
        unsigned bytes = decoding.literal(2);
        Register source_bytes = decoding.place(decoding.operand_count() > 3 ? 3 : 2);
        emit_access(decoding, start_copy, 0,
                    {decoding.place(1), decoding.constant(decoding.operand(1).offset), source_bytes}, bytes)
            .argument = bytes;
    }
}

void decode_prefetch(Decoding &decoding) {
    decoding.ignore({"global", "L1", "L2"});
}

} // namespace

Opcodes memory_opcodes() {
    return {{"ld", decode_transfer},
            {"st", decode_transfer},
            {"atom", decode_atomic},
            {"red", decode_atomic},
            {"ldmatrix", decode_load_matrices},
            {"cp", decode_copy},
            {"prefetch", decode_prefetch}};
}

} // namespace sim::ptx
