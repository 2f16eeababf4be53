#include "tests/sim/limits.h"

#include <cstdlib>
#include <cstring>

#include "tests/sim/gate.h"

namespace sim {

// The limits of an H100, an A100, an RTX 4090 and an RTX 5090. Only the H100 is given fewer multiprocessors
// than it has. A test's small problem then fills it and leaves the others partly idle, which covers both
// cases.
constexpr Gpu gpus[] = {{"hopper", 9, 0, 2, 2048, largest_shared_bytes, 50 << 20},
                        {"ampere", 8, 0, 108, 2048, 163 << 10, 40 << 20},
                        {"ada", 8, 9, 128, 1536, 99 << 10, 72 << 20},
                        {"blackwell", 12, 0, 170, 1536, 99 << 10, 96 << 20}};

const Gpu &gpu() {
    const char *name = getenv("OARLOCK_SIM_GPU");
    for (const Gpu &known : gpus)
        if (!name || !strcmp(name, known.name))
            return known;
    give_up("OARLOCK_SIM_GPU is \"%s\", not hopper, ampere, ada or blackwell", name);
}

} // namespace sim
