#pragma once

#include <keel/options.hpp>
#include <string>

namespace keel {

bool declares(Options const& options, std::string const& key);

/// Like resolve, but an unknown key that another section of the spec has is refused with its path.
Value resolve_section(Options const& options, Value const& given, std::string const& where);

/// Refuses the `key` of the map `given`, with advice on where it belongs.
[[noreturn]] void refuse_misplaced(Value const& given, std::string const& key,
                                   std::string const& where, std::string const& advice);

}  // namespace keel
