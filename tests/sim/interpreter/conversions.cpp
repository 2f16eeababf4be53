// cvt, between types, and cvta, between address spaces.
#include <limits>

#include "tests/sim/interpreter/lanewise.h"

namespace sim::ptx {
namespace {

template <class To, class From>
To convert(From value) {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
        using Limits = std::numeric_limits<To>;
        if (std::isnan(value))
            return sizeof(From) == 8 || sizeof(To) == 8 ? To(uint64_t(1) << (8 * sizeof(To) - 1)) : 0;
        if (value >= From(Limits::max()))
            return Limits::max();
        return value <= From(Limits::min()) ? Limits::min() : To(value);
    } else {
        return canonical(To(value));
    }
}

// The rounding modes rni, rzi, rmi and rpi, in that order.
template <class To, class From, int mode>
To round_to_integer(From value) {
    switch (mode) {
    case 0:
        return convert<To>(std::nearbyint(value));
    case 1:
        return convert<To>(std::trunc(value));
    case 2:
        return convert<To>(std::floor(value));
    default:
        return convert<To>(std::ceil(value));
    }
}

uint32_t to_bf16(float value) {
    uint32_t bits = bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t to_bf16_pair(float upper, float lower) {
    return to_bf16(upper) << 16 | to_bf16(lower);
}

float from_bf16(uint32_t bits) {
    return bit_cast<float>(bits << 16);
}

template <class To, class From>
void emit_conversion(Decoding &decoding) {
    if constexpr (std::is_floating_point_v<From> && (std::is_same_v<To, From> || std::is_integral_v<To>)) {
        constexpr void (*roundings[])(Decoding &) = {
            emit_lanewise<round_to_integer<To, From, 0>>, emit_lanewise<round_to_integer<To, From, 1>>,
            emit_lanewise<round_to_integer<To, From, 2>>, emit_lanewise<round_to_integer<To, From, 3>>};
        if (auto mode = decoding.take_one_of({"rni", "rzi", "rmi", "rpi"}))
            return roundings[*mode](decoding);
    }
    emit_lanewise<convert<To, From>>(decoding);
}

template <class Body>
void with_register_type(Decoding &decoding, Type type, Body body) {
    with_type<uint32_t, uint64_t, int32_t, int64_t, float, double>(decoding, type, body);
}

template <class Body>
void with_narrow_integer(Decoding &decoding, Type type, Body body) {
    with_type<uint8_t, uint16_t, int8_t, int16_t>(decoding, type, body);
}

void decode_bf16_conversion(Decoding &decoding, Type to, Type from) {
    if (from.kind == Type::bf16 && has_type<float>(to))
        return emit_lanewise<from_bf16>(decoding);
    if (!has_type<float>(from))
        decoding.refuse();
    decoding.require("rn");
    to.kind == Type::bf16 ? emit_lanewise<to_bf16>(decoding) : emit_lanewise<to_bf16_pair>(decoding);
}

void decode_conversion(Decoding &decoding) {
    Type to = decoding.take_type(), from = decoding.take_type();
    if (to.kind == Type::bf16 || to.kind == Type::bf16_pair || from.kind == Type::bf16)
        return decode_bf16_conversion(decoding, to, from);
    auto emit_from = [&](auto source) {
        using From = decltype(source);
        if (to.bytes >= 4)
            with_register_type(decoding, to,
                               [&](auto zero) { emit_conversion<decltype(zero), From>(decoding); });
        else if constexpr (std::is_integral_v<From>)
            with_narrow_integer(decoding, to,
                                [&](auto zero) { emit_conversion<decltype(zero), From>(decoding); });
        else
            decoding.refuse();
    };
    if (from.bytes >= 4)
        with_register_type(decoding, from, emit_from);
    else
        with_narrow_integer(decoding, from, emit_from);
    emit_extension(decoding, to);
}

uint64_t move_address(uint64_t address, uint64_t distance) {
    return address + distance;
}

void decode_address_conversion(Decoding &decoding) {
    decoding.require("u64");
    uint64_t window = decoding.take_one_of({"shared", "shared::cta", "local", "param"}) ? on_chip_window : 0;
    decoding.ignore({"global", "const"});
    Register distance =
        decoding.constant((decoding.take("to") ? -window : window) + decoding.operand(1).offset);
    decoding.emit(lanewise<move_address>, {decoding.place(0), decoding.place(1), distance});
}

} // namespace

Opcodes conversion_opcodes() {
    return {{"cvt", decode_conversion}, {"cvta", decode_address_conversion}};
}

} // namespace sim::ptx
