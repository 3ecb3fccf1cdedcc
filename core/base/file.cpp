#include "base/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <keel/error.hpp>
#include <random>
#include <system_error>
#include <utility>

namespace keel {
namespace {

[[noreturn]] void fail(char const* action, std::filesystem::path const& path) {
  int const code = errno;
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {} {}", action, path.string()));
}

int open_to_write(std::filesystem::path const& path, int flags) {
  int const descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) fail("create", path);
  return descriptor;
}

File::Lock take_lock(int descriptor, int flags) {
  while (::flock(descriptor, LOCK_EX | flags) != 0) {
    if (errno == EWOULDBLOCK) return File::Lock::taken_by_another;
    if (errno != EINTR) return File::Lock::unsupported;
  }
  return File::Lock::held;
}

constexpr char const* staged_suffix = ".partial-";

}  // namespace

File::File(int descriptor, std::filesystem::path path)
    : descriptor_(descriptor), path_(std::move(path)) {}

File File::open(std::filesystem::path const& path) {
  // Without O_NONBLOCK, a named pipe would hang here instead of being refused.
  int const descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    auto const cause = std::generic_category().message(errno);
    throw InputError({path.string()}, fmt::format("cannot be read: {}.", cause));
  }
  File file(descriptor, path);
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) fail("read", path);
  if (!S_ISREG(status.st_mode)) {
    throw InputError({path.string()}, S_ISDIR(status.st_mode) ? "is a folder, not a file."
                                                              : "is not a regular file.");
  }
  return file;
}

File File::create(std::filesystem::path const& path) {
  return {open_to_write(path, O_TRUNC), path};
}

File File::open_or_create(std::filesystem::path const& path) {
  return {open_to_write(path, 0), path};
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail("read", path_);
  return status.st_size;
}

void File::read(std::int64_t offset, void* to, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    auto const got =
        ::pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail("read", path_);
    if (got == 0) {
      throw InputError({path_.string()}, fmt::format("is cut short: it has {} bytes and needs {}.",
                                                     size(), offset + bytes));
    }
    done += got;
  }
}

std::string File::read(std::int64_t offset, std::int64_t bytes) const {
  std::string contents(bytes, '\0');
  read(offset, contents.data(), bytes);
  return contents;
}

void File::write(std::int64_t offset, void const* from, std::int64_t bytes) {
  for (std::int64_t done = 0; done < bytes;) {
    auto const put =
        ::pwrite(descriptor_, static_cast<char const*>(from) + done, bytes - done, offset + done);
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail("write", path_);
    done += put;
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail("write", path_);
}

File::Lock File::try_lock() { return take_lock(descriptor_, LOCK_NB); }

File::Lock File::lock() { return take_lock(descriptor_, 0); }

std::string read_whole_file(std::filesystem::path const& path, std::int64_t limit) {
  auto const file = File::open(path);
  auto const size = file.size();
  if (size > limit) {
    throw InputError({path.string()},
                     fmt::format("has {} bytes; the limit for such a file is {}.", size, limit));
  }
  return file.read(0, size);
}

void write_whole_file(std::filesystem::path const& path, std::string_view contents) {
  auto file = File::create(path);
  file.write(0, contents.data(), std::ssize(contents));
  file.sync();
}

// Process ids repeat across the hosts that share a file system, so the name is random.
Staged::Staged(std::filesystem::path target)
    : target_(std::move(target)),
      path_(fmt::format("{}{}{:08x}", target_.string(), staged_suffix, std::random_device{}())) {}

Staged::~Staged() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Staged::commit() { std::filesystem::rename(path_, target_); }

}  // namespace keel
