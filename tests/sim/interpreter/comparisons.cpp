// The comparison instruction, setp.
#include "tests/sim/interpreter/lanewise.h"

namespace sim::ptx {
namespace {

// Any comparison is true for some of the four ways in which two numbers can stand.
enum Relation : uint32_t {
    less = 1,
    equal = 2,
    greater = 4,
    unordered = 8
};

constexpr std::pair<Word, uint32_t> comparisons[] = {{"eq", equal},
                                                     {"ne", less | greater},
                                                     {"lt", less},
                                                     {"le", less | equal},
                                                     {"gt", greater},
                                                     {"ge", greater | equal},
                                                     {"equ", equal | unordered},
                                                     {"neu", less | greater | unordered},
                                                     {"ltu", less | unordered},
                                                     {"leu", less | equal | unordered},
                                                     {"gtu", greater | unordered},
                                                     {"geu", greater | equal | unordered},
                                                     {"num", less | equal | greater},
                                                     {"nan", unordered}};

template <class T, uint32_t accepted>
uint32_t compare(T a, T b) {
    return (bool(accepted & less) & (a < b)) | (bool(accepted & equal) & (a == b)) |
           (bool(accepted & greater) & (a > b)) | (bool(accepted & unordered) & !((a <= b) | (a > b)));
}

template <class T, size_t index = 0>
void emit_comparison(Decoding &decoding) {
    constexpr size_t for_integers = 6;
    if constexpr (index == (std::is_integral_v<T> ? for_integers : std::size(comparisons)))
        decoding.refuse();
    else if (decoding.take(comparisons[index].first))
        emit_lanewise<compare<T, comparisons[index].second>>(decoding);
    else
        emit_comparison<T, index + 1>(decoding);
}

void decode_comparison(Decoding &decoding) {
    with_number(decoding, [&](auto zero) { emit_comparison<decltype(zero)>(decoding); });
}

} // namespace

Opcodes comparison_opcodes() {
    return {{"setp", decode_comparison}};
}

} // namespace sim::ptx
