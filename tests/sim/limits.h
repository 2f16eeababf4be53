// The simulated device: a small one, with Hopper's limits.
#pragma once

#include <cstddef>

namespace sim {

constexpr int compute_capability = 9;
constexpr int multiprocessors = 2;
constexpr unsigned warp_lanes = 32;
constexpr unsigned max_block_threads = 1024;
constexpr size_t default_shared_bytes = 48 << 10;
constexpr size_t max_shared_bytes = 227 << 10;
constexpr size_t device_bytes = size_t(4) << 30;

} // namespace sim
