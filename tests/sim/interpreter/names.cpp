// Assigns registers and addresses to the names in a kernel.
#include "tests/sim/interpreter/names.h"

#include "tests/sim/interpreter/errors.h"
#include "tests/sim/limits.h"

namespace sim::ptx {
namespace {

constexpr size_t gap_bytes = 64 << 10;

// Returns where it starts.
size_t append(size_t &total, const Variable &variable) {
    size_t start = round_up(total, variable.alignment);
    total = start + variable.bytes;
    return start;
}

} // namespace

Names::Names(Kernel &decoded, const Module &source) : kernel(decoded), module(source), scopes(1) {
    constexpr Word specials[] = {"%tid.x",    "%tid.y",    "%tid.z",   "%ntid.x",  "%ntid.y",
                                 "%ntid.z",   "%ctaid.x",  "%ctaid.y", "%ctaid.z", "%nctaid.x",
                                 "%nctaid.y", "%nctaid.z", "%laneid"};
    static_assert(std::size(specials) == special_count);
    for (Register place = 0; place < special_count; place++)
        alias(specials[place], {place, false});
    alias("_", new_register(true));
    alias("WARP_SZ", {constant(warp_lanes), false});
}

void Names::open_scope() {
    scopes.emplace_back();
}

void Names::close_scope() {
    scopes.pop_back();
}

void Names::declare(const Variable &variable) {
    if (variable.numbered)
        scopes.back().numbered[variable.name] = variable.bytes == 8;
    else if (variable.space == ".reg")
        alias(variable.name, new_register(variable.bytes == 8));
    else if (variable.space == ".local" || variable.space == ".param")
        alias(variable.name, place_variable(variable, Space::local));
    else
        alias(variable.name, place_module_variable(variable));
}

void Names::declare_kernel_parameter(const Variable &parameter) {
    alias(parameter.name, place_variable(parameter, Space::parameter));
    kernel.parameter_count++;
}

void Names::alias(Word name, Symbol symbol) {
    scopes.back().symbols[name] = symbol;
}

Symbol Names::find(Word name) {
    if (is_literal(name))
        return {constant(literal_bits(name)), true};
    Word prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
        if (auto symbol = scope->symbols.find(name); symbol != scope->symbols.end())
            return symbol->second;
        if (auto wide = scope->numbered.find(prefix); wide != scope->numbered.end())
            return scope->symbols[name] = new_register(wide->second);
    }
    auto variable = module.variables.find(name);
    if (variable == module.variables.end())
        throw Unsupported("the interpreter does not know " + std::string(name));
    return scopes[0].symbols[name] = place_module_variable(variable->second);
}

Register Names::constant(uint64_t bits) {
    auto [known, is_new] = constants.try_emplace(bits);
    if (is_new) {
        known->second = new_register(true).place;
        kernel.constants.push_back({known->second, bits});
    }
    return known->second;
}

Symbol Names::new_register(bool wide) {
    Register place = kernel.registers;
    kernel.registers += wide ? 2 : 1;
    return {place, wide};
}

// The address has the alignment that was declared, and no more.
Symbol Names::place_variable(const Variable &variable, Space space) {
    uint64_t address = round_up(next_address, gap_bytes) + gap_bytes + variable.alignment;
    next_address = address + (variable.external ? largest_shared_bytes : variable.bytes);
    size_t *total = &kernel.parameter_bytes;
    if (space == Space::shared)
        total = &kernel.static_shared_bytes;
    else if (space == Space::local)
        total = &kernel.local_bytes;
    size_t offset = variable.external ? 0 : append(*total, variable);
    kernel.variables.push_back({space, address, variable.bytes, offset, variable.external});
    return {constant(address), true};
}

Symbol Names::place_module_variable(const Variable &variable) {
    if (variable.space != ".shared") {
        uint64_t address = uintptr_t(variable.contents.data());
        kernel.variables.push_back({Space::global, address, variable.bytes});
        return {constant(address), true};
    }
    if (!variable.external)
        return place_variable(variable, Space::shared);
    // Every extern array is the same memory.
    if (!dynamic_address) {
        place_variable(variable, Space::shared);
        dynamic_address = kernel.variables.back().address;
    }
    return {constant(dynamic_address), true};
}

} // namespace sim::ptx
