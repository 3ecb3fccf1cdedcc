#include "address_space.hpp"

#include <link.h>

#include <array>
#include <emulator.hpp>

#include "doubles.hpp"

namespace keel::emulator {
namespace {

__attribute__((tls_model("initial-exec"))) thread_local bool in_kernel = false;
Range own_stack;
BlockMemory of_block;
/// The last ranges that had to be looked up, since a kernel keeps to a few.
std::array<Range, 8> known;
std::size_t found = 0;

/// The read-only segment of a program or library that holds an address, if any.
Range constants_around(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    Range result;
  } search{address, {}};
  auto const look = [](dl_phdr_info* object, std::size_t, void* state) {
    auto& own = *static_cast<Search*>(state);
    for (int i = 0; i < object->dlpi_phnum; ++i) {
      auto const& segment = object->dlpi_phdr[i];
      bool const is_constant = segment.p_type == PT_GNU_RELRO ||
                               (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W));
      Range const range{reinterpret_cast<void const*>(object->dlpi_addr + segment.p_vaddr),
                        segment.p_memsz};
      if (is_constant && range.holds(own.address, 1)) own.result = range;
    }
    return 0;
  };
  dl_iterate_phdr(look, &search);
  return search.result;
}

__attribute__((noinline)) void look_up(std::uintptr_t address, std::size_t size) {
  for (Range const& range : known) {
    if (range.holds(address, size)) return;
  }
  if (of_block.shared.holds(address, size) || of_block.reduction.holds(address, size) ||
      of_block.counter.holds(address, size)) {
    return;
  }
  in_kernel = false;  // what follows may share inline functions with checked code
  auto const allocation = doubles::allocation_around(reinterpret_cast<void const*>(address));
  Range range{allocation.data(), allocation.size()};
  if (allocation.empty()) range = constants_around(address);
  if (!range.holds(address, size)) fault("memory is accessed that is not the device's");
  known[found++ % known.size()] = range;
  in_kernel = true;
}

inline void check(std::uintptr_t address, std::size_t size) {
  if (in_kernel && !own_stack.holds(address, size) && !of_block.arguments.holds(address, size))
    look_up(address, size);
}

}  // namespace

void begin_block(BlockMemory const& memory) {
  of_block = memory;
  known = {};
  found = 0;
}

void enter_kernel(Range stack) {
  own_stack = stack;
  in_kernel = true;
}

void leave_kernel() { in_kernel = false; }

}  // namespace keel::emulator

// What -fsanitize=kernel-address calls.
extern "C" {

#define CHECKS(size)                                                                       \
  void __asan_load##size##_noabort(std::uintptr_t at) { keel::emulator::check(at, size); } \
  void __asan_store##size##_noabort(std::uintptr_t at) { keel::emulator::check(at, size); }

CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)

void __asan_loadN_noabort(std::uintptr_t at, std::size_t size) { keel::emulator::check(at, size); }
void __asan_storeN_noabort(std::uintptr_t at, std::size_t size) { keel::emulator::check(at, size); }
void __asan_handle_no_return() {}
}
