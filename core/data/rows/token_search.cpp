#include "data/rows/token_search.hpp"

#include <cstdint>
#include <cstring>

namespace keel {

TokenSearch search_in(std::string_view tokenized) {
  // A row of very many texts must not take the square of its length.
  return [tokenized, budget = std::int64_t{1} << 31](std::string_view text) mutable {
    budget -= std::ssize(tokenized);
    return budget >= 0 &&
           memmem(tokenized.data(), tokenized.size(), text.data(), text.size()) != nullptr;
  };
}

}  // namespace keel
