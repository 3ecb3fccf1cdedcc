// Fortified jumps refuse to change stacks.
#undef _FORTIFY_SOURCE

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <emulator.hpp>
#include <memory>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "address_space.hpp"
#include "doubles.hpp"

namespace keel::emulator {

std::function<void(Grid const&, ThreadBody const&)> interceptor;
std::int64_t wide_accesses = 0;

namespace {

constexpr int most_threads = 1024;
constexpr int warp_size = 32;

enum class Stop { at_warp_barrier, at_block_barrier, at_end };

/// Unlike swapcontext, a jump makes no system call.
struct Fiber {
  static constexpr std::size_t stack_bytes = 128 << 10;
  std::unique_ptr<char[]> stack{new char[stack_bytes]};
  std::jmp_buf resume;
  Thread thread;
  Stop stop = Stop::at_end;
};

/// The block that is running. The stream's lock keeps it to one host thread at a time.
struct Block {
  Grid const* grid = nullptr;
  ThreadBody const* body = nullptr;
  std::deque<Fiber> fibers;
  Fiber* running = nullptr;
  std::jmp_buf scheduler;
  std::vector<std::byte> shared;
  std::array<double, most_threads> reduction;
  std::array<double, warp_size> shuffled;
  int arrived = 0;
  double joined = 0;
} block;

std::vector<int> in_order(std::int64_t count) {
  static char const* const named = std::getenv("KEEL_EMULATE_ORDER");
  static std::string_view const order = named == nullptr ? "shuffled" : named;
  static std::minstd_rand random;  // NOLINT(cert-msc51-cpp): a failure has to repeat
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == "backward") {
    std::reverse(numbers.begin(), numbers.end());
  } else if (order == "shuffled") {
    std::shuffle(numbers.begin(), numbers.end(), random);
  } else if (order != "forward") {
    fault("KEEL_EMULATE_ORDER must be forward, backward or shuffled");
  }
  return numbers;
}

__attribute__((noinline)) void pause(Stop stop) {
  block.running->stop = stop;
  leave_kernel();
  if (_setjmp(block.running->resume) == 0) _longjmp(block.scheduler, 1);
  enter_kernel({block.running->stack.get(), Fiber::stack_bytes});
}

__attribute__((noinline)) void resume(Fiber& fiber) {
  block.running = &fiber;
  if (_setjmp(block.scheduler) == 0) _longjmp(fiber.resume, 1);
}

void serve() {
  for (;;) {
    pause(Stop::at_end);
    block.body->run(block.body->arguments.get(), block.running->thread);
  }
}

__attribute__((noinline)) void add_fiber() {
  block.running = &block.fibers.emplace_back();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = block.running->stack.get(), .ss_size = Fiber::stack_bytes};
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (_setjmp(block.scheduler) == 0) setcontext(&context);
}

/// Runs a warp until it needs the others, or ends.
Stop run_warp(int warp, std::vector<int> const& lanes) {
  auto const first = block.fibers.begin() + std::ssize(lanes) * warp;
  do {
    for (int const lane : lanes) resume(first[lane]);
    for (int const lane : lanes) {
      if (first[lane].stop != first->stop) fault("only some lanes of a warp reach a barrier");
    }
  } while (first->stop == Stop::at_warp_barrier);
  return first->stop;
}

void run_cooperating(Grid const& grid, std::int64_t index, std::vector<int> const& lanes) {
  while (std::ssize(block.fibers) < std::ssize(lanes) * grid.warps) add_fiber();
  for (int i = 0; i < grid.warps * grid.lanes; ++i)
    block.fibers[i].thread = {index, i / grid.lanes, i % grid.lanes};
  for (int waiting = grid.warps; waiting > 0;) {
    waiting = 0;
    for (int const warp : in_order(grid.warps))
      waiting += run_warp(warp, lanes) == Stop::at_block_barrier ? 1 : 0;
    if (waiting % grid.warps != 0) fault("only some warps of a block reach a barrier");
  }
}

}  // namespace

void fault(char const* what) {
  leave_kernel();
  std::fprintf(stderr, "ERROR: in the kernel %s, %s\n",
               block.grid == nullptr ? "being launched" : block.grid->label.c_str(), what);
  std::abort();
}

void run_block(Grid const& grid, std::int64_t index, ThreadBody const& body) {
  block.grid = &grid;
  block.body = &body;
  auto const lanes = in_order(grid.lanes);
  block.shared.assign(grid.shared_bytes, std::byte{0xff});
  begin_block({{body.arguments.get(), body.bytes},
               {block.shared.data(), block.shared.size()},
               {block.reduction.data(), sizeof block.reduction},
               {&wide_accesses, sizeof wide_accesses}});
  if (grid.cooperates) {
    run_cooperating(grid, index, lanes);
  } else {
    // What lies above this frame is the host's.
    auto const* const frame = static_cast<char const*>(__builtin_frame_address(0));
    for (int const lane : lanes) {
      enter_kernel({frame - Fiber::stack_bytes, Fiber::stack_bytes});
      body.run(body.arguments.get(), {index, 0, lane});
      leave_kernel();
    }
  }
  block.grid = nullptr;
}

void launch(Grid const& grid, ThreadBody const& body) {
  bool const fits = grid.warps * grid.lanes <= most_threads && grid.shared_bytes <= 48 << 10 &&
                    (!grid.cooperates || grid.lanes <= warp_size);
  if (!fits) fault("a block is larger than a GPU's");
  // Kokkos sends large arguments through constant memory, and first waits for the last ones.
  if (grid.argument_bytes >= (grid.light_weight ? 4096 : 512)) cudaStreamSynchronize(nullptr);
  if (interceptor) return interceptor(grid, body);
  doubles::enqueue(nullptr, [grid, body] {
    for (int const index : in_order(grid.blocks)) run_block(grid, index, body);
    return true;
  });
}

void wait_for_warp() {
  if (block.grid->lanes > 1) pause(Stop::at_warp_barrier);
}
void wait_for_block() { pause(Stop::at_block_barrier); }
std::byte* shared_memory() { return block.shared.data(); }
double* reduction_memory() { return block.reduction.data(); }

double shuffle_reduce(double mine, double (*join)(double, double)) {
  auto& values = block.shuffled;
  values.at(block.running->thread.lane) = mine;
  if (++block.arrived == block.grid->lanes) {
    for (int half = block.grid->lanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane)
        values[lane] = join(values[lane], values[lane + half]);
    }
    block.arrived = 0;
    block.joined = values[0];
  }
  wait_for_warp();
  return block.joined;
}

}  // namespace keel::emulator
