#include "data/tokenizer/vocabulary.hpp"

#include <xxhash.h>

#include <utility>

namespace keel {

std::size_t Vocabulary::slot_of(std::string_view wanted) const {
  auto const mask = slots_.size() - 1;
  auto slot = XXH3_64bits(wanted.data(), wanted.size()) & mask;
  while (slots_[slot] != no_token && spelling(slots_[slot]) != wanted) slot = (slot + 1) & mask;
  return slot;
}

bool Vocabulary::add(std::string_view added, Token id) {
  if (find(added) != no_token || (id < size() && places_[id].length >= 0)) return false;
  if (++count_ * 2 > slots_.size()) {
    for (Token const old : std::exchange(slots_, std::vector(slots_.size() * 2, no_token))) {
      if (old != no_token) slots_[slot_of(spelling(old))] = old;
    }
  }
  if (id >= size()) places_.resize(id + 1);
  places_[id] = {static_cast<std::uint32_t>(letters_.size()), static_cast<int>(added.size())};
  letters_ += added;
  slots_[slot_of(added)] = id;
  longest_ = std::max(longest_, added.size());
  return true;
}

Token Vocabulary::find(std::string_view wanted) const { return slots_[slot_of(wanted)]; }

std::string_view Vocabulary::spelling(Token id) const {
  if (id < 0 || id >= size() || places_[id].length < 0) return {};
  return {letters_.data() + places_[id].offset, static_cast<std::size_t>(places_[id].length)};
}

}  // namespace keel
