// Decodes a parsed PTX function into a kernel: its control flow here, and each other opcode through its
// decoder.
#include "tests/sim/interpreter/decoder.h"

#include <algorithm>
#include <cxxabi.h>
#include <memory>

#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/lanewise.h"
#include "tests/sim/interpreter/names.h"

namespace sim::ptx {
namespace {

const Opcodes &all_opcodes() {
    static const Opcodes &all = *[] {
        auto *merged = new Opcodes;
        for (auto family : {arithmetic_opcodes, bit_opcodes, comparison_opcodes, conversion_opcodes,
                            memory_opcodes, collective_opcodes})
            merged->merge(family());
        return merged;
    }();
    return all;
}

std::string demangle(Word symbol) {
    std::string name(symbol);
    std::unique_ptr<char, void (*)(void *)> plain(
        abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), free);
    return plain ? plain.get() : name;
}

uint32_t negate(uint32_t predicate) {
    return ~predicate;
}

void trap(Warp &warp, const Instruction &) {
    throw Fault{cudaErrorLaunchFailure, lowest(warp.active), "the kernel trapped"};
}

// The entry's body, or one inlined copy of a function's. This is where control flow is decoded.
class Body {
  public:
    Body(Kernel &decoded, Names &known, const Module &source, int calls_deep)
        : kernel(decoded), names(known), module(source), depth(calls_deep) {}

    void decode(const Function &function) {
        for (const Statement &statement : function.body)
            decode(statement);
        labels[end_label] = kernel.code.size();
        for (auto [index, label] : branches) {
            if (!labels.count(label))
                throw Unsupported("there is no label " + std::string(label));
            kernel.code[index].argument = labels[label];
        }
    }

  private:
    static constexpr Word end_label = "the end";
    static constexpr int max_depth = 16;

    void decode(const Statement &statement) {
        switch (statement.kind) {
        case Statement::open_scope:
            return names.open_scope();
        case Statement::close_scope:
            return names.close_scope();
        case Statement::label:
            if (!labels.emplace(statement.name, kernel.code.size()).second)
                throw Unsupported("the label " + std::string(statement.name) + " is used twice");
            return;
        case Statement::declaration:
            for (const Variable &variable : statement.variables)
                names.declare(variable);
            return;
        case Statement::instruction:
            return decode_guarded(statement);
        }
    }

    // Only branches keep their guards. Any other instruction gets a branch around it.
    void decode_guarded(const Statement &statement) {
        Decoding decoding(kernel, names, statement);
        bool guarded = !statement.guard.words.empty();
        Register guard = guarded ? names.find(statement.guard.words[0]).place : names.constant(1);
        auto emit_branch = [&](bool when) {
            decoding.emit(nullptr, {guard}).flow =
                when != statement.guard.negated ? Flow::branch : Flow::branch_unless;
            return kernel.code.size() - 1;
        };

        if (decoding.opcode() == "bra" || (decoding.opcode() == "ret" && depth > 0)) {
            decoding.ignore({"uni"});
            branches.emplace_back(emit_branch(true),
                                  decoding.opcode() == "bra" ? decoding.operand(0).words[0] : end_label);
        } else if (guarded) {
            size_t around = emit_branch(false);
            decode_instruction(decoding);
            kernel.code[around].argument = kernel.code.size();
        } else {
            decode_instruction(decoding);
        }
        decoding.finish();
    }

    void decode_instruction(Decoding &decoding) {
        Word opcode = decoding.opcode();
        if (auto known = all_opcodes().find(opcode); known != all_opcodes().end())
            known->second(decoding);
        else if (opcode == "ret" || opcode == "exit")
            decoding.emit(nullptr, {}).flow = Flow::exit;
        else if (opcode == "trap")
            decoding.emit(trap, {});
        else if (opcode == "call")
            inline_call(decoding);
        else
            decoding.refuse();
    }

    // call (results), function, (arguments): the callee's names become the caller's variables.
    void inline_call(Decoding &decoding) {
        decoding.ignore({"uni"});
        bool has_results = decoding.operand(0).parenthesised;
        auto callee = module.functions.find(decoding.operand(has_results).words[0]);
        if (callee == module.functions.end() || depth == max_depth)
            decoding.refuse();
        const Function &function = callee->second;

        std::vector<std::pair<Word, Symbol>> bindings;
        for (size_t i = 0; i < function.results.size(); i++)
            bindings.emplace_back(function.results[i].name, Symbol{decoding.place(0, i), true});
        for (size_t i = 0; i < function.parameters.size(); i++)
            bindings.emplace_back(function.parameters[i].name,
                                  Symbol{decoding.place(has_results + 1, i), true});
        names.open_scope();
        for (auto [name, symbol] : bindings)
            names.alias(name, symbol);
        Body(kernel, names, module, depth + 1).decode(function);
        names.close_scope();
    }

