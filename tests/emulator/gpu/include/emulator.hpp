#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

/// Runs a GPU's kernels on the CPU. Each thread of a block is a fiber, which runs until a barrier
/// or a shuffle stops it, and each warp runs as far ahead of the others as it can.
/// KEEL_EMULATE_ORDER gives the order of blocks, warps and lanes: forward, backward or shuffled.
/// Under GCC, a kernel that touches the host's memory ends the process.
namespace keel::emulator {

struct Grid {
  std::string label;
  std::int64_t blocks = 0;
  int warps = 1;  // groups of lanes that shuffle among themselves
  int lanes = 1;
  bool cooperates = false;  // whether its threads may wait for each other
  std::size_t shared_bytes = 0;
  std::size_t argument_bytes = 0;
  bool light_weight = false;
};

struct Thread {
  std::int64_t block = 0;
  int warp = 0;
  int lane = 0;
};

/// A kernel with its arguments, which are the only memory of the host that it may read.
struct ThreadBody {
  template <class Body>
  explicit ThreadBody(Body const& body)
      : arguments(std::make_shared<Body const>(body)),
        bytes(sizeof body),
        run([](void const* own, Thread thread) { (*static_cast<Body const*>(own))(thread); }) {}

  std::shared_ptr<void const> arguments;
  std::size_t bytes;
  void (*run)(void const*, Thread);
};

/// Puts a kernel on the default stream.
void launch(Grid const& grid, ThreadBody const& body);
void run_block(Grid const& grid, std::int64_t block, ThreadBody const& body);

/// If set, it gets each kernel in place of the stream.
extern std::function<void(Grid const&, ThreadBody const&)> interceptor;
/// How many 16-byte loads and stores there have been.
extern std::int64_t wide_accesses;

// What a running thread can call.
void wait_for_warp();
void wait_for_block();
/// It starts as NaN in each block.
std::byte* shared_memory();
/// Room for one number from each thread, which all reductions over a block share, as in Kokkos 3.4.
double* reduction_memory();
/// Joins the lanes' values in the order of a GPU's shuffles, and hands the result to all.
double shuffle_reduce(double mine, double (*join)(double, double));

[[noreturn]] void fault(char const* what);

}  // namespace keel::emulator
