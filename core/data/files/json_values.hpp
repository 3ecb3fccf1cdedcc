#pragma once

#include <keel/value.hpp>
#include <set>
#include <string>
#include <string_view>

namespace keel {

/// JSON from a data file as a Value without positions, of at most a million items. If `keys` is
/// given, the rest of the outermost object is passed over.
Value json_value(std::string_view text, Position const& start,
                 std::set<std::string> const* keys = nullptr);

}  // namespace keel
