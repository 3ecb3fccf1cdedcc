#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel::jinja {

/// A number that the caller gives a part of the variables, to find that part in the output.
using Source = std::int32_t;
constexpr Source no_source = -1;
constexpr std::int32_t no_block = -1;

/// Bytes of a text that came from a source, or that a `generation` block wrote. May be empty.
struct Run {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  Source source = no_source;
  std::int32_t block = no_block;
};

/// UTF-8 that remembers where its parts came from. Copies share their bytes, and the longest copy
/// grows in place, so a template that gathers its output in a variable takes linear time.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Source source = no_source);
  /// One that never grows in place, which threads may therefore share.
  static Text constant(std::string_view bytes);

  /// Valid until this text or a copy grows.
  std::string_view view() const;
  std::size_t size() const { return size_; }
  /// In order, and without overlap.
  std::span<Run const> runs() const;

  Text part(std::size_t begin, std::size_t end) const;
  /// Other bytes, from this text's first source.
  Text respelled(std::string_view bytes) const;
  Text in_block(std::int32_t block) const;

  Text& operator+=(std::string_view bytes);
  Text& operator+=(Text const& more);

 private:
  struct Buffer {
    std::string bytes;
    std::vector<Run> runs;
    bool constant = false;
  };
  void add_run(Run run);

  std::shared_ptr<Buffer> buffer_;
  std::uint32_t size_ = 0;
  std::uint32_t run_count_ = 0;
};

}  // namespace keel::jinja
