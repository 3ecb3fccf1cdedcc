#pragma once

#include <functional>
#include <string_view>

namespace keel {

/// Whether a text is among a row's tokens.
using TokenSearch = std::function<bool(std::string_view)>;

/// A search of the text that was tokenized, which has to outlive it.
TokenSearch search_in(std::string_view tokenized);

}  // namespace keel
