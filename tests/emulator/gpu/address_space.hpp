#pragma once

#include <cstddef>
#include <cstdint>

/// Keeps kernels out of the host's memory. The compiler has each of their loads and stores call a
/// check, as it would for a sanitizer.
namespace keel::emulator {

struct Range {
  void const* first = nullptr;
  std::size_t bytes = 0;

  bool holds(std::uintptr_t address, std::size_t size) const {
    auto const offset = address - reinterpret_cast<std::uintptr_t>(first);
    return offset < bytes && size <= bytes - offset;
  }
};

/// What a block may touch beside the device's memory, the program's constants and its stacks.
struct BlockMemory {
  Range arguments, shared, reduction, counter;
};
void begin_block(BlockMemory const& memory);

/// Between these, the calling thread's accesses are checked.
void enter_kernel(Range stack);
void leave_kernel();

}  // namespace keel::emulator
