#include "base/text_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <keel/error.hpp>
#include <memory>

#include "base/units.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, Close>;

}  // namespace

std::string read_text_file(fs::path const& file, std::int64_t limit) {
  Position const position{file.string()};
  Stream const stream(std::fopen(file.c_str(), "rb"));
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (stream && std::feof(stream.get()) == 0 && std::ferror(stream.get()) == 0) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), stream.get()));
    if (std::ssize(text) > limit) {
      throw InputError(
          position, fmt::format("the file is larger than the limit of {}.", format_bytes(limit)));
    }
  }
  if (!stream || std::ferror(stream.get()) != 0) {
    throw InputError(position, fmt::format("cannot read the file: {}.", std::strerror(errno)));
  }
  return text;
}

void write_text_file(fs::path const& file, std::string_view text) {
  std::error_code ignored;
  // A link or a device, such as /dev/stdout, is written through and not replaced.
  auto const status = fs::symlink_status(file, ignored);
  bool const replace = !fs::exists(status) || fs::is_regular_file(status);
  auto const draft = replace ? fmt::format("{}.{}.tmp", file.string(), getpid()) : file.string();
  Stream stream(std::fopen(draft.c_str(), "wb"));
  if (!stream) {
    throw InputError({file.string()},
                     fmt::format("cannot write the file: {}.", std::strerror(errno)));
  }
  if (std::fwrite(text.data(), 1, text.size(), stream.get()) == text.size() &&
      std::fclose(stream.release()) == 0 &&
      (!replace || std::rename(draft.c_str(), file.c_str()) == 0)) {
    return;
  }
  auto const message =
      fmt::format("{}: cannot write the file: {}.", file.string(), std::strerror(errno));
  if (replace) fs::remove(draft, ignored);
  throw std::runtime_error(message);
}

}  // namespace keel
