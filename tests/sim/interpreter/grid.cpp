// Runs an interpreted kernel's blocks one after another.
#include "tests/sim/interpreter/grid.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "tests/sim/block.h"
#include "tests/sim/gate.h"
#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/warp.h"

namespace sim::ptx {
namespace {

std::array<uint32_t, 3> coordinates(uint64_t index, dim3 shape) {
    return {uint32_t(index % shape.x), uint32_t(index / shape.x % shape.y),
            uint32_t(index / shape.x / shape.y)};
}

class Grid {
  public:
    Grid(const Kernel &decoded, const Launch &request, char *parameters)
        : kernel(decoded), launch(request), threads(launch.block.x * launch.block.y * launch.block.z),
          warp_count((threads + warp_lanes - 1) / warp_lanes),
          thread_indexes(warp_count), block{{kernel, parameters, launch.shared_bytes, launch.device},
                                            RaceDetector(warp_count)} {
        for (unsigned thread = 0; thread < warp_count * warp_lanes; thread++)
            for (unsigned axis = 0; axis < 3; axis++)
                thread_indexes[thread / warp_lanes][axis][thread % warp_lanes] =
                    coordinates(thread, launch.block)[axis];
    }

    void run() {
        std::vector<uint64_t> blocks;
        choose_order(blocks, uint64_t(launch.grid.x) * launch.grid.y * launch.grid.z);
        try {
            for (uint64_t index : blocks)
                run_block(coordinates(index, launch.grid));
        } catch (const Fault &fault) {
            std::string_view text = running->current().text;
            complain("block (%u, %u, %u), thread %u: %s", position[0], position[1], position[2],
                     running->number * warp_lanes + fault.lane, fault.reason.c_str());
            complain("that instruction is %.*s", int(text.size()), text.data());
            name_kernel(launch.kernel);
            sticky_error = fault.error;
        }
    }

  private:
    using WarpRef = std::unique_ptr<Warp>;

    WarpRef new_warp() {
        auto warp = std::make_unique<Warp>(block, kernel);
        const uint32_t shapes[][3] = {{launch.block.x, launch.block.y, launch.block.z},
                                      {launch.grid.x, launch.grid.y, launch.grid.z}};
        for (unsigned axis = 0; axis < 3; axis++) {
            warp->registers[block_shape + axis].fill(shapes[0][axis]);
            warp->registers[grid_shape + axis].fill(shapes[1][axis]);
        }
        for (unsigned lane = 0; lane < warp_lanes; lane++)
            warp->registers[lane_index][lane] = lane;
        return warp;
    }

    // A warp reuses the registers of one that has ended, which keeps a kernel with no barrier in the cache.
    void start_warp(unsigned number) {
        if (ended.empty())
            ended.push_back(new_warp());
        running = std::move(ended.back());
        ended.pop_back();
        running->start(number,
                       all_lanes >> (warp_lanes - std::min(warp_lanes, threads - number * warp_lanes)));
        for (unsigned axis = 0; axis < 3; axis++) {
            running->registers[thread_index + axis] = thread_indexes[number][axis];
            running->registers[block_index + axis].fill(position[axis]);
        }
    }

    void run_warp() {
        const Instruction *barrier = running->run();
        if (barrier && !waiting.empty() && barrier != &waiting[0]->current())
            throw Fault{cudaErrorLaunchFailure, lowest(running->active),
                        "it waits at a different barrier from warp " + std::to_string(waiting[0]->number)};
        (barrier ? waiting : ended).push_back(std::move(running));
    }

    void run_block(std::array<uint32_t, 3> coordinates_in_grid) {
        position = coordinates_in_grid;
        block.memory.start_block();
        block.races.pass_block_barrier();
        choose_order(warp_order, warp_count);
        for (uint64_t number : warp_order) {
            start_warp(number);
            run_warp();
        }
        while (!waiting.empty()) {
            block.races.pass_block_barrier();
            block.outcome = std::exchange(block.votes, {});
            for (WarpRef &warp : std::exchange(waiting, {})) {
                running = std::move(warp);
                run_warp();
            }
        }
    }

    const Kernel &kernel;
    const Launch &launch;
    const unsigned threads, warp_count;
    std::vector<std::array<Lanes<uint32_t>, 3>> thread_indexes; // by warp, then by axis
    Block block;
    std::array<uint32_t, 3> position{};
    std::vector<uint64_t> warp_order;
    WarpRef running;
    std::vector<WarpRef> waiting, ended;
};

} // namespace

void run_grid(const Kernel &kernel, const Launch &launch, std::vector<char> parameters) {
    Grid(kernel, launch, parameters.data()).run();
}

} // namespace sim::ptx
