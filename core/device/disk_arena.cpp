#include "device/disk_arena.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "base/units.hpp"

namespace keel {
namespace {

/// Calls move(done) until it has moved all the bytes. Returns 0, or why it could not.
template <class Move>
int move_all(std::int64_t bytes, Move const& move) {
  for (std::int64_t done = 0; done < bytes;) {
    auto const moved = move(done);
    if (moved == 0) return EIO;
    if (moved < 0 && errno != EINTR) return errno;
    done += std::max<std::int64_t>(moved, 0);
  }
  return 0;
}

}  // namespace

DiskArena::DiskArena(std::filesystem::path folder, std::int64_t bytes)
    : folder_(std::move(folder)), whole_{Space::disk, 0, bytes} {
  if (bytes == 0) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail("create", error.message());
  std::string name = folder_ / ".keel-offload-XXXXXX";
  file_ = mkostemp(name.data(), O_CLOEXEC);
  if (file_ < 0) fail("create", std::strerror(errno));
  unlink(name.c_str());
  try {
    reserve();
  } catch (...) {
    close(file_);
    throw;
  }
}

DiskArena::~DiskArena() {
  if (file_ >= 0) close(file_);
}

void DiskArena::reserve() {
  auto const bytes = static_cast<std::uintmax_t>(whole_.bytes);
  // A reservation that fails fills the disk first, which could break another job's checkpoint.
  std::error_code error;
  auto const space = std::filesystem::space(folder_, error);
  if (!error && space.capacity > 0 && space.available < bytes) {
    fail("reserve", fmt::format("the disk has only {} free",
                                format_bytes(static_cast<std::int64_t>(space.available))));
  }
  // Passing this limit is a fatal signal, not an error.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    fail("reserve", fmt::format("`ulimit -f` allows files of only {}",
                                format_bytes(static_cast<std::int64_t>(limit.rlim_cur))));
  }
  int cause = EINTR;
  while (cause == EINTR) cause = posix_fallocate(file_, 0, whole_.bytes);
  if (cause != 0) fail("reserve", std::strerror(cause));
}

void DiskArena::fail(char const* action, std::string const& cause) const {
  throw std::runtime_error(fmt::format(
      "cannot {} the offload file of {} in {}: {}. Make room there, or set output.scratch to "
      "another folder.",
      action, format_bytes(whole_.bytes), folder_.string(), cause));
}

void DiskArena::read(ArenaRange from, void* to) const {
  from = whole_.part(from.offset, from.bytes);
  int const cause = move_all(from.bytes, [&](std::int64_t done) {
    return pread(file_, static_cast<char*>(to) + done, from.bytes - done, from.offset + done);
  });
  if (cause != 0) fail("read", std::strerror(cause));
}

void DiskArena::write(ArenaRange to, void const* from) const {
  to = whole_.part(to.offset, to.bytes);
  int const cause = move_all(to.bytes, [&](std::int64_t done) {
    return pwrite(file_, static_cast<char const*>(from) + done, to.bytes - done, to.offset + done);
  });
  if (cause != 0) fail("write", std::strerror(cause));
}

void DiskArena::copy(ArenaRange to, ArenaRange from) const {
  constexpr std::int64_t piece = 65536;
  std::array<std::byte, piece> buffer;
  for (std::int64_t done = 0; done < from.bytes; done += piece) {
    auto const bytes = std::min(piece, from.bytes - done);
    read(from.part(done, bytes), buffer.data());
    write(to.part(done, bytes), buffer.data());
  }
}

}  // namespace keel
