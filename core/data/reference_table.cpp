#include "data/reference_table.hpp"

#include <algorithm>
#include <bit>

#include "base/checksum.hpp"

namespace keel {

ReferenceTable::Key ReferenceTable::key_of(Example const& example) {
  Checksum sum;
  for (auto const& words : example) {
    if (!words) continue;
    auto const size = words->size();
    sum.add(&size, sizeof size);
    sum.add(words->data(), size * sizeof(std::int32_t));
  }
  return sum.value();
}

std::optional<Words> ReferenceTable::find(Key key) const {
  Words words;
  auto entry = std::ranges::lower_bound(entries_, key, {}, &Entry::key);
  for (; entry != entries_.end() && entry->key() == key; ++entry)
    words.push_back(std::bit_cast<std::int32_t>(entry->value));
  return words.empty() ? std::nullopt : std::optional(words);
}

void ReferenceTable::add(std::span<Key const> keys, std::span<float const> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    auto const key = keys[i / (values.size() / keys.size())];
    entries_.push_back(
        {static_cast<std::uint32_t>(key >> 32), static_cast<std::uint32_t>(key), values[i]});
  }
  std::ranges::stable_sort(entries_, {}, &Entry::key);
}

std::string ReferenceTable::bytes() const {
  return {reinterpret_cast<char const*>(entries_.data()), entries_.size() * sizeof(Entry)};
}

void ReferenceTable::restore(std::string_view bytes) {
  entries_.resize(bytes.size() / sizeof(Entry));
  std::copy_n(bytes.data(), entries_.size() * sizeof(Entry),
              reinterpret_cast<char*>(entries_.data()));
}

}  // namespace keel
