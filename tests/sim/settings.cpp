// Parses the OARLOCK_SIM_* environment variables.
#include "tests/sim/settings.h"

#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

#include "tests/sim/gate.h"

namespace sim {
namespace {

long read_number(const char *variable, long fallback, long limit) {
    const char *text = getenv(variable);
    if (!text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > limit)
        give_up("%s is \"%s\", not a number from 0 to %ld", variable, text, limit);
    return value;
}

Order read_order() {
    const char *text = getenv("OARLOCK_SIM_ORDER");
    if (!text)
        return Order::late;
    const char *const names[] = {"eager", "late", "newest", "random"};
    for (size_t i = 0; i < std::size(names); i++)
        if (!strcmp(text, names[i]))
            return Order(i);
    give_up("OARLOCK_SIM_ORDER is \"%s\", not eager, late, newest or random", text);
}

} // namespace

Order order() {
    static const Order chosen = read_order();
    return chosen;
}

uint64_t random_number() {
    static std::mt19937_64 generator(read_number("OARLOCK_SIM_SEED", 1, UINT32_MAX));
    return generator();
}

int device_count() {
    return read_number("OARLOCK_SIM_DEVICES", 8, 128);
}

int driver_version(int fallback) {
    return read_number("OARLOCK_SIM_DRIVER", fallback, INT32_MAX);
}

int64_t call_to_fail() {
    return read_number("OARLOCK_SIM_FAIL", 0, INT32_MAX);
}

size_t queue_depth() {
    static const size_t depth = read_number("OARLOCK_SIM_QUEUE", 1024, INT32_MAX);
    return depth ? depth : SIZE_MAX;
}

int connect_seconds() {
    return read_number("OARLOCK_SIM_CONNECT", 0, INT32_MAX);
}

bool link_fails(int64_t transfer) {
    const char *text = getenv("OARLOCK_SIM_LINK");
    return text &&
           ("," + std::string(text) + ",").find("," + std::to_string(transfer) + ",") != std::string::npos;
}

bool goes_wrong(const char *part) {
    const char *text = getenv("OARLOCK_SIM_WRONG");
    return text && strstr(text, part);
}

} // namespace sim
