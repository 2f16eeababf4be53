// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "tests/sim/interpreter/lanewise.h"

namespace sim::ptx {
namespace {

template <class T>
constexpr uint32_t bits_in = 8 * sizeof(T);

template <class T>
T copy(T a) {
    return a;
}

template <class T>
T select(T a, T b, uint32_t predicate) {
    return predicate & 1 ? a : b;
}

template <class T>
T bit_and(T a, T b) {
    return a & b;
}

template <class T>
T bit_or(T a, T b) {
    return a | b;
}

template <class T>
T bit_xor(T a, T b) {
    return a ^ b;
}

template <class T>
T bit_not(T a) {
    return ~a;
}

// A shift by more than the type's bits counts as a shift by all of them.
template <class T>
T shift_left(T a, uint32_t distance) {
    return distance < bits_in<T> ? a << distance % bits_in<T> : 0;
}

template <class T>
T shift_right(T a, uint32_t distance) {
    if constexpr (std::is_signed_v<T>)
        return a >> std::min(distance, bits_in<T> - 1);
    else
        return distance < bits_in<T> ? a >> distance % bits_in<T> : 0;
}

template <bool left, bool wraps>
uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t distance) {
    uint64_t both = uint64_t(high) << 32 | low;
    distance = wraps ? distance % 32 : std::min(distance, 32u);
    return left ? both << distance >> 32 : both >> distance;
}

template <class T>
T low_ones(uint32_t count) {
    return ~shift_left(T(-1), count);
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
    using Bits = std::make_unsigned_t<T>;
    length &= 0xff;
    Bits mask = low_ones<Bits>(length), field = shift_right(a, position & 0xff) & mask;
    bool negative = std::is_signed_v<T> && field & ~(mask >> 1);
    return negative ? field | ~mask : field;
}

template <class T>
T insert_field(T field, T base, uint32_t position, uint32_t length) {
    T mask = shift_left(low_ones<T>(length & 0xff), position & 0xff);
    return (base & ~mask) | (shift_left(field, position & 0xff) & mask);
}

// Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; i++) {
        uint32_t nibble = selector >> 4 * i, byte = (nibble & 4 ? high : low) >> 8 * (nibble & 3) & 0xff;
        result |= (nibble & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

template <class T>
uint32_t count_ones(T a) {
    return __builtin_popcountll(a);
}

template <class T>
uint32_t count_leading_zeros(T a) {
    return a ? __builtin_clzll(a) - (64 - bits_in<T>) : bits_in<T>;
}

template <class T>
T reverse_bits(T a) {
    T reversed = 0;
    for (uint32_t i = 0; i < bits_in<T>; i++)
        reversed |= (a >> i & 1) << (bits_in<T> - 1 - i);
    return reversed;
}

// As a field's position, or as the left shift that would make it the top bit. All ones if there is none.
template <class T, bool as_shift>
uint32_t find_top_bit(T a) {
    if (!a)
        return ~0u;
    return as_shift ? count_leading_zeros(a) : bits_in<T> - 1 - count_leading_zeros(a);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a template
#define FOR_BITS(function)                                                                                   \
    [](Decoding &d) {                                                                                        \
        with_bits(d.take_type(), [&](auto zero) { emit_lanewise<function<decltype(zero)>>(d); });            \
    }
#define FOR_INTEGERS(function)                                                                               \
    [](Decoding &d) {                                                                                        \
        with_integer(d, d.take_type(), [&](auto zero) { emit_lanewise<function<decltype(zero)>>(d); });      \
    }
// NOLINTEND(bugprone-macro-parentheses)

// mov d, {a, b} and mov {a, b}, d, with the first in the lowest bits.
void emit_packing(Decoding &decoding, Type type, bool unpacks) {
    size_t list = unpacks ? 0 : 1, count = decoding.operand(list).words.size();
    uint32_t part_bits = 8 * type.bytes / count;
    Register length = decoding.constant(part_bits), packed = decoding.place(1 - list);
    for (size_t i = 0; i < count; i++) {
        Register part = decoding.place(list, i);
        Register half = packed + i * part_bits / 32, position_in_half = decoding.constant(i * part_bits % 32);
        if (part_bits == 32)
            decoding.emit(lanewise<copy<uint32_t>>, {unpacks ? part : half, unpacks ? half : part});
        else if (unpacks)
            decoding.emit(lanewise<extract_field<uint32_t>>, {part, half, position_in_half, length});
        else
            decoding.emit(lanewise<insert_field<uint32_t>>, {half, part, half, position_in_half, length});
    }
}

void decode_move(Decoding &decoding) {
    Type type = decoding.take_type();
    bool unpacks = decoding.operand(0).words.size() > 1;
    if (unpacks || decoding.operand(1).words.size() > 1)
        return emit_packing(decoding, type, unpacks);
    if (decoding.operand(1).offset)
        decoding.refuse();
    with_bits(type, [&](auto zero) { emit_lanewise<copy<decltype(zero)>>(decoding); });
}

void decode_funnel_shift(Decoding &decoding) {
    decoding.require("b32");
    bool left = decoding.choose({"r", "l"}), wraps = decoding.choose({"clamp", "wrap"});
    if (left)
        wraps ? emit_lanewise<funnel_shift<true, true>>(decoding)
              : emit_lanewise<funnel_shift<true, false>>(decoding);
    else
        wraps ? emit_lanewise<funnel_shift<false, true>>(decoding)
              : emit_lanewise<funnel_shift<false, false>>(decoding);
}

void decode_permutation(Decoding &decoding) {
    decoding.require("b32");
    emit_lanewise<permute_bytes>(decoding);
}

void decode_find(Decoding &decoding) {
    bool as_shift = decoding.take("shiftamt");
    with_type<uint32_t, uint64_t>(decoding, decoding.take_type(), [&](auto zero) {
        using T = decltype(zero);
        as_shift ? emit_lanewise<find_top_bit<T, true>>(decoding)
                 : emit_lanewise<find_top_bit<T, false>>(decoding);
    });
}

} // namespace

Opcodes bit_opcodes() {
    return {{"mov", decode_move},
            {"selp", FOR_BITS(select)},
            {"and", FOR_BITS(bit_and)},
            {"or", FOR_BITS(bit_or)},
            {"xor", FOR_BITS(bit_xor)},
            {"not", FOR_BITS(bit_not)},
            {"shl", FOR_BITS(shift_left)},
            {"shr", FOR_INTEGERS(shift_right)},
            {"shf", decode_funnel_shift},
            {"bfe", FOR_INTEGERS(extract_field)},
            {"bfi", FOR_BITS(insert_field)},
            {"prmt", decode_permutation},
            {"popc", FOR_BITS(count_ones)},
            {"clz", FOR_BITS(count_leading_zeros)},
            {"brev", FOR_BITS(reverse_bits)},
            {"bfind", decode_find}};
}

} // namespace sim::ptx
