// Adds PTX's .ftz, .sat and rounding modifiers to lanewise instructions.
#include "tests/sim/interpreter/lanewise.h"

#include <xmmintrin.h>

namespace sim::ptx {
namespace {

float saturate(float x) {
    if (x >= 1)
        return 1;
    return x > 0 ? x : 0;
}

uint32_t sign_fill(int32_t low) {
    return low >> 31;
}

uint32_t zero_fill(uint32_t) {
    return 0;
}

void run_in_rounding_mode(Warp &warp, const Instruction &instruction) {
    unsigned before = _mm_getcsr();
    _mm_setcsr((before & ~_MM_ROUND_MASK) | instruction.argument);
    instruction.inner(warp, instruction);
    _mm_setcsr(before);
}

} // namespace

void emit_with_float_modifiers(Decoding &decoding, Handler run, bool gives_float, const bool *takes_float,
                               size_t source_count) {
    if (decoding.operand_count() != source_count + 1 || decoding.operand(0).words.size() != 1)
        decoding.refuse();
    bool flushes = decoding.take("ftz");
    Register result = decoding.place(0);
    std::vector<Register> operands{result};
    for (size_t i = 0; i < source_count; i++) {
        operands.push_back(decoding.place(i + 1));
        if (flushes && takes_float[i]) {
            Register flushed = decoding.temporary();
            decoding.emit(lanewise<flush_subnormal>, {flushed, operands.back()});
            operands.back() = flushed;
        }
    }

    Instruction &instruction = decoding.emit(run, operands);
    decoding.take("rn");
    if (auto mode = decoding.take_one_of({"rz", "rm", "rp"})) {
        constexpr unsigned modes[] = {_MM_ROUND_TOWARD_ZERO, _MM_ROUND_DOWN, _MM_ROUND_UP};
        instruction.inner = std::exchange(instruction.run, run_in_rounding_mode);
        instruction.argument = modes[*mode];
    }
    if (gives_float && flushes)
        decoding.emit(lanewise<flush_subnormal>, {result, result});
    if (gives_float && decoding.take("sat"))
        decoding.emit(lanewise<saturate>, {result, result});
}

void emit_extension(Decoding &decoding, Type type, size_t element) {
    if (type.bytes == 8 || !decoding.is_wide(0, element))
        return;
    Register low = decoding.place(0, element);
    decoding.emit(type.kind == Type::signed_integer ? lanewise<sign_fill> : lanewise<zero_fill>,
                  {low + 1, low});
}

} // namespace sim::ptx
