#include "data/jinja/text.hpp"

#include <algorithm>

#include "data/jinja/limits.hpp"

namespace keel::jinja {

Text::Text(std::string_view bytes, Source source) {
  *this += bytes;
  if (source != no_source) add_run({0, size_, source});
}

Text Text::constant(std::string_view bytes) {
  Text text(bytes);
  text.buffer_->constant = true;
  return text;
}

std::string_view Text::view() const {
  return buffer_ ? std::string_view(buffer_->bytes.data(), size_) : "";
}

std::span<Run const> Text::runs() const {
  return buffer_ ? std::span<Run const>(buffer_->runs.data(), run_count_) : std::span<Run const>();
}

void Text::add_run(Run run) {
  spend(sizeof run);
  buffer_->runs.push_back(run);
  ++run_count_;
}

Text& Text::operator+=(std::string_view bytes) {
  check_length(size_ + bytes.size());
  spend(bytes.size());
  bool const is_longest = buffer_ && !buffer_->constant && buffer_->bytes.size() == size_ &&
                          buffer_->runs.size() == run_count_;
  if (is_longest) {
    buffer_->bytes += bytes;
  } else {
    spend(sizeof(Buffer) + size_ + runs().size_bytes());
    auto own = std::make_shared<Buffer>();
    own->bytes.reserve(size_ + bytes.size());
    own->bytes.append(view()).append(bytes);
    own->runs.assign(runs().begin(), runs().end());
    buffer_ = std::move(own);
  }
  size_ += bytes.size();
  return *this;
}

Text& Text::operator+=(Text const& more) {
  auto const shift = size_;
  auto const count = more.run_count_;
  *this += more.view();
  for (std::size_t i = 0; i < count; ++i) {
    auto const run = more.runs()[i];
    add_run({run.begin + shift, run.end + shift, run.source, run.block});
  }
  return *this;
}

Text Text::part(std::size_t begin, std::size_t end) const {
  if (begin == 0 && end == size_) return *this;
  Text result(view().substr(begin, end - begin));
  auto const all = runs();
  auto run =
      std::partition_point(all.begin(), all.end(), [&](Run each) { return each.end < begin; });
  for (; run != all.end() && run->begin <= end; ++run) {
    std::uint32_t const from = std::max<std::size_t>(run->begin, begin) - begin;
    std::uint32_t const to = std::min<std::size_t>(run->end, end) - begin;
    bool const only_touches =
        from == to && run->begin < run->end && (begin < end || all.size() > 1);
    if (!only_touches) result.add_run({from, to, run->source, run->block});
  }
  return result;
}

Text Text::respelled(std::string_view bytes) const {
  Text result(bytes);
  if (bytes.size() == size_) {
    for (auto const& run : runs()) result.add_run(run);
  } else if (run_count_ > 0) {
    result.add_run({0, result.size_, runs()[0].source, runs()[0].block});
  }
  return result;
}

Text Text::in_block(std::int32_t block) const {
  Text result(view());
  std::uint32_t covered = 0;
  for (auto const& run : runs()) {
    if (run.begin > covered) result.add_run({covered, run.begin, no_source, block});
    result.add_run({run.begin, run.end, run.source, block});
    covered = run.end;
  }
  if (covered < size_) result.add_run({covered, size_, no_source, block});
  return result;
}

}  // namespace keel::jinja