    Kernel &kernel;
    Names &names;
    const Module &module;
    int depth;
    std::map<Word, size_t> labels;
    std::vector<std::pair<size_t, Word>> branches;
};

} // namespace

Kernel decode(const Module &module, const Function &entry) {
    Kernel kernel;
    kernel.name = demangle(entry.name);
    kernel.max_threads = entry.max_threads ? entry.max_threads : max_block_threads;
    Names names(kernel, module);
    for (const Variable &parameter : entry.parameters)
        names.declare_kernel_parameter(parameter);
    try {
        Body(kernel, names, module, 0).decode(entry);
    } catch (const Unsupported &unsupported) {
        throw Unsupported(unsupported.what() + (", in " + kernel.name));
    }
    kernel.code.push_back({nullptr, Flow::exit});
    return kernel;
}

Decoding::Decoding(Kernel &decoded, Names &known, const Statement &source)
    : kernel(decoded), names(known), statement(source) {
    for (size_t dot = statement.name.find('.'), next; dot != Word::npos; dot = next) {
        next = statement.name.find('.', dot + 1);
        modifiers.push_back(statement.name.substr(dot + 1, next - dot - 1));
    }
}

Word Decoding::opcode() const {
    return statement.name.substr(0, statement.name.find('.'));
}

bool Decoding::take(Word modifier) {
    auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
    if (found == modifiers.end())
        return false;
    modifiers.erase(found);
    return true;
}

std::optional<size_t> Decoding::take_one_of(std::initializer_list<Word> choices) {
    for (const Word &choice : choices)
        if (take(choice))
            return &choice - choices.begin();
    return std::nullopt;
}

size_t Decoding::choose(std::initializer_list<Word> choices) {
    std::optional<size_t> index = take_one_of(choices);
    if (!index)
        refuse();
    return *index;
}

void Decoding::require(Word modifier) {
    choose({modifier});
}

void Decoding::ignore(std::initializer_list<Word> hints) {
    for (Word hint : hints)
        take(hint);
}

Type Decoding::take_type() {
    static constexpr std::pair<Word, Type> types[] = {{"b8", {Type::bits, 1}},
                                                      {"b16", {Type::bits, 2}},
                                                      {"b32", {Type::bits, 4}},
                                                      {"b64", {Type::bits, 8}},
                                                      {"u8", {Type::unsigned_integer, 1}},
                                                      {"u16", {Type::unsigned_integer, 2}},
                                                      {"u32", {Type::unsigned_integer, 4}},
                                                      {"u64", {Type::unsigned_integer, 8}},
                                                      {"s8", {Type::signed_integer, 1}},
                                                      {"s16", {Type::signed_integer, 2}},
                                                      {"s32", {Type::signed_integer, 4}},
                                                      {"s64", {Type::signed_integer, 8}},
                                                      {"f32", {Type::real, 4}},
                                                      {"f64", {Type::real, 8}},
                                                      {"bf16", {Type::bf16, 2}},
                                                      {"bf16x2", {Type::bf16_pair, 4}},
                                                      {"pred", {Type::predicate, 4}}};
    for (Word modifier : modifiers)
        for (const auto &[name, type] : types)
            if (modifier == name) {
                take(name);
                return type;
            }
    refuse();
}

void Decoding::finish() const {
    if (!modifiers.empty())
        refuse();
}

void Decoding::refuse() const {
    throw Unsupported("the interpreter does not know " + std::string(statement.name));
}

size_t Decoding::operand_count() const {
    return statement.operands.size();
}

const Operand &Decoding::operand(size_t index) const {
    if (index >= operand_count())
        refuse();
    return statement.operands[index];
}

Word Decoding::word(size_t index, size_t element) const {
    if (element >= operand(index).words.size())
        refuse();
    return operand(index).words[element];
}

Register Decoding::place(size_t index, size_t element) {
    Register named = names.find(word(index, element)).place;
    if (!operand(index).negated)
        return named;
    Register negated = temporary();
    emit(lanewise<negate>, {negated, named});
    return negated;
}

bool Decoding::is_wide(size_t index, size_t element) {
    return names.find(word(index, element)).wide;
}

uint64_t Decoding::literal(size_t index) const {
    if (!is_literal(word(index, 0)))
        refuse();
    return literal_bits(word(index, 0));
}

Register Decoding::constant(uint64_t bits) {
    return names.constant(bits);
}

Register Decoding::temporary() {
    return names.new_register(true).place;
}

Instruction &Decoding::emit(Handler run, const std::vector<Register> &operands) {
    Instruction instruction{run};
    if (operands.size() > instruction.operands.size())
        refuse();
    std::copy(operands.begin(), operands.end(), instruction.operands.begin());
    instruction.text = statement.text;
    return kernel.code.emplace_back(instruction);
}

void Decoding::note_shared_access(unsigned bytes) {
    kernel.narrowest_shared_access = std::min(kernel.narrowest_shared_access, bytes);
}

} // namespace sim::ptx
