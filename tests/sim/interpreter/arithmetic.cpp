// Arithmetic on integers and reals. An approximate instruction gives the correctly rounded result here.
#include "tests/sim/interpreter/lanewise.h"

namespace sim::ptx {
namespace {

// The type in which a sum or a product wraps, as it does in PTX.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
using Wider = std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>,
                                 std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>>;

template <class T>
using Doubled = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;

template <class T>
T add(T a, T b) {
    return canonical(a + b);
}

template <class T>
T subtract(T a, T b) {
    return canonical(a - b);
}

template <class T>
T multiply(T a, T b) {
    return canonical(a * b);
}

template <class T>
T multiply_add(T a, T b, T c) {
    if constexpr (std::is_floating_point_v<T>)
        return canonical(std::fma(a, b, c));
    else
        return a * b + c;
}

template <class T>
T multiply_high(T a, T b) {
    return T(Wider<T>(a) * b >> 8 * sizeof(T));
}

template <class T>
T multiply_add_high(T a, T b, T c) {
    return T(Wrapping<T>(multiply_high(a, b)) + c);
}

template <class T>
Doubled<T> multiply_wide(T a, T b) {
    return Doubled<T>(Wider<T>(a) * b);
}

template <class T>
Doubled<T> multiply_add_wide(T a, T b, Doubled<T> c) {
    return multiply_wide(a, b) + c;
}

template <class T>
T negate(T a) {
    return T(-Wrapping<T>(a));
}

// PTX leaves the result of an integer division by zero open, and does not trap.
template <class T>
T divide(T a, T b) {
    if constexpr (std::is_floating_point_v<T>)
        return canonical(a / b);
    else if (b == 0)
        return T(-1);
    else
        return std::is_signed_v<T> && b == T(-1) ? negate(a) : a / b;
}

// The reciprocal of a divisor above 2^126 is flushed to zero.
float divide_approximately(float a, float b) {
    return canonical(std::fabs(b) > 1 / FLT_MIN ? a * std::copysign(0.0f, b) : a / b);
}

template <class T>
T remainder(T a, T b) {
    return T(Wrapping<T>(a) - Wrapping<T>(divide(a, b)) * b);
}

template <class T>
T absolute(T a) {
    if constexpr (std::is_floating_point_v<T>)
        return std::fabs(a);
    else
        return a < 0 ? negate(a) : a;
}

// These two drop a NaN, and put -0 below +0.
template <class T>
T minimum(T a, T b) {
    if constexpr (std::is_floating_point_v<T>)
        return canonical(std::isnan(b) | (a < b) | ((a == b) & (std::copysign(T(1), a) < 0)) ? a : b);
    else
        return a < b ? a : b;
}

template <class T>
T maximum(T a, T b) {
    if constexpr (std::is_floating_point_v<T>)
        return canonical(-minimum(-a, -b));
    else
        return a > b ? a : b;
}

template <class T>
T copy_sign(T sign, T magnitude) {
    return std::copysign(magnitude, sign);
}

template <class T>
T reciprocal(T a) {
    return canonical(1 / a);
}

template <class T>
T square_root(T a) {
    return canonical(std::sqrt(a));
}

template <class T>
T reciprocal_root(T a) {
    return canonical(T(1 / std::sqrt(double(a))));
}

template <float (*function)(float)>
float library_function(float a) {
    return canonical(function(a));
}

// Each is the decoder of an opcode that is one function template, for some types.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a template
#define FOR_NUMBERS(function)                                                                                \
    [](Decoding &d) { with_number(d, [&](auto zero) { emit_lanewise<function<decltype(zero)>>(d); }); }
#define WRAPPING(function)                                                                                   \
    [](Decoding &d) {                                                                                        \
        with_number(d, [&](auto zero) { emit_lanewise<function<Wrapping<decltype(zero)>>>(d); });            \
    }
#define FOR_REALS(function)                                                                                  \
    [](Decoding &d) {                                                                                        \
        d.ignore({"approx"});                                                                                \
        with_real(d, d.take_type(), [&](auto zero) { emit_lanewise<function<decltype(zero)>>(d); });         \
    }
// NOLINTEND(bugprone-macro-parentheses)

template <float (*function)(float)>
void decode_approximation(Decoding &decoding) {
    decoding.require("approx");
    decoding.require("f32");
    emit_lanewise<library_function<function>>(decoding);
}

void decode_multiply(Decoding &decoding) {
    bool adds = decoding.opcode() != "mul", high = decoding.take("hi"), wide = decoding.take("wide");
    decoding.take("lo");
    with_number(decoding, [&](auto zero) {
        using T = decltype(zero);
        if constexpr (std::is_integral_v<T>) {
            if (high)
                return adds ? emit_lanewise<multiply_add_high<T>>(decoding)
                            : emit_lanewise<multiply_high<T>>(decoding);
            if constexpr (sizeof(T) < 8)
                if (wide)
                    return adds ? emit_lanewise<multiply_add_wide<T>>(decoding)
                                : emit_lanewise<multiply_wide<T>>(decoding);
        }
        return adds ? emit_lanewise<multiply_add<Wrapping<T>>>(decoding)
                    : emit_lanewise<multiply<Wrapping<T>>>(decoding);
    });
}

void decode_division(Decoding &decoding) {
    if (decoding.take("approx")) {
        decoding.require("f32");
        return emit_lanewise<divide_approximately>(decoding);
    }
    decoding.take("full");
    with_number(decoding, [&](auto zero) { emit_lanewise<divide<decltype(zero)>>(decoding); });
}

void decode_remainder(Decoding &decoding) {
    with_integer(decoding, decoding.take_type(),
                 [&](auto zero) { emit_lanewise<remainder<decltype(zero)>>(decoding); });
}

} // namespace

Opcodes arithmetic_opcodes() {
    return {{"add", WRAPPING(add)},
            {"sub", WRAPPING(subtract)},
            {"neg", WRAPPING(negate)},
            {"mul", decode_multiply},
            {"mad", decode_multiply},
            {"fma", decode_multiply},
            {"div", decode_division},
            {"rem", decode_remainder},
            {"abs", FOR_NUMBERS(absolute)},
            {"min", FOR_NUMBERS(minimum)},
            {"max", FOR_NUMBERS(maximum)},
            {"copysign", FOR_REALS(copy_sign)},
            {"rcp", FOR_REALS(reciprocal)},
            {"sqrt", FOR_REALS(square_root)},
            {"rsqrt", FOR_REALS(reciprocal_root)},
            {"ex2", decode_approximation<exp2f>},
            {"lg2", decode_approximation<log2f>},
            {"sin", decode_approximation<sinf>},
            {"cos", decode_approximation<cosf>},
            {"tanh", decode_approximation<tanhf>}};
}

} // namespace sim::ptx
