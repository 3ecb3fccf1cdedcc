#include "device/mapping.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/host.hpp"

namespace keel {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::byte* map(std::size_t bytes, int protection, int flags, int file) {
  void* const address = mmap(nullptr, bytes, protection, flags, file, 0);
  if (address == MAP_FAILED) {
    throw std::runtime_error(fmt::format("cannot allocate {} of memory: {}",
                                         format_bytes(static_cast<std::int64_t>(bytes)),
                                         std::strerror(errno)));
  }
  return static_cast<std::byte*>(address);
}

std::byte* map_on_huge_pages(std::size_t bytes) {
  std::byte* const wide = map(bytes + huge_page, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  auto const address = reinterpret_cast<std::uintptr_t>(wide);
  std::size_t const lead = round_up(address, huge_page) - address;
  if (lead > 0) munmap(wide, lead);
  munmap(wide + lead + bytes, huge_page - lead);
  madvise(wide + lead, bytes, MADV_HUGEPAGE);  // only a wish
  return wide + lead;
}

// A job that cannot have its memory should fail now, not in some later step. Threads take their own
// pages, which puts those on their own NUMA nodes.
void make_resident(std::byte* data, std::size_t bytes) {
  std::size_t const page = page_size();
#pragma omp parallel for schedule(static) if (bytes > 8 * huge_page)
  for (std::size_t offset = 0; offset < bytes; offset += page) {
    *static_cast<std::byte volatile*>(data + offset) = std::byte{0};
  }
}

}  // namespace

Mapping::Mapping(std::int64_t bytes, bool guarded) {
  if (bytes <= 0) return;
  require_host_memory(bytes);
  bytes_ = round_up(bytes, page_size());
  if (guarded) {
    data_ = map(bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
    // An old size of 0 asks for a second view of the same pages.
    void* const second = mremap(data_, 0, bytes_, MREMAP_MAYMOVE);
    if (second == MAP_FAILED) {
      munmap(data_, bytes_);
      throw std::runtime_error("cannot map the device arena a second time for strict mode");
    }
    guarded_ = static_cast<std::byte*>(second);
    close();
  } else {
    guarded_ = data_ = map_on_huge_pages(bytes_);
    make_resident(data_, bytes_);
  }
}

Mapping::~Mapping() {
  if (bytes_ == 0) return;
  munmap(data_, bytes_);
  if (guarded_ != data_) munmap(guarded_, bytes_);
}

void Mapping::open() const {
  if (guarded_ != data_) mprotect(guarded_, bytes_, PROT_READ | PROT_WRITE);
}

void Mapping::close() const {
  if (guarded_ != data_) mprotect(guarded_, bytes_, PROT_NONE);
}

}  // namespace keel
